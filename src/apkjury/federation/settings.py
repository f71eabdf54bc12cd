"""The options of `simulate`, and of the `federation` commands.

The latter are declared here because `--help` must work without the deploy extra.
"""

from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, TypeAlias

from msgspec import structs

from apkjury.errors import UserError, require
from apkjury.options import FINITE, Option, Settings, require_choice
from apkjury.scanning.settings import Threads
from apkjury.tables.settings import MIN_PACKAGES, READING
from apkjury.text import option
from apkjury.training.settings import TrainSettings

if TYPE_CHECKING:
    from apkjury.models.recipes import Recipe

Jurors: TypeAlias = Literal["clients", "trusted", "counts", "none"]

USUAL_DELTA = 1e-5
USUAL_CLIENTS = 10

CLIENTS = "Simulated clients"
_FEDERATION, _SITES, _CONSENT = "Federation", "Sites", "What this site allows"
_TLS = "A company's own certificates"


def parse_choice(name: str, text: str, choices: Collection[str]) -> tuple[str, float | None]:
    """For an option of the form NAME or NAME:VALUE: the name, and the number if there is one."""
    choice, colon, value = text.partition(":")
    require_choice(name, choice, choices)
    if not colon:
        return choice, None
    try:
        number = float(value)
    except ValueError:
        raise UserError(f"{option(name, text)}: {value!r} is not a number.") from None
    require(0 <= number <= 1e9, f"{option(name, text)}: the number must be from 0 to 1e9.")
    return choice, number


class FederationSettings(TrainSettings, frozen=True, kw_only=True):
    """What a simulation and a deployment share. Checkpoints store it, and sites receive it."""

    model: Annotated[str, Option("The kind of network: mlp, dbn or svm.", "Model")] = "mlp"
    rounds: Annotated[int, Option("Rounds of training.", _FEDERATION, at_least=1)] = 20
    strategy: Annotated[
        str,
        Option(
            "How the clients' models are aggregated: jury (robust to poisoning), fedavg, "
            "dw-fedavg, fedprox, fedadam, gradients, median, trimmed-mean, multi-krum, "
            "geometric-median or fltrust.",
            _FEDERATION,
        ),
    ] = "jury"
    jurors: Annotated[
        Jurors | None, Option("Who checks the clients' models for the jury.", _FEDERATION)
    ] = None
    monotone: Annotated[
        bool,
        Option(
            "Let uncommon features only raise a score. This rules out backdoors that add them, "
            "and costs up to a point of accuracy.",
            _FEDERATION,
        ),
    ] = False
    participation: Annotated[
        float,
        Option("The share of clients that train in each round.", _FEDERATION, above=0, at_most=1),
    ] = 1.0
    ignore_unlabelled: Annotated[
        bool, Option("Do not guess labels for unlabelled rows.", _FEDERATION)
    ] = False
    epsilon: Annotated[
        float | None,
        Option(
            "Train each client with differential privacy, with this total budget.",
            _FEDERATION,
            above=0,
            below=FINITE,
        ),
    ] = None
    delta: Annotated[
        float, Option("The delta that goes with `epsilon`.", _FEDERATION, above=0, below=1)
    ] = USUAL_DELTA
    secure: Annotated[
        bool,
        Option("Use secure aggregation, so that the coordinator sees only sums.", _FEDERATION),
    ] = False

    def __post_init__(self) -> None:
        super().__post_init__()
        require(
            self.epsilon or self.delta == USUAL_DELTA,
            f"{option('delta')} goes with {option('epsilon')}.",
        )

    @property
    def client_min_packages(self) -> int:
        """A client hides what fewer packages than this have. The paper's clients hid nothing."""
        return self.min_packages or (1 if self.recipe == "paper" else MIN_PACKAGES)

    def local_recipe(self) -> "Recipe":
        """How each client trains in a round."""
        from apkjury.models.recipes import recipe_for

        return recipe_for(self, federated=True, private=bool(self.epsilon))


