"""apkjury's own Parquet layout, which is read and written a block of rows at a time.

Each row has its extra columns, its label, and two lists: the numbers of the features that it has,
and their values. The file's metadata holds all else. Format 2 is for very large tables. Their names
would not fit in the metadata, so each row holds the next few, and a list of 1s may be null.
"""

import base64
import os
import re
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import IO, NamedTuple

import msgspec
import numpy as np
import polars as pl
from polars.io.plugins import register_io_source
from scipy import sparse

from apkjury.arrays import BENIGN, MALWARE, UNLABELLED, Sparse
from apkjury.disk.matrix import BLOCK_CELLS, MAX_CSR_CELLS, collect, in_memory, is_binary
from apkjury.disk.records import collect_records
from apkjury.errors import UserError, require
from apkjury.features.feature import Feature
from apkjury.memory import SHORT_OF_MEMORY
from apkjury.results.base import Source
from apkjury.tables.streams import Content
from apkjury.tables.table import MAX_PACKED_BYTES, Table

STAMP_COLUMN, LABEL_COLUMN = "apkjury_table", "label"
STAMP_VERSION, FORMAT_VERSION = 1, 2
VERSION_KEY, DESCRIPTION_KEY, RULES_KEY = "apkjury.format", "apkjury.table", "apkjury.rules"
LABEL, SOURCE, COLUMNS, VALUES, NAMES, FILES = OWN_COLUMNS = tuple(
    f"apkjury_{name}" for name in ("label", "source", "features", "values", "names", "files")
)
MOST_NAMES_IN_METADATA, MOST_GROUP_ROWS = 500_000, 1 << 18
CELLS_A_NAME = 32  # that take as much memory
# Version 0.2 wrote huge row groups, and each slice of one decodes much of it. So take few slices.
UNGROUPED_BYTES = 1 << 25


@dataclass(frozen=True)
class Stamp:
    """What the cells of a CSV or xlsx file cannot say. The features are to its right.

    It stands in every row, so it survives sorting and filtering.
    """

    checksum: str
    complete: bool
    synthetic: bool
    extracted: bool

    def __str__(self) -> str:
        flags = " complete" * self.complete + " synthetic" * self.synthetic
        flags += " extracted" * (self.extracted and not self.complete)  # which implies it
        return f"v{STAMP_VERSION} {self.checksum}{flags}"


def checksum(names: Iterable[str]) -> str:
    """Tells whether feature columns were added or removed, in whatever order they now stand."""
    return f"{zlib.crc32(chr(0).join(sorted(name.strip() for name in names)).encode()):08x}"


def read_stamp(cells: Iterable[str | None]) -> Stamp:
    """What all of a column's distinct cells agree on."""
    stamps = [(cell or "").lower().split() for cell in cells]
    for words in stamps:
        if words and re.fullmatch(r"v\d{1,9}", words[0]):
            check_version(int(words[0][1:]), STAMP_VERSION)
    checksums = {"".join(words[1:2]) for words in stamps}
    return Stamp(
        checksum=checksums.pop() if len(checksums) == 1 else "",
        complete=all("complete" in words for words in stamps),
        synthetic=any("synthetic" in words for words in stamps),
        extracted=any("complete" in words or "extracted" in words for words in stamps),
    )


def check_version(version: int, newest: int) -> None:
    require(
        version <= newest,
        f"A newer apkjury wrote it, in table format {version}; this one reads up to "
        f"{newest}. Upgrade apkjury.",
    )


@contextmanager
def scanning(content: Content) -> Iterator[pl.LazyFrame]:
    """The file as a lazy frame. Damage that shows while it is read becomes a user's error."""
    try:
        yield content.parquet
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        cause = str(error).partition("\n")[0]
        if re.search(SHORT_OF_MEMORY, cause):
            raise MemoryError from error
        raise UserError(f"The Parquet file is damaged or cut off: {cause}.") from error


class _Description(msgspec.Struct):
    features: list[msgspec.Raw]
    complete: bool
    sources: tuple[Source, ...]
    unknown: list[list[int]]
    """For each source, the features that it lacked."""
    extracted: bool = False
    group_rows: int = 0
    """The size of the file's row groups, if known."""
    width: int = 0
    """The number of features."""


