"""Where a coordinator is."""

import re
from typing import NamedTuple, Self

from apkjury.errors import UserError

_FORM = re.compile(r"(?:((?:[a-z0-9_-]{1,63}\.)*[a-z0-9_-]{1,63})|\[([0-9a-f:.]+)\]):([0-9]{1,5})")


class Address(NamedTuple):
    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> Self:
        found = _FORM.fullmatch(text.strip().lower())
        if not (found and 0 < int(found[3]) < 65536):
            raise UserError(f"{text!r} is no address. Write HOST:PORT, such as 127.0.0.1:9443.")
        return cls(found[1] or found[2], int(found[3]))

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"
