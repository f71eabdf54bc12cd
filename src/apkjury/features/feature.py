"""A feature: what one column of a table means."""

from typing import Literal, TypeAlias

import msgspec

Kind: TypeAlias = Literal[
    "permission", "intent", "component", "hardware", "api", "string", "syscall", "other"
]


class Feature(msgspec.Struct, frozen=True):
    """Tables, sites and detectors line up by `key`; output shows `spelling`, the user's own."""

    kind: Kind
    name: str
    spelling: str

    @property
    def key(self) -> tuple[Kind, str]:
        return self.kind, self.name
