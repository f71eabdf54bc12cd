"""The training kernel: many steps of gradient descent in one call, without the GIL.

The MLP, the DBN's fine-tuning and the SVM all train here. Layers are padded to whole vectors;
padding units output 0 and so never learn.
"""

import math
from typing import NamedTuple

import numpy as np

from apkjury.arrays import Floats, Ints
from apkjury.jit import compiled
from apkjury.models import matrices
from apkjury.models.matrices import AS_IS, ONE, TRANSPOSED, ZERO, Regrouped, Rows, matrix, padded
from apkjury.models.vectors import LANES, borrowed

ADAM_FIRST, ADAM_SECOND, ADAM_EPSILON = 0.9, 0.999, 1e-8
# Smaller errors and moments count as 0: as denormals they would slow some processors a hundredfold.
NEGLIGIBLE = np.float32(1e-15)
# With fewer sums at a time, each addition waits for the last, and skipping zeros gains nothing.
WIDE_LAYER = 6 * LANES


class Layout(NamedTuple):
    sizes: Ints
    widths: Ints
    """Padded sizes; the inputs are not padded."""
    starts: Ints
    """Where each layer's parameters begin."""
    offsets: Ints
    """The sum of the widths of the layers before, without the inputs."""
    sigmoid: bool


class Rule(NamedTuple):
    rate: float
    momentum: float
    adam: bool
    decay: float
    proximal: float
    hinge: bool
    weight_decay: float
    logit_penalty: float
    clip: float
    """The greatest norm of one example's gradient; 0 for no limit."""
    divisor: float
    """What a batch's summed gradient is divided by; 0 for its number of rows."""
    plain: bool
    """Whether a step is the gradient times the rate and no more, and so needs no `State`."""


class State(NamedTuple):
    gradient: Floats
    first_moment: Floats
    second_moment: Floats
    anchor: Floats


class Workspace(NamedTuple):
    outputs: Floats
    errors: Floats
    scratch: Floats
    regrouped: Regrouped


@compiled
def _layer(flat: Floats, layout: Layout, layer: int) -> Floats:
    return matrix(flat, layout.starts[layer], layout.widths[layer] + 1, layout.widths[layer + 1])


@compiled
def copy_layers(flat: Floats, packed: Floats, layout: Layout, into_packed: bool) -> None:
    """Copy between a `Network`'s parameters and their padded form."""
    start = 0
    for layer in range(len(layout.starts)):
        inputs, units = layout.sizes[layer], layout.sizes[layer + 1]
        narrow, wide = matrix(flat, start, inputs + 1, units), _layer(packed, layout, layer)
        start += narrow.size
        for row in range(inputs + 1):
            wide_row = row if row < inputs else len(wide) - 1
            if into_packed:
                for unit in range(units):
                    wide[wide_row, unit] = narrow[row, unit]
            else:
                for unit in range(units):
                    narrow[row, unit] = wide[wide_row, unit]


@compiled
def _units(flat: Floats, layout: Layout, layer: int, batch: Ints) -> Floats:
    """A value for each row of the batch and each unit that the layer feeds."""
    rows = padded(max(1, len(batch)))
    return matrix(flat, rows * layout.offsets[layer], rows, layout.widths[layer + 1])


@compiled
def _skips_zeros(layout: Layout, layer: int) -> bool:
    """About half of ReLU's outputs are 0, and so are the errors of those units."""
    narrower = min(layout.widths[layer], layout.widths[layer + 1])
    return not layout.sigmoid and narrower >= WIDE_LAYER


@compiled
def _forward(
    weights: Floats, layout: Layout, data: Rows, batch: Ints, workspace: Workspace
) -> Floats:
    last, outputs, scratch = len(layout.starts) - 1, workspace.outputs, workspace.scratch
    below = _units(outputs, layout, last, batch)
    for layer in range(last + 1):
        parameters, sums = _layer(weights, layout, layer), _units(outputs, layout, layer, batch)
        if layer == 0:
            matrices.fill_rows(sums[:1], parameters[-1])
            matrices.add_sparse_product(sums, data, data.shared, parameters)
            matrices.fill_rows(sums[1:], sums[0])
            matrices.add_sparse_product(sums, data, batch, parameters)
        elif _skips_zeros(layout, layer):
            biases = parameters[-1:]
            matrices.product_skipping_zeros(sums, biases, below, parameters[:-1], AS_IS, scratch)
        else:
            matrices.fill_rows(sums, parameters[-1])
            matrices.add_product(sums, below, parameters[: layout.sizes[layer]])
        if layer < last and layout.sigmoid:
            matrices.apply_sigmoid(sums, layout.sizes[layer + 1])
        elif layer < last:
            flat = sums.reshape(sums.size)
            for i in range(flat.size):
                # A choice here would compile to a masked store, which is slow on AMD.
                flat[i] *= ONE if flat[i] > ZERO else ZERO
        below = sums
    return below


