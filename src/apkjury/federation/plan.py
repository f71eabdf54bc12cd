"""From settings to a plan: defaults filled in, and impossible combinations refused early."""

from dataclasses import dataclass

from msgspec.structs import replace

from apkjury.errors import require
from apkjury.federation.settings import FederationSettings, Jurors
from apkjury.federation.strategies.base import Strategy
from apkjury.federation.strategies.names import strategy_named
from apkjury.selection.methods import check_method
from apkjury.tables.table import Table
from apkjury.training.recipes import Recipe


@dataclass(frozen=True)
class Plan:
    settings: FederationSettings
    """With `holdout` and `jurors` decided. Clients are built from these."""
    strategy: Strategy
    recipe: Recipe
    trusted: Table | None
    notes: tuple[str, ...]


def make_plan(
    settings: FederationSettings,
    *,
    strategy: Strategy | None = None,
    trusted: Table | None = None,
    usual_jurors: Jurors = "clients",
) -> Plan:
    """`strategy` stands in for the one that the settings name."""
    strategy = strategy or strategy_named(settings.strategy)
    if settings.select:
        check_method(settings.select, settings.top, from_counts=True)
    jurors = _choose_jurors(settings, strategy, trusted is not None, usual_jurors)
    holdout = settings.validation_share(needed=strategy.needs_accuracy)
    require(holdout or not strategy.needs_accuracy, f"{settings.strategy} needs a --holdout.")
    notes = []
    if strategy.needs_accuracy and settings.holdout is None:
        notes.append(
            f"Each client held out {holdout:.0%} of its rows to report its accuracy. To compare "
            f"with another strategy, give that one --holdout {holdout}."
        )
    if settings.epsilon:
        _refuse_leaks(settings, strategy, jurors, holdout)
        notes.append(
            "For privacy, clients withheld their ranges and counts: "
            "feature values were limited to the range 0 to 1."
        )
    settings = replace(settings, holdout=holdout, jurors=jurors)
    return Plan(settings, strategy, settings.local_recipe(), trusted, tuple(notes))


def _choose_jurors(
    settings: FederationSettings, strategy: Strategy, has_trusted: bool, usual: Jurors
) -> Jurors | None:
    if not strategy.uses_jurors:
        asked = settings.jurors or has_trusted
        require(not asked, f"--strategy {settings.strategy} has no --jurors or --trusted table.")
        return None
    jurors = settings.jurors or (
        "trusted" if has_trusted else "none" if settings.epsilon else usual
    )
    require(has_trusted or jurors != "trusted", "--jurors trusted needs a --trusted table.")
    require(jurors == "trusted" or not has_trusted, f"--jurors {jurors} uses no --trusted table.")
    return jurors


def _refuse_leaks(
    settings: FederationSettings, strategy: Strategy, jurors: Jurors | None, holdout: float
) -> None:
    leaks = {
        f"--strategy {settings.strategy} would release each client's accuracy": (
            strategy.needs_accuracy
        ),
        "--jurors clients would release votes": jurors == "clients",
        "--jurors counts would release counts": jurors == "counts",
        "--select and --min-rows would release counts": settings.select or settings.min_rows,
        "--fpr and --holdout would release scores": holdout,
        "--model dbn would pre-train without noise": settings.model == "dbn",
    }
    for leak, present in leaks.items():
        require(not present, f"With --epsilon, {leak}.")
