"""A trained detector: its scores, its reasons and its file. A small scan needs NumPy alone."""

import hashlib
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, TypeVar

import msgspec
import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from apkjury.apk.notes import shown_path
from apkjury.arrays import Bools, Floats, Ints, Sparse, reuse_freed_memory
from apkjury.cores import available_cores
from apkjury.detector_header import BUNDLED, METADATA_KEY
from apkjury.errors import UserError, require
from apkjury.features.coding import Ranges
from apkjury.features.feature import Feature
from apkjury.features.meaning import describe
from apkjury.files import PathLike, sha256_of, write_bytes
from apkjury.models.base import Arrays, Model, ModelState, sigmoid
from apkjury.models.registry import MODELS
from apkjury.progress import log
from apkjury.public import public
from apkjury.results.training import Card, Reason
from apkjury.text import counted, listed, option

if TYPE_CHECKING:
    from apkjury.tables.table import Table

MAX_REASONS = 5
NO_SINGLE_REASON = "no single feature explains this score"


def strongest(row_effects: Floats, flagged: Bools) -> tuple[Ints, Floats]:
    """Rows x `MAX_REASONS` columns, and their effects, which are 0 where a row has no more.

    They are what raised a flagged row's score most; for other rows, what moved it most either way.
    """
    # The larger of an effect and its opposite is its size. A flagged row's stay as they are.
    strength = np.multiply(row_effects, np.where(flagged, 1.0, -1.0)[:, None], order="C")
    cells = np.maximum(strength, row_effects, out=strength).reshape(-1)
    starts = np.arange(len(strength)) * strength.shape[1]
    columns = np.empty((MAX_REASONS, len(strength)), np.intp)
    found = np.empty(columns.shape, bool)
    for best, is_found in zip(columns, found, strict=True):
        places = strength.argmax(axis=1, out=best) + starts
        is_found[:], cells[places] = cells[places] > 0, 0
    sizes = np.where(found, row_effects.take(columns + starts), 0).round(4)
    return columns.T.astype(np.int32), sizes.T


class Effects(NamedTuple):
    """Rows' log-odds, and what `strongest` found for them."""

    logits: Floats
    columns: Ints
    sizes: Floats

    def take(self, rows: Ints) -> "Effects":
        return Effects(self.logits[rows], self.columns[rows], self.sizes[rows])


CELLS_AT_ONCE = 1 << 21
# Threads gain only on large blocks, but the blocks of a wide table must stay in the cache.
LEAST_ROWS, MOST_ROWS, CELLS_IN_CACHE, BLOCKS_FOR_THREADS = 512, 2048, 1 << 19, 4
SYNTHETIC = "The detector was trained on synthetic rows, and says nothing about real apps."

Found = TypeVar("Found")
Rows: TypeAlias = Any
"""A `Table`, a data frame or a matrix. Naming their types here would import Polars and SciPy."""


