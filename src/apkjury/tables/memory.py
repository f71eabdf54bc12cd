"""Tables from arrays and data frames."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl
from scipy import sparse

from apkjury.arrays import UNLABELLED, Ints
from apkjury.errors import UserError, require
from apkjury.features.names import identify
from apkjury.results.document import Source
from apkjury.tables.choices import Choices
from apkjury.tables.labels import parse_labels
from apkjury.tables.roles import TableBuilder
from apkjury.tables.sheet import sheet_of_columns
from apkjury.tables.table import Table
from apkjury.wording import counted


def table_from(
    values_or_frame: Any, labels: Any = None, columns: Sequence[str] | None = None
) -> Table:
    """A table of a Polars or pandas frame, or of a dense or sparse matrix.

    A frame's columns get their roles as a file's do, and `labels` may name one of them. Every
    column of a matrix is a feature, named by `columns` or else `x0`, `x1` and so on.
    """
    if hasattr(values_or_frame, "columns"):
        return _from_frame(values_or_frame, labels, columns)
    try:
        dense = not sparse.issparse(values_or_frame)
        given = np.asarray(values_or_frame) if dense else values_or_frame
        require(given.ndim == 2, "The values must be a matrix of rows by features.")
        values = sparse.csr_array(given, dtype=np.float32, copy=True)
    except (TypeError, ValueError) as error:
        raise UserError(f"The values must be a matrix of numbers: {error}") from error
    rows, width = values.shape
    require(rows and width, "The matrix is empty.")
    require(not np.isinf(values.data).any(), "The matrix holds an infinite or too large value.")
    missing = np.isnan(values.data)
    values.data[missing] = 0
    values.sum_duplicates()
    values.eliminate_zeros()
    values.indices, values.indptr = sparse.safely_cast_index_arrays(values)
    names = _names(columns, [f"x{index}" for index in range(width)])
    require(len(set(names)) == width, "Several columns have the same name.")
    return Table(
        values=values,
        features=identify(names),
        labels=np.full(rows, UNLABELLED, np.int8) if labels is None else _labels(labels, rows),
        extras=pl.DataFrame(),
        sources=(Source("in memory", "", rows),),
        source_of_row=np.zeros(rows, np.int32),
        known=np.ones((1, width), bool),
        notes=(f"Read {counted(missing.sum(), 'missing cell')} as 0.",) if missing.any() else (),
    )


def _from_frame(frame: Any, labels: Any, columns: Sequence[str] | None) -> Table:
    names, rows = _names(columns, frame.columns), len(frame)
    is_polars = isinstance(frame, pl.DataFrame)
    series = frame.iter_columns() if is_polars else (_series(cells) for _, cells in frame.items())
    named = labels is None or isinstance(labels, str)
    builder = TableBuilder(Choices(label=labels if named else None, labelled=False))
    sheet = sheet_of_columns(names, rows, series, builder.wanted)
    return builder.table(sheet, None if named else _labels(labels, rows))


def _names(columns: Sequence[str] | None, default: Sequence[object]) -> list[str]:
    names = [str(name).strip() for name in (default if columns is None else columns)]
    require(len(names) == len(default), f"There are {len(names)} names for {len(default)} columns.")
    return names


def _series(cells: Any) -> pl.Series:
    """Polars itself would need PyArrow for most of pandas' types."""
    if isinstance(cells, pl.Series):
        return cells
    values = np.asarray(cells)
    require(values.ndim == 1, "The labels must be one value for each row.")
    if values.dtype.kind in "biuf":
        return pl.Series(values)
    if values.dtype.kind == "M":
        return pl.Series(values.astype("datetime64[us]"))
    texts = pl.Series([None if value is None else str(value) for value in values], dtype=pl.String)
    return texts.replace(["nan", "<NA>", "NaT"], None)


def _labels(labels: Any, rows: int) -> Ints:
    cells = _series(labels).alias("labels")
    require(len(cells) == rows, f"There are {len(cells):,} labels for {rows:,} rows.")
    # In Python, as in scikit-learn, -1 beside 0 marks a row without a label.
    if cells.dtype.is_signed_integer() and (cells == 0).any():
        cells = cells.replace(UNLABELLED, None)
    return parse_labels(cells)
