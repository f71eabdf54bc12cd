"""The formats in which research data sets publish feature vectors.

They are libsvm, JSON records, NumPy's and SciPy's `.npz`, and Drebin's folder with a file for each
app. Labels and dates often stand in companion files: `apg-y.json` beside `apg-X.json`.
"""

import io
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import polars as pl
from scipy import sparse

from apkjury.errors import UserError, require
from apkjury.progress import Progress
from apkjury.tables.delimited import read_delimited
from apkjury.tables.labels import classes_by_name
from apkjury.tables.sheet import Sheet, Wanted, check_shape, from_matrix, numbered
from apkjury.tables.streams import DAMAGE, Content
from apkjury.tables.table import MAX_SHEET_CELLS, about
from apkjury.text import counted, listed

FAMILY_LIST = "sha256_family.csv"
"""Drebin's list of its malware. Every other app of its folder is benign."""
_X = re.compile(r"(?<![a-z])x(?![a-z])(?=.*\.(json|npz)(\.\w+)?$)", re.IGNORECASE)
_MALFORMED = ValueError, TypeError, LookupError, OverflowError, RecursionError, MemoryError, OSError
_FEATURE_LINE = re.compile(rb"\W*[a-zA-Z_]+(::|List_)")


def files_of(path: Path) -> list[Path]:
    """Every file that reading this path reads."""
    if path.is_dir():
        files = {file for file in path.rglob("[!.]*") if file.is_file()}
        return sorted(files.union(_family_list(path)), key=lambda file: file.parts)
    if not (found := list(_X.finditer(path.name))):
        return [path]
    start, end = path.name[: found[-1].start()], path.name[found[-1].end() :].partition(".")[0]
    names = re.compile(rf"{re.escape(start)}(y|Y|meta){re.escape(end)}\.(json|np[yz])(\.gz)?")
    return [path, *sorted(file for file in path.parent.glob("*") if names.fullmatch(file.name))]


def read_libsvm(content: Content, wanted: Wanted) -> Sheet:
    from sklearn.datasets import load_svmlight_file  # slow to import

    with _reading("libsvm"):
        matrix, labels = load_svmlight_file(io.BytesIO(content.utf8()), zero_based=True)
    first = int(matrix.indices.min(initial=1) > 0)  # Most files count from 1.
    labels = labels.clip(0) if np.isin(labels, (-1, 1)).all() else labels
    names = numbered(matrix.shape[1])[first:]
    sheet = _sheet(matrix[:, first:], names, [pl.Series("label", labels)], wanted)
    return replace(sheet, implicit_zeros=True)


def read_json(content: Content, wanted: Wanted) -> Sheet:
    """A list of objects, as TESSERACT has it, or an object on each line."""
    records = _decoded(content)
    require(
        records and all(isinstance(record, dict) for record in records),
        'A JSON table is a list of objects, one for each app, such as {"SEND_SMS": 1, "label": 1}.',
    )
    return _sheet_of_records(records, _companions(content.path, len(records)), wanted)


def read_npz(content: Content, wanted: Wanted) -> Sheet:
    """One matrix. Arrays as long as its rows are further columns, and one may name its columns."""
    arrays, notes = _arrays(content.path)
    with _reading(".npz"):
        if {"format", "shape", "data"} <= arrays.keys():
            check_shape(*arrays["shape"])
            matrices, arrays = [sparse.load_npz(content.path)], {}
            getattr(matrices[0], "check_format", bool)()  # COO checks itself when it is made.
        else:
            matrices = [array for array in arrays.values() if array.shape[1:] > (1,)]
        require(len(matrices) == 1, f"It must hold one matrix, but has {listed(arrays)}.")
        matrix = sparse.csr_array(matrices[0], dtype=np.float32)
    rows, width = matrix.shape
    keys = [key for key in arrays if re.search("feature|column|vocab", key)]
    named = [arrays.pop(key) for key in keys if arrays[key].shape == (width,)]
    names = list(map(str, named[0])) if named else numbered(width)
    beside = _columns(arrays, rows) + _companions(content.path, rows)
    return replace(_sheet(matrix, names, beside, wanted), notes=notes)


