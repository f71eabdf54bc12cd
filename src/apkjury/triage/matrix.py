"""Rows of column names, gathered into a sparse matrix."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import count

import numpy as np
from scipy.sparse import csr_array

from apkjury.arrays import Ints, Sparse
from apkjury.features.feature import Feature
from apkjury.features.keys import Key
from apkjury.features.names import key_of


class Columns:
    """Numbers each column name as it is first seen, so that a row takes four bytes a feature."""

    def __init__(self) -> None:
        self._numbers: dict[str, int] = defaultdict(count().__next__)

    def numbered(self, names: list[str]) -> Ints:
        return np.fromiter(map(self._numbers.__getitem__, names), np.int32, len(names))

    def matrix(self, rows: Sequence[Ints]) -> tuple[Sparse, tuple[Feature, ...]]:
        """The rows as 0 and 1, with their features sorted. Names of one meaning share a column."""
        keys = {name: key_of(name) for name in sorted(self._numbers)}
        spellings: dict[Key, str] = {}
        for name, key in keys.items():
            if key:
                spellings.setdefault(key, name)
        place: dict[Key | None, int] = {key: index for index, key in enumerate(spellings)}
        places = np.array([place.get(keys[name], -1) for name in self._numbers], np.int32)

        indices = [np.unique(found[found >= 0]) for found in (places[row] for row in rows)]
        starts = np.cumsum([0, *map(len, indices)])
        content = np.ones(starts[-1], np.float32), np.concatenate(indices), starts.astype(np.int32)
        features = tuple(Feature(*key, spelling.strip()) for key, spelling in spellings.items())
        return csr_array(content, (len(rows), len(features))), features
