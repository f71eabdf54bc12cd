"""Bringing rows into a detector's coding, and pooled tables into one coding.

`features.coding` tells the codings apart.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import sparse

from apkjury.arrays import Bools, Floats, Sparse
from apkjury.disk.matrix import is_binary, row_blocks
from apkjury.errors import require
from apkjury.features.coding import (
    Cells,
    Ranges,
    count_cells,
    means_presence,
    reduced_to_flags,
    unclear_flags,
)
from apkjury.features.feature import Feature
from apkjury.results.training import Card
from apkjury.tables.table import Table, loaded
from apkjury.text import listed, option


def in_trained_coding(table: Table, trained: Ranges, card: Card) -> tuple[Table, list[str]]:
    """A table that has a detector's columns, with values as in training, and notes on that."""
    signed, amounts = trained.is_signed, trained.is_amount
    if not (signed.any() or amounts.any()) and is_binary(table.values):
        return table, []
    table = loaded(table)
    if amounts.all() and len(table.known) == 1 and count_cells(table.values[:1000]).others.all():
        return table, []  # The first rows already show that these are all amounts too.
    features, presence = table.features, means_presence(table.features)
    flags = (trained.low == 0) & (trained.high == 1)
    # A detector's ranges do not tell flags from weights that were scaled to [0, 1].
    never_fractions = card.had_fractions is False
    to_flags, to_signed, weights = [], [], np.zeros_like(flags)
    for cells in _cells_by_source(table):
        reduced = reduced_to_flags(features, trained, cells)
        require(
            not reduced.any(),
            f"The detector was trained on counts or other amounts of {_names(features, reduced)}, "
            "but this table says only yes or no there, so the scores would be wrong. Give it a "
            "table of amounts, or change the training table to 0 and 1 and train again.",
        )
        unclear = unclear_flags(features, trained, cells)
        require(
            not unclear.any(),
            f"The detector needs yes or no for {_names(features, unclear)}, but it is not clear "
            "which of this table's values means no. Change those columns to 0 and 1.",
        )
        low, high, _ = cells.ranges
        are_counts = presence & (low >= 0) & (high > 1) & (cells.fractions == 0)
        are_weights = flags & presence & (cells.fractions > 0)
        to_flags.append(flags & (_are_signed(cells) | are_counts | (are_weights & never_fractions)))
        weights |= are_weights
        # An unknown column between -1 and 1 may be a measurement, as the others beside it show.
        is_yes_or_no = presence | (not cells.others[signed & ~presence].any())
        to_signed.append(signed & is_yes_or_no & (low >= 0) & ((low == 0) | are_counts))

    notes = []
    if weights.any() and card.had_fractions is None:
        notes.append(
            f"The table has fractions in {_names(features, weights)}. The scores are right only "
            "if the training table had such fractions too, and not just 0 and 1."
        )
    values = _as_flags(table, np.array(to_flags) | np.array(to_signed))
    if (changed := np.any(to_flags, axis=0)).any():
        notes.append(f"Recoded {_names(features, changed)} to 0 and 1, as in training.")
    if (changed := np.any(to_signed, axis=0)).any():
        # 2x - 1 turns 0 and 1 into -1 and +1.
        chosen = sparse.csr_array(np.array(to_signed, np.float32))[table.source_of_row]
        values = (values + values.multiply(chosen) - chosen).tocsr().sorted_indices()
        notes.append(f"Recoded {_names(features, changed)} to -1 and +1, as in training.")
    return replace(table, values=values), notes


def scaled_weights(values: Sparse, features: Sequence[Feature], low: Floats, high: Floats) -> Bools:
    """The features that an app has or lacks, which hold fractions but have the range of a flag."""
    found = np.zeros(len(features), bool)
    if is_binary(values):
        return found
    for rows in row_blocks(values):
        found[rows.indices[rows.data != np.rint(rows.data)]] = True
    return np.asarray(found & means_presence(features) & (low == 0) & (high == 1))


def scaled_weights_as_flags(table: Table) -> Table:
    """With 0 and 1 in the columns of `scaled_weights`."""
    low, high, _ = count_cells(table.values).ranges
    chosen = scaled_weights(table.values, table.features, low, high)
    return replace(table, values=_as_flags(table, np.tile(chosen, (len(table.known), 1))))