class Origin(NamedTuple):
    """What `extract` needs in order to add apps to its table later."""

    rules_digest: str
    files: pl.Series
    """For each row, as text: what recognises the files that it was read from."""


@contextmanager
def writing(path: Path) -> Iterator[IO[bytes]]:
    """A file for Polars, which reports a full disk as a malformed file."""
    try:
        with path.open("wb", 0) as file:
            yield file
    except (pl.exceptions.PolarsError, OSError) as error:
        if cause := re.search(r"os error (\d+)", str(error)):
            raise OSError(int(cause[1]), os.strerror(int(cause[1]))) from error
        raise


def write_stored(table: Table, path: Path, origin: Origin | None = None) -> None:
    rows, width, cells = len(table), len(table.features), table.values.nnz
    is_large = width > MOST_NAMES_IN_METADATA or cells > MAX_CSR_CELLS
    size = cells + is_large * CELLS_A_NAME * width
    step = int(np.clip(BLOCK_CELLS * rows // max(1, size), 1, MOST_GROUP_ROWS))
    own = pl.DataFrame({LABEL: table.labels, SOURCE: table.source_of_row})
    leading = pl.DataFrame([*table.extras, *own, *([origin.files.alias(FILES)] if origin else [])])
    features, names_a_row = iter(table.features), -(-width // max(1, rows))

    def blocks() -> Iterator[pl.DataFrame]:
        for first in range(0, max(1, rows), step):
            lists = _as_lists(in_memory(table.values[first : first + step]), is_large)
            if is_large:
                numbers = range(first, first + lists.height)
                shares = ((row, list(islice(features, names_a_row))) for row in numbers)
                names = pl.Series(NAMES, map(msgspec.json.encode, shares), pl.Binary)
                lists = lists.with_columns(names.cast(pl.String))
            yield leading.slice(first, step).hstack(lists)

    unknown = [np.flatnonzero(~known).tolist() for known in table.known]
    described = [] if is_large else [msgspec.Raw(msgspec.json.encode(f)) for f in features]
    description = _Description(
        described, table.complete, table.sources, unknown, table.extracted, step, width
    )
    metadata = {
        VERSION_KEY: str(2 if is_large else 1),
        DESCRIPTION_KEY: base64.b64encode(
            zlib.compress(msgspec.json.encode(description), 1)
        ).decode(),
        **({RULES_KEY: origin.rules_digest} if origin else {}),
    }
    first = next(rest := blocks())
    frame = first.lazy()
    if rows > step:
        frame = register_io_source(lambda *_: chain([first], rest), schema=first.schema)
    with writing(path) as file:
        frame.sink_parquet(file, row_group_size=step, statistics=False, metadata=metadata)


def _as_lists(values: Sparse, omits_ones: bool) -> pl.DataFrame:
    rows, is_omitted = np.arange(values.shape[0], dtype=np.uint32), omits_ones and is_binary(values)
    entries = {"row": pl.Series(np.repeat(rows, np.diff(values.indptr))).set_sorted()}
    entries[COLUMNS] = pl.Series(values.indices, dtype=pl.Int32)
    entries |= {} if is_omitted else {VALUES: pl.Series(values.data)}
    lists = pl.DataFrame(entries).group_by("row").agg(pl.all())
    joined = pl.DataFrame({"row": rows}).join(lists, on="row", how="left", maintain_order="left")
    ones = [pl.lit(None, pl.List(pl.Float32)).alias(VALUES)] * is_omitted
    return joined.select(pl.exclude("row").fill_null([]), *ones)


def _metadata(content: Content) -> dict[str, str]:
    if isinstance(content.whole, bytes):
        return pl.read_parquet_metadata(content.whole)
    with content.whole.open("rb") as file:  # Given a path, Polars takes brackets for wildcards.
        return pl.read_parquet_metadata(file)


def read_origin(content: Content) -> Origin | None:
    with scanning(content) as frame:
        digest = _metadata(content).get(RULES_KEY)
        return None if digest is None else Origin(digest, frame.select(FILES).collect()[FILES])


def read_stored(content: Content, *, streamed: bool = False) -> Table | None:
    """The table that `write_stored` wrote; None for any other Parquet file.

    If `streamed`, the values and features of a large table stay on disk.
    """
    with scanning(content) as frame:
        if COLUMNS not in frame.collect_schema():
            return None
        metadata = _metadata(content)
        require(
            VERSION_KEY in metadata,
            "Another program saved it without the metadata that names its features. Use the "
            "original, or extract the apps to .csv for editing.",
        )
        try:
            check_version(int(metadata[VERSION_KEY]), FORMAT_VERSION)
            packed = base64.b64decode(metadata.pop(DESCRIPTION_KEY))
            description = msgspec.json.decode(
                zlib.decompressobj().decompress(packed, MAX_PACKED_BYTES), type=_Description
            )
            return _table(content, description, int(metadata[VERSION_KEY]), streamed)
        except (ValueError, TypeError, LookupError, zlib.error, msgspec.DecodeError) as error:
            raise UserError(f"The table is damaged: {error}.") from error


def _table(content: Content, description: _Description, version: int, streamed: bool) -> Table:
    frame = content.parquet.drop(COLUMNS, VALUES, NAMES, FILES, strict=False).collect()
    parts = 1 + content.path.stat().st_size // UNGROUPED_BYTES
    step = max(1, description.group_rows or -(-frame.height // parts))

    def blocks(*columns: str) -> Iterator[pl.DataFrame]:
        for first in range(0, max(1, frame.height), step):
            content.report(first, frame.height)
            yield content.parquet.select(columns).slice(first, step).collect()

    named: Iterable[Feature] = map(msgspec.json.Decoder(Feature).decode, description.features)
    if version > 1:
        texts = chain.from_iterable(block[NAMES].to_list() for block in blocks(NAMES))
        named = _features_in_rows(texts, description.width)
    features = collect_records(named, Feature) if streamed else tuple(named)
    description.features.clear()
    width = len(features)
    values = collect(
        (_as_matrix(block, width, version) for block in blocks(COLUMNS, VALUES)), width
    )
    labels, source_of_row = frame[LABEL].to_numpy(), frame[SOURCE].to_numpy()
    if not (
        np.isin(labels, (MALWARE, BENIGN, UNLABELLED)).all()
        and np.isin(source_of_row, range(len(description.sources))).all()
    ):
        raise ValueError("its rows hold impossible values")
    known = np.ones((len(description.sources), width), bool)
    for source, unknown in zip(known, description.unknown, strict=True):
        source[unknown] = False
    return Table(
        values=values if streamed else in_memory(values),
        features=features,
        labels=labels.astype(np.int8),
        extras=pl.DataFrame([cells for cells in frame if cells.name not in OWN_COLUMNS]),
        sources=description.sources,
        source_of_row=source_of_row.astype(np.int32),
        known=known,
        complete=description.complete,
        extracted=description.extracted or description.complete,
    )


def _features_in_rows(texts: Iterable[str], width: int) -> Iterator[Feature]:
    """Each row has its own number too, since sorting the rows would give columns wrong names."""
    shares = map(msgspec.json.Decoder(tuple[int, list[Feature]]).decode, texts)
    for expected, (row, features) in enumerate(shares):
        if row != expected:
            raise ValueError("another program sorted or filtered its rows")
        width -= len(features)
        yield from features
    if width:
        raise ValueError("it lacks the names of some features")


def _as_matrix(frame: pl.DataFrame, width: int, version: int) -> Sparse:
    lengths = frame[COLUMNS].list.len()
    starts = np.concatenate([[0], lengths.to_numpy().cumsum()]).astype(np.int32)
    filled = frame.filter(lengths > 0)
    indices = filled[COLUMNS].explode().cast(pl.Int32).to_numpy(writable=True)
    data = np.ones(len(indices), np.float32)
    given = filled[VALUES].is_not_null() | (version == 1)
    cells = slice(None) if given.all() else np.repeat(given, lengths.filter(lengths > 0))
    if given.any():
        data[cells] = filled[VALUES].filter(given).explode().cast(pl.Float32).to_numpy()
    values = sparse.csr_array((data, indices, starts), shape=(frame.height, width))
    values.check_format()
    is_aligned = (filled[VALUES].list.len() == filled[COLUMNS].list.len()).all()
    if not (is_aligned and values.has_canonical_format and np.isfinite(data).all() and data.all()):
        raise ValueError("its rows hold impossible values")
    return values
