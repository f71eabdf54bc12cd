"""What `serve` keeps after each round, to go on from there."""

from collections.abc import Callable
from typing import Any

import msgspec

from apkjury.deploy import wire
from apkjury.deploy.stored import Stored
from apkjury.federation.standing import Standing
from apkjury.results.deployment import SiteRecord

CHECKPOINT = "checkpoint"


class Run(msgspec.Struct, frozen=True):
    """What must stay the same for a run to be resumed."""

    settings: dict[str, Any]
    features: str
    """A checksum."""
    trusted: str
    """A checksum, or empty."""

    def differences(self, other: "Run") -> list[str]:
        """The options that differ."""
        ours, theirs = (
            {**run.settings, "features": run.features, "trusted": run.trusted}
            for run in (self, other)
        )
        changed = (
            n for n in ours | theirs if wire.encode(ours.get(n)) != wire.encode(theirs.get(n))
        )
        return sorted("--" + name.replace("_", "-") for name in changed)


class Checkpoint(Stored):
    run: Run
    names: tuple[str, ...]
    records: dict[str, SiteRecord]
    standing: Standing
    seconds: float

    def _encode(self) -> bytes:
        return wire.encode(self)

    @staticmethod
    def _decoder() -> Callable[..., Any]:
        return wire.decode
