"""The Python side of the kernel: padded parameters, buffers and batches."""

from collections.abc import Iterable

import numpy as np
from scipy import sparse

from apkjury.arrays import Floats, Ints, Sparse
from apkjury.disk.matrix import BLOCK_CELLS, DiskMatrix
from apkjury.models import kernel
from apkjury.models.matrices import PANEL_SIZE, Regrouped, Rows, aligned_zeros
from apkjury.models.network import Network, OptimizerSettings, Scaling, parameter_count
from apkjury.models.vectors import LANES
from apkjury.progress import Callback

# Enough rows for a call to outweigh its overhead, and few enough for Ctrl-C to be felt at once.
ROWS_PER_CALL = 16384
SCORING_BATCH = 64
# From this many epochs, it pays to rewrite the rows in fewer entries first.
LONG_RUN = 8


def round_up(size: int) -> int:
    return -(-size // LANES) * LANES


class _Packed:
    """A network and its inputs in the kernel's layout."""

    def __init__(self, network: Network, values: Sparse) -> None:
        if values.shape[1] != network.sizes[0]:
            raise ValueError(f"{values.shape[1]} columns given to {network.sizes[0]} inputs")
        self._network, self._data = network, Rows.of(values)
        # Indexing this checks row numbers, which the kernel does not.
        self._every_row = np.arange(values.shape[0], dtype=np.int64)
        self._count = parameter_count(network.sizes)
        self._widths = [network.sizes[0], *map(round_up, network.sizes[1:])]
        widths = np.array(self._widths, np.int64)
        counts = (widths[:-1] + 1) * widths[1:]
        self._layout = kernel.Layout(
            sizes=np.array(network.sizes, np.int64),
            widths=widths,
            starts=np.cumsum(counts) - counts,
            offsets=np.cumsum(widths[1:]) - widths[1:],
            sigmoid=network.activation == "sigmoid",
        )
        self._weights = aligned_zeros(int(counts.sum()))
        self._buffers: tuple[int, kernel.Workspace] | None = None
        self.load(network.parameters)

    def load(self, parameters: Floats) -> None:
        self._pack(parameters, self._weights)

    def _pack(self, flat: Floats, packed: Floats) -> None:
        if flat.shape != (self._count,):
            raise ValueError(f"expected {self._count} parameters, got {flat.shape}")
        kernel.copy_layers(np.require(flat, np.float32, ["C", "W"]), packed, self._layout, True)

    def _workspace(self, batch: int) -> kernel.Workspace:
        """Buffers for batches of up to this size, kept from call to call."""
        if self._buffers is None or self._buffers[0] < batch:
            rows = round_up(max(1, batch))
            size = rows * sum(self._widths[1:])
            outputs, errors, scratch = map(aligned_zeros, (size, size, 2 * size + PANEL_SIZE))
            regrouped = Regrouped.for_batches(self._data, self._widths[0], rows)
            self._buffers = rows, kernel.Workspace(outputs, errors, scratch, regrouped)
        return self._buffers[1]

    def logits(self, rows: Ints | None = None) -> Floats:
        """The output for some rows, or for all."""
        rows = self._every_row if rows is None else self._every_row[rows]
        out, workspace = np.empty(len(rows), np.float32), self._workspace(SCORING_BATCH)
        kernel.forward(self._weights, self._layout, self._data, rows, SCORING_BATCH, workspace, out)
        return out


def logits(network: Network, values: Sparse, rows: Ints | None = None) -> Floats:
    """A network's output for scaled rows, through the kernel."""
    return _Packed(network, values).logits(rows)


def logits_after(network: Network, updates: Iterable[Floats], values: Sparse) -> Floats:
    """Updates x rows: the network's outputs after each update on its own."""
    packed, outputs = _Packed(network, values), []
    for update in updates:
        packed.load(network.parameters + update)
        outputs.append(packed.logits())
    return np.array(outputs)


class Trainer(_Packed):
    """Trains a copy of a network on scaled rows.

    `targets` lie in [0, 1], and `importance` multiplies each row's loss. With `clip`, no row's
    gradient exceeds that norm and sums are divided by the nominal batch size, as DP-SGD requires.
    """

    def __init__(
        self,
        network: Network,
        values: Sparse,
        targets: Floats | Ints,
        settings: OptimizerSettings,
        *,
        importance: Floats | None = None,
        clip: float = 0.0,
    ) -> None:
        super().__init__(network, values)
        self._values, self._batch, self._steps = values, settings.batch, 0
        self._targets, self._importance = np.ones((2, values.shape[0]), np.float32)
        self._targets[:] = targets
        self._importance[:] = 1 if importance is None else importance
        adam, penalised = settings.optimizer == "adam", bool(settings.decay or settings.proximal)
        self._rule = kernel.Rule(
            rate=float(settings.rate),
            momentum=float(settings.momentum),
            adam=adam,
            decay=float(settings.decay),
            proximal=float(settings.proximal),
            hinge=bool(settings.hinge),
            weight_decay=float(settings.weight_decay),
            logit_penalty=float(settings.logit_penalty),
            clip=float(clip),
            divisor=float(settings.batch if clip else 0),
            plain=not (adam or settings.momentum or penalised or clip),
        )
        size, stateful = self._weights.size, not self._rule.plain
        self._state = kernel.State(
            gradient=aligned_zeros(size * stateful),
            first_moment=aligned_zeros(size * stateful),
            second_moment=aligned_zeros(size * adam),
            anchor=self._weights[: size * penalised].copy(),
        )

    @property
    def network(self) -> Network:
        """The network as it stands."""
        parameters = np.empty(self._count, np.float32)
        kernel.copy_layers(parameters, self._weights, self._layout, False)
        return self._network.with_parameters(parameters)

    def set_rate(self, rate: float) -> None:
        self._rule = self._rule._replace(rate=float(rate))

    def run_epochs(
        self,
        epochs: int,
        rng: np.random.Generator,
        rows: Ints | None = None,
        advance: Callback = lambda rows_done: None,
    ) -> None:
        """Pass over some rows, or all, in a new order each time; a last batch may be short."""
        rows = self._every_row if rows is None else self._every_row[rows]
        if not len(rows):
            return
        if epochs >= LONG_RUN and epochs * len(rows) >= ROWS_PER_CALL and not self._rule.clip:
            self._data, self._buffers = Rows.relative(self._values), None
        epochs_per_order = max(1, ROWS_PER_CALL // len(rows))
        steps_per_call = max(1, ROWS_PER_CALL // self._batch)
        workspace = self._workspace(min(self._batch, len(rows)))
        for done in range(0, epochs, epochs_per_order):
            count = min(epochs_per_order, epochs - done)
            order = rng.permuted(np.tile(rows, (count, 1)), axis=1).ravel()
            starts = np.arange(count)[:, None] * len(rows) + np.arange(0, len(rows), self._batch)
            bounds = np.append(starts, len(order))
            for first in range(0, starts.size, steps_per_call):
                some = bounds[first : first + steps_per_call + 1]
                self._descend(order, some, workspace)
                advance(done * len(rows) + int(some[-1]))

    def step(self, rows: Ints, noise: Floats | None = None) -> None:
        """One step on these rows. `noise`, with `clip` only, is added to their summed gradient."""
        if noise is not None:
            self._pack(noise / np.float32(self._batch), self._state.gradient)
        self._descend(self._every_row[rows], np.array([0, len(rows)]), self._workspace(len(rows)))

    def _descend(self, order: Ints, bounds: Ints, workspace: kernel.Workspace) -> None:
        examples = self._data, self._targets, self._importance, order, bounds
        optimizer = self._rule, self._state, self._steps
        kernel.descend(self._weights, self._layout, *examples, *optimizer, workspace)
        self._steps += len(bounds) - 1


class StreamingTrainer(Trainer):
    """Takes the same steps on rows that are on disk. It reads and scales some batches at a time."""

    def __init__(
        self,
        network: Network,
        values: DiskMatrix,
        targets: Floats,
        settings: OptimizerSettings,
        scaling: Scaling,
    ) -> None:
        super().__init__(
            network, sparse.csr_array(values.shape, dtype=np.float32), targets, settings
        )
        self._stored, self._scaling, self._all_targets = values, scaling, self._targets
        self._scaled_ones = scaling.apply(np.ones(values.width, np.float32))
        self._batches = max(1, BLOCK_CELLS * values.shape[0] // max(1, values.nnz * self._batch))

    def _descend(self, order: Ints, bounds: Ints, workspace: kernel.Workspace) -> None:
        for first in range(0, len(bounds) - 1, self._batches):
            some = bounds[first : first + self._batches + 1]
            rows = order[some[0] : some[-1]]
            block = self._stored[rows].tocsr()
            if self._stored.is_binary:  # many times quicker
                block.data = self._scaled_ones.take(block.indices)
            else:
                block = self._scaling.apply(block)
            self._data, self._targets, self._buffers = Rows.of(block), self._all_targets[rows], None
            workspace = self._workspace(min(self._batch, len(rows)))
            super()._descend(np.arange(len(rows)), some - some[0], workspace)
