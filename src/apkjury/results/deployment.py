"""The documents of a federation across machines."""

from apkjury.results.detector import Card
from apkjury.results.document import Record, Result
from apkjury.results.federation import ClientRecord, PrivacyRecord, RoundRecord
from apkjury.results.training import TrainResult


class MembershipResult(Result, kw_only=True):
    address: str
    jurors: bool
    invited: tuple[str, ...]
    revoked: tuple[str, ...]


class SiteRecord(Record):
    """What a site says of itself on joining."""

    coverage: float | None = None
    """The share of the federation's features that its table has; a private site keeps it back."""
    privacy: PrivacyRecord | None = None
    synthetic: bool = False
    withholds: bool = False
    """Whether its totals leave out a class of which it has very few rows."""


class ServeResult(TrainResult, kw_only=True):
    """The figures are over the sites' test rows, of which a private site has none."""

    rounds: tuple[RoundRecord, ...]
    clients: tuple[ClientRecord, ...]
    """A private site's noisy count of rows stands under `unlabelled`."""
    sites: dict[str, SiteRecord]
    privacy: PrivacyRecord | None = None


class JoinResult(Result, kw_only=True):
    site: str
    record: SiteRecord
    sends: tuple[str, ...]
    """What the site agreed to send, in words."""
    updates: int
    """How many this process sent."""
    card: Card
    """Of the federation's detector."""