@compiled
def forward(
    weights: Floats,
    layout: Layout,
    data: Rows,
    rows: Ints,
    size: int,
    workspace: Workspace,
    out: Floats,
) -> None:
    """Write the logits of some rows, `size` at a time."""
    for start in range(0, len(rows), size):
        batch = rows[start : start + size]
        logits = _forward(weights, layout, data, batch, workspace)
        for row in range(len(batch)):
            out[start + row] = logits[row, 0]


@compiled
def _loss_slope(logit: float, target: float, hinge: bool) -> float:
    """The derivative of the squared hinge, or of cross-entropy."""
    if hinge:
        sign = 2.0 * target - 1.0
        return 0.0 if sign * logit >= 1.0 else -2.0 * sign * (1.0 - sign * logit)
    slope = 1.0 / (1.0 + math.exp(-logit)) - target
    return 0.0 if abs(slope) < NEGLIGIBLE else slope


@compiled
def _backward(weights: Floats, layout: Layout, batch: Ints, workspace: Workspace) -> None:
    """From the output's errors, those of every other unit."""
    for layer in range(len(layout.starts) - 1, 0, -1):
        above = _units(workspace.errors, layout, layer, batch)
        below = _units(workspace.errors, layout, layer - 1, batch)
        parameters, scratch = _layer(weights, layout, layer), workspace.scratch
        if _skips_zeros(layout, layer):
            nothing = below[:0]
            matrices.product_skipping_zeros(below, nothing, above, parameters, TRANSPOSED, scratch)
        else:
            matrices.product_with_transposed(below, above, parameters, scratch)
        errors = below.reshape(below.size)
        outputs = _units(workspace.outputs, layout, layer - 1, batch).reshape(below.size)
        if layout.sigmoid:
            for i in range(errors.size):
                errors[i] *= outputs[i] * (ONE - outputs[i])
        else:
            for i in range(errors.size):
                errors[i] *= ONE if outputs[i] > ZERO else ZERO


@compiled
def _clip_examples(
    layout: Layout, data: Rows, batch: Ints, workspace: Workspace, limit: float
) -> None:
    """One example's gradient in a layer is inputs x errors, so its norm is their norms' product."""
    squares = workspace.scratch[: 2 * len(batch)].view(np.float64)
    squares.fill(0)
    for layer in range(len(layout.starts)):
        errors = _units(workspace.errors, layout, layer, batch)
        below = _units(workspace.outputs, layout, max(layer - 1, 0), batch)
        for row in range(len(batch)):
            entries = data.values[data.starts[batch[row]] : data.starts[batch[row] + 1]]
            inputs = below[row] if layer else entries
            squares[row] += (_square_norm(inputs) + 1) * _square_norm(errors[row])
    for layer in range(len(layout.starts)):
        errors = _units(workspace.errors, layout, layer, batch)
        outputs = _units(workspace.outputs, layout, layer, batch)
        for row in range(len(batch)):
            if not math.isfinite(squares[row]):
                # A crafted network can overflow on one row, which a NaN would then give away.
                errors[row].fill(0)
                outputs[row].fill(0)
                continue
            factor = np.float32(min(1.0, limit / math.sqrt(squares[row])))
            for unit in range(errors.shape[1]):
                errors[row, unit] *= factor


