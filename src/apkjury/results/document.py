"""What all result documents share."""

import msgspec

import apkjury


class Record(msgspec.Struct):
    """A typed record that can be written as JSON."""

    def to_json(self) -> str:
        return msgspec.json.format(msgspec.json.encode(self).decode())


class Source(Record):
    """A table that a run read."""

    name: str
    sha256: str
    rows: int
    synthetic: bool = False
    credit: str = ""


class Result(Record, kw_only=True):
    """The outcome of a run. The terminal view, `--json` and the HTML report all render it."""

    version: str = apkjury.__version__
    sources: tuple[Source, ...] = ()
    notes: tuple[str, ...] = ()