def read_folder(folder: Path, wanted: Wanted, progress: Progress) -> Sheet:
    """Files with a line such as `permission::android.permission.NFC` for each feature."""
    families, apps, others = _family_list(folder), {}, []
    files = [file for file in files_of(folder) if file not in families]
    for done, file in enumerate(files, 1):
        with about(file.name), _reading("text"), file.open("rb") as opened:
            if _FEATURE_LINE.match(start := opened.read(100)) or not start.strip():
                lines = (start + opened.read()).decode("utf-8-sig", "backslashreplace").splitlines()
                apps[file] = dict.fromkeys(
                    (sys.intern(name) for name in map(str.strip, lines) if name), 1
                )
            else:
                others.append(file.name)
        progress(f"Reading {folder.name}", done, len(files))
    require(
        sum(map(bool, apps.values())) > len(others) / 2,
        "It is a folder, but not one with a list of features for each app. `apkjury extract` "
        "makes a table of apps. To pool tables, name each file.",
    )
    beside = [pl.Series("file", [file.name for file in apps])]
    folders = list({file.parent for file in apps})
    classes = dict(zip(folders, classes_by_name(folders, None), strict=True))
    notes = [f"Skipped {counted(len(others), 'other file')}: {listed(others)}."] * bool(others)
    if families:
        with about(FAMILY_LIST):
            listing = read_delimited(Content(families[0]), lambda names: range(len(names))).verbatim
        hashes = listing[0].str.to_lowercase()
        family = dict(zip(hashes, listing[max(listing)].fill_null("unknown"), strict=True))
        beside.append(pl.Series("family", [family.get(f.stem.lower()) for f in apps], pl.String))
        beside.append(beside[-1].is_not_null().alias("label"))
        notes.append(f"The apps that {FAMILY_LIST} lists are malware, and the others are benign.")
    elif {*classes.values()} != {None}:
        beside.append(pl.Series("label", [classes[file.parent] for file in apps], pl.Int8))
    return replace(_sheet_of_records(list(apps.values()), beside, wanted), notes=tuple(notes))


def _family_list(folder: Path) -> list[Path]:
    places = folder / FAMILY_LIST, folder.absolute().parent / FAMILY_LIST
    return [place for place in places if place.is_file()][:1]


@contextmanager
def _reading(form: str) -> Iterator[None]:
    try:
        yield
    except (*_MALFORMED, *DAMAGE) as error:
        raise UserError(f"It cannot be read as {form}: {str(error)[:200]}") from error


def _decoded(content: Content) -> list[Any]:
    # Python writes a missing number as NaN, which JSON does not allow.
    text, decoder = content.utf8().replace(b'": NaN', b'": null'), msgspec.json.Decoder()
    with _reading("JSON"):
        is_list = re.match(rb"\s*\[", text)
        records: list[Any] = decoder.decode(text) if is_list else decoder.decode_lines(text)
    is_table = is_list or len(records) > 1 or {".jsonl", ".ndjson"} & {*content.path.suffixes}
    require(is_table, "It is one JSON object, not a list with one for each app.")
    return records


def _arrays(path: Path) -> tuple[dict[str, Any], tuple[str, ...]]:
    """The arrays of a .npy or .npz file, and a note on those that only unpickling would give."""
    arrays, pickled = {}, []
    with _reading("NumPy arrays"), path.open("rb") as file:
        loaded = np.load(file, allow_pickle=False)
        stored = {"label": loaded} if isinstance(loaded, np.ndarray) else loaded
        for name in stored:
            try:
                arrays[name.replace("arr_0", "label")] = stored[name]
            except ValueError as error:
                if "pickle" not in str(error):
                    raise
                pickled.append(name)
    note = f"Skipped the pickled arrays {listed(pickled)}, because loading them could run code."
    return arrays, (note,) * bool(pickled)


def _columns(arrays: dict[str, Any], rows: int) -> list[pl.Series]:
    fit = {name: a.ravel() for name, a in arrays.items() if a.shape in ((rows,), (rows, 1))}
    return [pl.Series(n, a if a.dtype.kind in "biuf" else a.astype(str)) for n, a in fit.items()]