class TrustedSettings(Settings, frozen=True, kw_only=True):
    """Apart from the others, because a table is neither stored nor sent to sites."""

    trusted: Annotated[
        str | None,
        Option("A small labelled table on which the coordinator checks models.", _FEDERATION),
    ] = None


class SimulationSettings(FederationSettings, frozen=True, kw_only=True):
    clients: Annotated[
        int | None,
        Option(
            "How many clients.",
            CLIENTS,
            f"{USUAL_CLIENTS}, or one for each table or value",
            at_least=1,
        ),
    ] = None
    partition: Annotated[
        str,
        Option(
            "How rows are dealt to clients: iid, dirichlet:ALPHA, size:SPREAD, column:NAME or "
            "tables.",
            CLIENTS,
        ),
    ] = "iid"
    dropout: Annotated[
        float, Option("The chance that a client misses a round.", CLIENTS, at_least=0, below=1)
    ] = 0.0
    labelled: Annotated[
        float,
        Option("The share of training rows that keep their label.", CLIENTS, above=0, at_most=1),
    ] = 1.0
    faulty: Annotated[int, Option("How many clients have the `fault`.", CLIENTS, at_least=0)] = 0
    fault: Annotated[
        str | None,
        Option(
            "A poisoning attack or failure: label-flip, label-noise, hide-malware, backdoor, "
            "multi-backdoor, distributed-backdoor, sign-flip, noise, little-is-enough, min-max, "
            "inner-product or nan. NAME:VALUE sets its strength.",
            CLIENTS,
        ),
    ] = None
    attackers: Annotated[
        tuple[str, ...],
        Option(
            "Which clients have the `fault`, by name or by number from 1.",
            CLIENTS,
            "random ones",
            commas=True,
        ),
    ] = ()
    fault_start: Annotated[
        int, Option("The round in which the fault begins.", CLIENTS, at_least=1)
    ] = 1
    fault_lies: Annotated[
        bool, Option("Faulty clients also lie about their rows, accuracy and votes.", CLIENTS)
    ] = False
    baselines: Annotated[
        bool,
        Option(
            "To compare, also train each client alone, a personal detector, and all rows pooled.",
            CLIENTS,
        ),
    ] = False
    threads: Threads = None

    def local_recipe(self) -> "Recipe":
        """A model of one's own trains itself, and uses nothing of the default network's recipe."""
        from apkjury.federation.own_model import own_model_named

        if own_model_named(self.model):
            return structs.replace(self, model="mlp").local_recipe()
        return super().local_recipe()

    def __post_init__(self) -> None:
        super().__post_init__()
        fault, faulty = option("fault"), option("faulty")
        require(
            self.fault_start <= self.rounds, f"{option('fault_start')} is after the last round."
        )
        require(self.fault or not self.faulty, f"{faulty} needs {fault}, the name of an attack.")
        require(
            self.fault or not self.attackers,
            f"{option('attackers')} needs {fault}, the name of an attack.",
        )
        require(
            self.faulty or self.attackers or not self.fault,
            f"{fault} needs {faulty}, the number of clients, or {option('attackers')}.",
        )
        require(
            not self.attackers or self.faulty in (0, len(self.attackers)),
            f"Give {faulty} or {option('attackers')}, not both.",
        )


class InitSettings(Settings, frozen=True, kw_only=True):
    address: Annotated[str, Option("The address that sites will connect to.", metavar="HOST:PORT")]
    jurors: Annotated[
        bool, Option("Sites that agree will check each other's models, without names.")
    ] = False
    ca: Annotated[
        Path | None,
        Option("The certificate of a company CA, for sites to trust.", _TLS, "a new authority"),
    ] = None
    certificate: Annotated[
        Path | None,
        Option("The coordinator's certificate from the company CA, with any intermediates.", _TLS),
    ] = None
    key: Annotated[
        Path | None, Option("The private key of `certificate`, if it is in another file.", _TLS)
    ] = None


class InviteSettings(Settings, frozen=True, kw_only=True):
    valid_days: Annotated[
        float, Option("Days within which the site must first join.", above=0, at_most=3650)
    ] = 14.0