def in_one_coding(pooled: Table) -> Table:
    """Where pooled tables code a feature differently, 0 and 1 in all of them.

    Otherwise a model would learn which table a row is from, and take 0 for "half present".
    """
    if is_binary(pooled.values):
        return pooled
    pooled = loaded(pooled)
    sources, presence = _cells_by_source(pooled), means_presence(pooled.features)
    yes_or_no = presence | ~np.any([cells.others for cells in sources], axis=0)
    signed = np.array([_are_signed(cells) & yes_or_no for cells in sources])
    has_zeros = np.array([cells.ranges.low == 0 for cells in sources])
    if not (signed.any(axis=0) & has_zeros.any(axis=0)).any():
        signed[:] = False  # They all use -1 and +1.
    counts = _mixed_amounts(pooled, sources) & presence
    counts &= ~np.any([(c.ranges.low < 0) & (c.others > 0) for c in sources], axis=0)
    changed = signed | counts
    if not changed.any():
        return pooled
    note = (
        f"The pooled tables code {_names(pooled.features, changed.any(axis=0))} differently (as 0 "
        "and 1, as -1 and +1, or as counts). They are now 0 and 1 in all rows."
    )
    return replace(pooled, values=_as_flags(pooled, changed), notes=(*pooled.notes, note))


def signs_as_flags(table: Table) -> Table:
    """With 0 and 1 where -1 and +1 say whether an app has a feature.

    A site cannot see how the others code their tables, so all of them use 0 and 1.
    """
    if is_binary(table.values) or all(r.data.min(initial=0) >= 0 for r in row_blocks(table.values)):
        return table
    table = loaded(table)
    signed = np.array([_are_signed(cells) for cells in _cells_by_source(table)])
    return replace(table, values=_as_flags(table, signed & means_presence(table.features)))


def require_one_coding(pooled: Table) -> Table:
    """Refuse the mixed columns that `in_one_coding` could not recode, unless they were dropped."""
    if len(pooled.sources) > 1 and not is_binary(pooled.values):
        pooled = loaded(pooled)
        mixed = _mixed_amounts(pooled, _cells_by_source(pooled))
        require(
            not mixed.any(),
            f"One pooled table has amounts in {_names(pooled.features, mixed)}, and another "
            "has only 0 and 1 there, so a model would learn which table a row is from. Code those "
            f"columns in the same way, or leave them out with {option('drop')}.",
        )
    return pooled


def _mixed_amounts(pooled: Table, sources: Sequence[Cells]) -> Bools:
    """The columns that hold amounts in one source, and only yes or no in another."""
    low, high, filled = np.array([cells.ranges for cells in sources]).transpose(1, 0, 2)
    has_amounts = np.array([cells.others > 0 for cells in sources])
    # Weights that were scaled to [0, 1] must not pass for flags.
    high = np.where((high == 1) & has_amounts, 0.5, high) * has_amounts
    usual = Ranges((low * has_amounts).min(axis=0), high.max(axis=0), filled.max(axis=0))
    reduced = [reduced_to_flags(pooled.features, usual, cells) for cells in sources]
    return np.asarray((reduced & pooled.known).any(axis=0))


def _cells_by_source(table: Table) -> list[Cells]:
    if len(table.known) == 1:
        return [count_cells(table.values)]
    return [count_cells(table.values[table.source_of_row == i]) for i in range(len(table.known))]


def _are_signed(cells: Cells) -> Bools:
    return np.asarray(cells.ranges.is_signed & (cells.others == 0))


def _as_flags(table: Table, chosen: Bools) -> Sparse:
    """The values, as 1 if above 0 and else 0 in the chosen columns of each source."""
    if not chosen.any():
        return table.values
    values = table.values.copy()
    cells = chosen[np.repeat(table.source_of_row, np.diff(values.indptr)), values.indices]
    values.data[cells] = values.data[cells] > 0
    values.eliminate_zeros()
    return values


def _names(features: Sequence[Feature], chosen: Bools) -> str:
    return listed(features[column].spelling for column in np.flatnonzero(chosen).tolist())
