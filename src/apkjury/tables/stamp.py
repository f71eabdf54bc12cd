"""The column in which a CSV file or workbook keeps what its cells alone cannot say."""

import re
import zlib
from collections.abc import Iterable
from dataclasses import dataclass

from apkjury.errors import require

STAMP_COLUMN, LABEL_COLUMN = "apkjury_table", "label"
FORMAT_VERSION = 1


@dataclass(frozen=True)
class Stamp:
    """Stands in every row, so it survives sorting and filtering. The features are to its right."""

    checksum: str
    complete: bool
    synthetic: bool
    extracted: bool

    def __str__(self) -> str:
        flags = " complete" * self.complete + " synthetic" * self.synthetic
        flags += " extracted" * (self.extracted and not self.complete)  # which implies it
        return f"v{FORMAT_VERSION} {self.checksum}{flags}"


def checksum(names: Iterable[str]) -> str:
    """Tells whether feature columns were added or removed, in whatever order they now stand."""
    return f"{zlib.crc32(chr(0).join(sorted(name.strip() for name in names)).encode()):08x}"


def read_stamp(cells: Iterable[str | None]) -> Stamp:
    """What all of a column's distinct cells agree on."""
    stamps = [(cell or "").lower().split() for cell in cells]
    for words in stamps:
        if words and re.fullmatch(r"v\d{1,9}", words[0]):
            check_version(int(words[0][1:]))
    checksums = {"".join(words[1:2]) for words in stamps}
    return Stamp(
        checksum=checksums.pop() if len(checksums) == 1 else "",
        complete=all("complete" in words for words in stamps),
        synthetic=any("synthetic" in words for words in stamps),
        extracted=any("complete" in words or "extracted" in words for words in stamps),
    )


def check_version(version: int) -> None:
    require(
        version <= FORMAT_VERSION,
        f"A newer apkjury wrote it, in table format {version}; this one reads up to "
        f"{FORMAT_VERSION}. Upgrade apkjury.",
    )