@dataclass(frozen=True, eq=False, repr=False)
class Detector:
    """Scores apps between 0 and 1. A score above the threshold is suspicious.

    Get one from `train`, `simulate` or `load_detector`.

    Attributes:
        features: The features that the model reads, in its order.
        model: The fitted model.
        threshold: The score above which an app is flagged.
        low: Each feature's smallest value in training.
        high: Each feature's largest value in training.
        prevalence: Training tables x features: the share of rows in which a feature was not 0.
        card: The model card, with the training data, figures and limits.

    >>> import apkjury
    >>> detector = apkjury.train(apkjury.synthetic_sample(500), epochs=5).detector
    >>> scores, reasons = detector.judge(apkjury.synthetic_sample(30, seed=1))
    >>> scores.shape, len(reasons)
    ((30,), 30)
    """

    features: tuple[Feature, ...]
    model: Model
    threshold: float
    low: Floats
    high: Floats
    prevalence: Floats
    card: Card

    def __repr__(self) -> str:
        features = counted(len(self.features), "feature")
        return f"<Detector: {self.model.kind} on {features}, threshold {self.threshold:.4g}>"

    @property
    def warnings(self) -> tuple[str, ...]:
        """What to say wherever the detector is used."""
        return (SYNTHETIC,) if any(source.synthetic for source in self.card.sources) else ()

    def score(self, values: Rows) -> Floats:
        """Score each row.

        Args:
            values: A `Table` or a pandas or Polars frame, whose columns are matched by name. Or a
                dense or sparse matrix of shape (rows, features), in the order of `features`.
                Values are not scaled.

        Returns:
            Scores between 0 and 1, of shape (rows,).

        Raises:
            UserError: A value is missing or is not a number, or too many features are absent.
        """
        return sigmoid(np.concatenate(self._by_block(self.model.score, values, MOST_ROWS)))

    def explain(self, values: Rows) -> list[tuple[Reason, ...]]:
        """For each row, the features that moved its score most. `values` is as in `score`."""
        return self.judge(values)[1]

    def judge(self, values: Rows) -> tuple[Floats, list[tuple[Reason, ...]]]:
        """`score` and `explain` in one pass."""
        effects = self.strongest_effects(values)
        return sigmoid(effects.logits), self.as_reasons(effects)

    def strongest_effects(self, values: Rows) -> Effects:
        """What `judge` finds, as arrays. That is quicker for many rows."""

        def explain_block(rows: Floats | Sparse) -> tuple[Floats, Ints, Floats]:
            logits, row_effects = self.model.explain(rows)
            return logits, *strongest(row_effects, sigmoid(logits) > self.threshold)

        blocks = self._by_block(explain_block, values, max(1, CELLS_AT_ONCE // len(self.features)))
        return Effects(*map(np.concatenate, zip(*blocks, strict=True)))

    def phrases(self, columns: Ints) -> list[str]:
        """What an app with each of these features does, in words."""
        are_flags = ((self.low[columns] == 0) & (self.high[columns] == 1)).tolist()
        return list(map(describe, map(self.features.__getitem__, columns.tolist()), are_flags))

    def as_reasons(self, effects: Effects) -> list[tuple[Reason, ...]]:
        """The effects in words."""
        logits, columns, sizes = effects
        found = sizes != 0
        used, places = np.unique(columns[found], return_inverse=True)
        names = [self.features[column].spelling for column in used.tolist()]
        words = np.array([names, self.phrases(used)], np.object_)
        every = map(Reason, *words[:, places].tolist(), sizes[found].tolist())
        reasons = [tuple(islice(every, count)) for count in found.sum(axis=1).tolist()]
        for row in np.flatnonzero((sigmoid(logits) > self.threshold) & ~found.any(axis=1)):
            reasons[row] = (Reason("", NO_SINGLE_REASON, round(float(logits[row]), 4)),)
        return reasons

    def coverage(self, known: Bools) -> float:
        """The share of feature firings that these features made, in the best-covered table."""
        totals = self.prevalence.sum(axis=1)
        return float(((self.prevalence * known).sum(axis=1) / np.maximum(totals, 1e-12)).max())

    @public()
    def save(self, path: PathLike) -> None:
        """Write the detector as one safetensors file, atomically."""
        write_bytes(path, encode_detector(self))

    def _by_block(
        self, work: Callable[[Floats | Sparse], Found], rows: Rows, most: int
    ) -> list[Found]:
        """What `work` makes of each block of rows; of an empty one if there are no rows."""
        values = _as_matrix(rows, self)
        at_once = min(max(CELLS_IN_CACHE // len(self.features), LEAST_ROWS), MOST_ROWS, most)

        def on_block(start: int) -> Found:
            return work(values[start : start + at_once])

        starts = range(0, max(1, values.shape[0]), at_once)
        if len(starts) < BLOCKS_FOR_THREADS or values.shape[0] <= LEAST_ROWS:
            return list(map(on_block, starts))
        from threadpoolctl import threadpool_limits  # not for a small scan, which must start fast

        reuse_freed_memory(30)
        with threadpool_limits(1), ThreadPoolExecutor(available_cores()) as pool:
            return list(pool.map(on_block, starts))


class Prepared(NamedTuple):
    """Rows that `line_up_for` has given the detector's columns and coding.

    They are not checked again: a few rows of counts can look as if they were only 0 and 1.
    """

    values: Sparse


def _as_matrix(rows: Rows, detector: Detector) -> Floats | Sparse:
    """Whatever a caller gave, in the detector's columns and coding."""
    if isinstance(rows, Prepared):
        return rows.values
    if hasattr(rows, "collect"):  # a lazy frame of Polars
        rows = rows.collect()
    if _has_names(rows):
        return _by_name(rows, detector)
    values = _by_position(rows, detector.features)
    trained = Ranges(detector.low, detector.high, detector.prevalence.max(axis=0))
    if not (trained.is_signed | trained.is_amount).any() or not values.shape[0]:
        return values
    cells = values if isinstance(values, np.ndarray) else values.data
    if cells.min(initial=0) < 0 or cells.max(initial=0) > 1:
        return values
    # Training had -1/+1 or counts, and these rows may say only yes or no. Treat them as a table.
    from apkjury.tables.load import table_from

    return _by_name(replace(table_from(values), features=detector.features), detector)


def _has_names(rows: Rows) -> bool:
    """A pandas frame that was made from a bare matrix has numbers in place of names."""
    return hasattr(rows, "features") or any(
        isinstance(n, str) for n in getattr(rows, "columns", ())
    )


def _by_position(rows: Rows, features: Sequence[Feature]) -> Floats | Sparse:
    """A matrix of finite numbers with one column for each feature."""
    is_sparse = hasattr(rows, "tocsr")
    try:
        values: Any = rows.tocsr() if is_sparse else np.asarray(rows)
        values = values if values.dtype.kind in "fiub" else values.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise UserError(
            f"Rows must be a table, a data frame or a matrix of numbers: {error}"
        ) from None
    require(
        values.ndim == 2 and values.shape[1] == len(features),
        f"Expected a matrix of rows by {counted(len(features), 'feature')}, but got the shape "
        f"{values.shape}. To match columns by name, pass a table or a data frame.",
    )
    cells = values.data if is_sparse else values
    # The extremes show any NaN or infinity, and need no copy of the matrix.
    if not np.isfinite([cells.min(initial=0), cells.max(initial=0)]).all():
        bad = ~np.isfinite(cells)
        columns = np.unique(values.indices[bad]) if is_sparse else np.flatnonzero(bad.any(axis=0))
        names = listed(features[column].spelling for column in columns.tolist())
        raise UserError(
            f"Cannot score missing or infinite values in {names}. "
            "Fill them in first: 0 means that an app does not have the feature."
        )
    return values


def _by_name(rows: Rows, detector: Detector) -> Sparse:
    """The detector's columns of a table or data frame, just as `predict` finds them."""
    from apkjury.tables.align import line_up_for
    from apkjury.tables.table import Table

    if not len(rows):
        return np.zeros((0, len(detector.features)), np.float32)
    table = rows if isinstance(rows, Table) else _frame_as_table(rows, detector.features)
    lined, _, notes = line_up_for(table, detector)
    for note in notes:
        log.warning(note)
    return lined.values


def _frame_as_table(frame: Any, wanted: Sequence[Feature]) -> "Table":
    """Only the columns that give wanted features, so that the others may hold anything."""
    from apkjury.features.matching import providers
    from apkjury.features.names import identify
    from apkjury.tables.load import table_from

    labels = list(frame.columns)
    features = identify([str(label) for label in labels])
    found = providers(wanted, features, complete=False)
    used = sorted({column for columns in found for column in columns or ()})
    require(used, "None of the data frame's columns is one of the detector's features.")
    columns = frame[list(dict.fromkeys(labels[column] for column in used))]
    values = _by_position(columns.to_numpy(), [features[column] for column in used])
    return table_from(values, columns=[str(labels[column]) for column in used])


FORMAT_VERSION = 2
MAX_METADATA_BYTES = 99_000_000  # safetensors allows 100 MB for its whole header
_OWN_ARRAYS = "low", "high", "prevalence"

DetectorLike: TypeAlias = Detector | PathLike | None


class _Description(msgspec.Struct):
    """The detector's own keys in the file. The model's config stands beside them."""

    features: tuple[Feature, ...]
    threshold: float
    card: Card
    model: str = "network"
    """The kind of model. Format 1 has only one."""


class _Envelope(msgspec.Struct):
    format_version: int
    sha256: str = ""
    detector: msgspec.Raw = msgspec.Raw()


def encode_detector(detector: Detector) -> bytes:
    """The bytes of a detector's file."""
    state = detector.model.state()
    arrays = {
        name: np.ascontiguousarray(getattr(detector, name), np.float32) for name in _OWN_ARRAYS
    }
    about = msgspec.structs.asdict(
        _Description(detector.features, detector.threshold, detector.card, detector.model.kind)
    )
    clashes = list(about.keys() & state.config.keys())
    for name, array in state.arrays.items():
        if not np.array_equal(arrays.setdefault(name, np.asarray(array, order="C")), array):
            clashes.append(name)
    unsound = [name for name, array in arrays.items() if not np.isfinite(array).all()]
    require(not unsound, f"Cannot save the detector: {', '.join(unsound)} must be finite.")
    require(not clashes, f"The model uses the detector's own names: {', '.join(clashes)}.")
    description = msgspec.json.encode({**about, **state.config})
    checksum = _checksum(description, arrays)
    envelope = _Envelope(state.format_version, checksum, msgspec.Raw(description))
    metadata = msgspec.json.encode(envelope).decode()
    require(
        len(msgspec.json.encode(metadata)) <= MAX_METADATA_BYTES,
        f"The names of the detector's {len(detector.features):,} features exceed a detector file's "
        f"limit of 99 MB. Train on fewer, with {option('select')} or {option('min_rows')}.",
    )
    return save(arrays, {METADATA_KEY: metadata})


@public()
def load_detector(source: DetectorLike = None, *, threshold: float | None = None) -> Detector:
    """Read a detector file.

    Args:
        source: The file's path, or a `Detector`. By default, the bundled detector.
        threshold: A score between 0 and 1 to flag above, in place of the detector's own.

    >>> load_detector(threshold=0.9).threshold
    0.9
    """
    require(
        source is None or isinstance(source, Detector | str | os.PathLike),
        f"A {type(source).__name__} is not a detector or a file name. "
        "For a training run, pass its `.detector`.",
    )
    detector = source if isinstance(source, Detector) else _read(Path(source or BUNDLED))
    if threshold is None:
        return detector
    require(0 < threshold < 1, f"{option('threshold')} must lie between 0 and 1, not {threshold}.")
    return replace(detector, threshold=threshold)


def detector_identity(source: DetectorLike) -> tuple[str, str | None]:
    """The name by which results call a detector, and the SHA-256 of its file."""
    if isinstance(source, Detector):
        return "in memory", None
    path = Path(source or BUNDLED)
    return shown_path(path) if source else "bundled", sha256_of(path)


def _read(path: Path) -> Detector:
    require(path.is_file(), f"There is no detector file at {path}.")
    try:
        with safe_open(path, "numpy") as file:
            metadata = (file.metadata() or {}).get(METADATA_KEY, "")
            require(metadata, f"{path} is a safetensors file, but not an apkjury detector.")
            envelope = msgspec.json.decode(metadata, type=_Envelope)
            require(
                envelope.format_version <= FORMAT_VERSION,
                f"{path} has detector format {envelope.format_version}, which is newer than this "
                f"apkjury reads ({FORMAT_VERSION}). Upgrade apkjury.",
            )
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if envelope.sha256 != _checksum(bytes(envelope.detector), arrays):
            raise ValueError("its checksum does not match")
        return _assemble(path, envelope, arrays)
    except (SafetensorError, msgspec.DecodeError, KeyError, TypeError, ValueError) as error:
        raise UserError(f"{path} is damaged, or is not a detector file: {error}.") from error


def _checksum(description: bytes, arrays: Arrays) -> str:
    digest = hashlib.sha256(description)
    for name in sorted(arrays):
        digest.update(arrays[name].tobytes())
    return digest.hexdigest()


def _assemble(path: Path, envelope: _Envelope, arrays: Arrays) -> Detector:
    about = msgspec.json.decode(envelope.detector, type=_Description)
    require(
        about.model in MODELS,
        f"{path} holds a model of the kind {about.model!r}, which this apkjury does not know. "
        "Upgrade apkjury or, for a model of your own, register its class first.",
    )
    count, (low, high, prevalence) = len(about.features), map(arrays.__getitem__, _OWN_ARRAYS)
    fits = (
        low.shape == high.shape == prevalence.shape[1:] == (count,)
        and low.dtype == high.dtype == prevalence.dtype == np.float32
        and len(prevalence) >= 1
        and all(np.isfinite(array).all() for array in arrays.values())
        and 0 <= about.threshold <= 1
    )
    if not fits:
        raise ValueError("its parts do not fit together")
    entries = msgspec.json.decode(envelope.detector, type=dict[str, msgspec.Raw])
    config = {
        key: msgspec.json.decode(value)
        for key, value in entries.items()
        if key not in _Description.__struct_fields__
    }
    model = MODELS[about.model].restore(ModelState(arrays, config, envelope.format_version), count)
    return Detector(about.features, model, about.threshold, low, high, prevalence, about.card)
