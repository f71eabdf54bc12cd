"""What `compare strategies` shows."""

from collections.abc import Iterator, Sequence

from apkjury.report.blocks import Block, Grid
from apkjury.report.views.metrics import source_names
from apkjury.results.strategies import Outcome, StrategyComparison
from apkjury.wording import counted


def strategies_view(result: StrategyComparison) -> Iterator[Block]:
    faults = list(dict.fromkeys(each.fault for each in result.outcomes))
    faulty = f", {counted(result.settings['faulty'], 'client')} faulty" if len(faults) > 1 else ""
    yield (
        f"Accuracy in percent on {source_names(result.sources)}{faulty}; "
        f"means over {len(result.seeds)} seeds."
    )
    for partition in dict.fromkeys(each.partition for each in result.outcomes):
        by_strategy: dict[str, list[Outcome]] = {}
        for each in result.outcomes:
            if each.partition == partition:
                by_strategy.setdefault(each.strategy, []).append(each)
        ranked = sorted(by_strategy.values(), key=lambda own: -min(each.change for each in own))
        yield Grid(
            f"Partition {partition}",
            ["Strategy", *(fault or "No fault" for fault in faults)],
            [[own[0].strategy, *(percent(each.mean_accuracy) for each in own)] for own in ranked],
        )
        yield Grid(
            "",
            ["Strategy", "Worst case", "Change", "Worst recall", "Backdoor", "Shut out"],
            [_summary(own) for own in ranked],
            "Changes are in points against fault-free FedAvg, with a paired 95% interval. "
            "Backdoor: detected malware that the trigger hides. Shut out: honest clients that, "
            "with no fault, ended below a quarter of their fair weight.",
        )


def _summary(own: Sequence[Outcome]) -> list[str]:
    worst = min(own, key=lambda each: each.change)
    backdoors = [each.backdoor_success for each in own if each.backdoor_success is not None]
    return [
        worst.strategy,
        worst.fault or "no fault",
        points(worst.change, worst.change_interval),
        points(min(each.recall_change for each in own)),
        percent(max(backdoors, default=None), 1),
        percent(own[0].shut_out, 1),
    ]


def percent(share: float | None, digits: int = 2) -> str:
    return "-" if share is None else f"{100 * share:.{digits}f}"


def points(change: float, interval: tuple[float, float] | None = None) -> str:
    spread = f" ± {50 * (interval[1] - interval[0]):.2f}" if interval else ""
    return f"{100 * change:+.2f}{spread}"