@compiled
def _square_norm(values: Floats) -> float:
    # Four sums, since each addition to a single one would wait for the last.
    a = b = c = d = 0.0
    for i in range(len(values) // 4):
        a, b = a + np.float64(values[4 * i]) ** 2, b + np.float64(values[4 * i + 1]) ** 2
        c, d = c + np.float64(values[4 * i + 2]) ** 2, d + np.float64(values[4 * i + 3]) ** 2
    for i in range(len(values) // 4 * 4, len(values)):
        a += np.float64(values[i]) ** 2
    return a + b + c + d


@compiled
def _add_gradient(
    out: Floats, layout: Layout, data: Rows, batch: Ints, workspace: Workspace
) -> None:
    for layer in range(len(layout.starts)):
        parameters = _layer(out, layout, layer)
        errors = _units(workspace.errors, layout, layer, batch)[: len(batch)]
        matrices.add_column_sums(parameters[-1], errors)
        if layer == 0:
            matrices.add_sparse_transposed_product(
                parameters, data, batch, errors, workspace.regrouped
            )
            if len(data.shared):
                total = matrix(workspace.scratch, 0, 1, errors.shape[1])
                total.fill(0)
                matrices.add_column_sums(total[0], errors)
                matrices.add_sparse_transposed_product(
                    parameters, data, data.shared, total, workspace.regrouped
                )
        else:
            inputs = _units(workspace.outputs, layout, layer - 1, batch)
            weights = parameters[:-1]
            if _skips_zeros(layout, layer) and len(batch) <= matrices.PANEL_ROWS:
                turned = matrix(workspace.scratch, 0, len(weights), len(inputs))
                matrices.transpose(turned, inputs)
                rest = workspace.scratch[turned.size :]
                matrices.product_skipping_zeros(weights, weights, turned, errors, AS_IS, rest)
            else:
                matrices.add_product(weights, inputs.T, errors)


@compiled
def _apply_gradient(weights: Floats, state: State, rule: Rule, step: int) -> None:
    gradient, first, second, anchor = state
    if rule.decay or rule.proximal:
        decay, pull = np.float32(rule.decay), np.float32(rule.proximal)
        for i in range(weights.size):
            gradient[i] += decay * weights[i] + pull * (weights[i] - anchor[i])
    if rule.adam:
        correction = math.sqrt(1 - ADAM_SECOND**step)
        rate = np.float32(rule.rate * correction / (1 - ADAM_FIRST**step))
        epsilon = np.float32(ADAM_EPSILON * correction)
        keep = np.float32(max(0.0, 1 - rule.rate * rule.weight_decay))
        for i in range(weights.size):
            mean = first[i] + np.float32(1 - ADAM_FIRST) * (gradient[i] - first[i])
            square = second[i] + np.float32(1 - ADAM_SECOND) * (gradient[i] ** 2 - second[i])
            first[i] = ZERO if abs(mean) < NEGLIGIBLE else mean
            second[i] = ZERO if square < NEGLIGIBLE * NEGLIGIBLE else square
            weight = keep * weights[i] - rate * mean / (np.sqrt(square) + epsilon)
            weights[i] = ZERO if abs(weight) < NEGLIGIBLE else weight
            gradient[i] = 0
    else:
        rate, momentum = np.float32(rule.rate), np.float32(rule.momentum)
        for i in range(weights.size):
            velocity = momentum * first[i] + gradient[i]
            first[i] = ZERO if abs(velocity) < NEGLIGIBLE else velocity
            weights[i] -= rate * velocity
            gradient[i] = 0


@compiled
def descend(
    weights: Floats,
    layout: Layout,
    data: Rows,
    targets: Floats,
    importance: Floats,
    order: Ints,
    bounds: Ints,
    rule: Rule,
    state: State,
    steps_before: int,
    workspace: Workspace,
) -> None:
    """Take a step on each batch `order[bounds[i]:bounds[i + 1]]`."""
    weights, layout, data, workspace = borrowed((weights, layout, data, workspace))
    for step in range(len(bounds) - 1):
        batch = order[bounds[step] : bounds[step + 1]]
        # A plain step is added to the weights inside the product that forms it.
        scale = (-rule.rate if rule.plain else 1.0) / (rule.divisor or len(batch))
        logits = _forward(weights, layout, data, batch, workspace)
        errors = _units(workspace.errors, layout, len(layout.starts) - 1, batch)
        errors.fill(0)
        for row in range(len(batch)):
            slope = _loss_slope(logits[row, 0], targets[batch[row]], rule.hinge)
            slope += rule.logit_penalty * logits[row, 0]
            errors[row, 0] = scale * importance[batch[row]] * slope
        _backward(weights, layout, batch, workspace)
        if rule.clip:
            _clip_examples(layout, data, batch, workspace, rule.clip * abs(scale))
        _add_gradient(weights if rule.plain else state.gradient, layout, data, batch, workspace)
        if not rule.plain:
            _apply_gradient(weights, state, rule, steps_before + step + 1)