class ServeSettings(Settings, frozen=True, kw_only=True):
    features: Annotated[
        tuple[str, ...],
        Option(
            "A detector or table whose feature names the sites will use.",
            shown_default="those of the detector that the run starts from",
            metavar="DATA",
        ),
    ] = ()
    from_: Annotated[
        str | None,
        Option(
            "Go on training this detector. With 'latest', that of the last finished run, if any.",
            metavar="DETECTOR",
        ),
    ] = None
    listen: Annotated[
        str | None,
        Option(
            "Where to listen, if you are behind NAT or a tunnel.",
            _SITES,
            "the federation's address",
            metavar="HOST:PORT",
        ),
    ] = None
    load_balancer: Annotated[
        Literal["http", "https"] | None,
        Option("A load balancer ends the sites' TLS, and connects with this protocol.", _SITES),
    ] = None
    deadline: Annotated[
        float, Option("Seconds to wait for a site's answer.", _SITES, above=0, below=FINITE)
    ] = 300.0
    quorum: Annotated[
        int | None,
        Option("How many sites are needed to start, and to go on.", _SITES, "more than half"),
    ] = None
    min_coverage: Annotated[
        float,
        Option(
            "The coverage that a site's table needs. Before training, all features weigh the same.",
            _SITES,
            at_least=0,
            at_most=1,
        ),
    ] = 0.0
    metrics_port: Annotated[
        int | None,
        Option("Answer /healthz and /metrics on this loopback port.", at_least=1, at_most=65535),
    ] = None
    restart: Annotated[
        bool, Option("Discard an unfinished run, which is otherwise resumed.", _SITES)
    ] = False


class JoinSettings(Settings, frozen=True, kw_only=True):
    personal: Annotated[
        Path | None,
        Option("Also save the shared detector, adapted to this site's own rows.", metavar="FILE"),
    ] = None
    juror: Annotated[
        bool, Option("Check other sites' unnamed models, and let them see this site's.", _CONSENT)
    ] = False
    share_pairs: Annotated[
        bool, Option("Send counts of feature pairs, if the selection method needs them.", _CONSENT)
    ] = False
    secure: Annotated[
        bool, Option("Refuse a run that does not use secure aggregation.", _CONSENT)
    ] = False
    peers: Annotated[
        tuple[str, ...],
        Option(
            "The fingerprints of the only keys to share secure sums with. Implies `secure`.",
            _CONSENT,
            "those that the coordinator names",
            commas=True,
        ),
    ] = ()
    min_packages: Annotated[
        int,
        Option("Hide what fewer of this site's packages than this have.", _CONSENT, at_least=1),
    ] = MIN_PACKAGES
    epsilon: Annotated[
        float | None,
        Option(
            "Require differential privacy, with this total budget.",
            _CONSENT,
            "the coordinator's",
            above=0,
            below=FINITE,
        ),
    ] = None
    delta: Annotated[float, Option("The largest delta to accept.", _CONSENT, above=0, below=1)] = (
        USUAL_DELTA
    )
    ledger: Annotated[
        Path | None,
        Option(
            "The file that records the spent privacy budget.",
            _CONSENT,
            "the last one used, or INVITE.ledger",
        ),
    ] = None
    used_before: Annotated[
        tuple[str, ...],
        Option(
            "A table that a ledger of apkjury 0.2.0 was spent on. Other apps then count as new.",
            _CONSENT,
            metavar="DATA",
        ),
    ] = ()
    wait: Annotated[
        float,
        Option(
            "Seconds to keep trying when the coordinator is out of reach.", _CONSENT, at_least=0
        ),
    ] = 3600.0


SIMULATE = SimulationSettings.options() | TrustedSettings.options()
INIT = InitSettings.options()
INVITE = InviteSettings.options()
RENEW = InitSettings.options("certificate", "key")
SERVE = ServeSettings.options() | FederationSettings.options() | TrustedSettings.options()
JOIN = JoinSettings.options() | READING | TrainSettings.options("date_column")