def _companions(path: Path, rows: int) -> list[pl.Series]:
    """The columns that the files of labels and metadata add, row by row."""
    columns = []
    for file in files_of(path)[1:]:
        with about(file.name):
            content = Content(file)  # It refuses an archive that is too large.
            if ".json" not in file.suffixes:
                found = _columns(_arrays(file)[0], rows)
            else:
                items = [i if isinstance(i, dict) else {"label": i} for i in _decoded(content)]
                keys = dict.fromkeys(key for item in items for key in item)
                found = list(_verbatim(items, list(keys))) if len(items) == rows else []
            require(found, f"It must have one entry for each of the {rows:,} rows of {path.name}.")
        columns += found
    return columns


def _verbatim(records: Sequence[dict[str, Any]], keys: Sequence[str]) -> Iterator[pl.Series]:
    require(len(keys) * len(records) <= MAX_SHEET_CELLS, "Too many of its JSON fields hold text.")
    for key in keys:
        cells = (record.get(key) for record in records)
        yield pl.Series(key, [c if c is None else str(c) for c in cells], pl.String)


def _sheet_of_records(
    records: list[dict[str, Any]], beside: list[pl.Series], wanted: Wanted
) -> Sheet:
    """A number is a feature's value. A list of names or an inner object holds more features."""
    texts: dict[str, None] = {}
    numbers = list(records)
    for row, record in enumerate(records):
        if {*map(type, record.values())} <= {int, float, bool}:
            continue
        for key, value in list(record.items()):
            if isinstance(value, dict | list):
                del record[key]
                record |= value if isinstance(value, dict) else dict.fromkeys(map(str, value), 1)
        numbers[row] = {k: v for k, v in record.items() if isinstance(v, int | float)}
        texts |= {k: None for k, v in record.items() if v is not None and k not in numbers[row]}
    names = sorted(set(texts).union(*numbers))
    with _reading("JSON"):
        matrix = _matrix_of(numbers, names)
    asked = {*wanted([*(cells.name for cells in beside), *names])}
    # These come from the records, where a label that is absent differs from one that is 0.
    spelled = {i: name for i, name in enumerate(names, len(beside)) if i in asked or name in texts}
    verbatim = dict(zip(spelled, _verbatim(records, list(spelled.values())), strict=True))
    sheet = _sheet(matrix, names, beside, lambda _: ())
    return replace(sheet, verbatim=sheet.verbatim | verbatim, implicit_zeros=True)


def _matrix_of(records: list[dict[str, Any]], names: list[str]) -> Any:
    """What scikit-learn's `DictVectorizer` gives, which takes over a second to import."""
    column_of = {name: column for column, name in enumerate(names)}
    columns = np.fromiter(map(column_of.__getitem__, chain.from_iterable(records)), np.int32)
    cells = np.fromiter(chain.from_iterable(map(dict.values, records)), np.float64)
    starts = np.cumsum([0, *map(len, records)], dtype=np.int32)
    return sparse.csr_array((cells, columns, starts), (len(records), len(names))).sorted_indices()


def _sheet(matrix: Any, names: Sequence[str], beside: list[pl.Series], wanted: Wanted) -> Sheet:
    """A sheet of the columns `beside` the features, and then of the features."""
    rows, first = matrix.shape[0], len(beside)
    names = [name.strip() for name in (*(cells.name for cells in beside), *names)]
    check_shape(rows, len(names))
    values, missing = from_matrix(matrix)
    numbers = sparse.csr_array(
        (values.data, values.indices + first, values.indptr), (rows, len(names))
    )
    asked = sorted({*wanted(names)} - {*range(first)})
    dense = zip(asked, numbers[:, asked].T.toarray(), strict=True)
    verbatim = dict(enumerate(beside)) | {i: pl.Series(names[i], cells) for i, cells in dense}
    return Sheet(names, numbers, np.pad(missing, (first, 0)), verbatim, metadata=range(first))
