"""The kernel against textbook back-propagation in float64."""

import os
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse import csr_array
from scipy.special import expit

from apkjury.models import rbm
from apkjury.models.network import Network, OptimizerSettings, Scaling, split_layers
from apkjury.models.trainer import Trainer, logits

RULES = [
    {},
    {"momentum": 0.9},
    {"optimizer": "adam"},
    {"decay": 0.05, "proximal": 0.3},
    {"hinge": True},
    {"optimizer": "adam", "weight_decay": 3.0, "logit_penalty": 0.2},
]


def example(sizes, rows, seed, activation="relu"):
    rng = np.random.default_rng(seed)
    x = rng.random((rows, sizes[0])) * (rng.random((rows, sizes[0])) < 0.4)
    network = Network.initial([*sizes, 1], rng, activation)
    jitter = rng.normal(0, 0.05, network.parameters.size)
    return network.with_parameters(network.parameters + jitter), x, rng.integers(0, 2, rows)


def row_gradient(network, parameters, x, y, hinge, logit_penalty=0.0):
    layers, inputs, relu = split_layers(parameters, network.sizes), [], network.activation == "relu"
    for layer in layers:
        inputs.append(np.append(x, 1))
        z = inputs[-1] @ layer
        x = np.maximum(z, 0) if relu else expit(z)
    sign = 2 * y - 1
    error = -2 * sign * np.maximum(0, 1 - sign * z) if hinge else expit(z) - y
    error, parts = error + logit_penalty * z, []
    for layer, seen in zip(layers[::-1], inputs[::-1], strict=True):
        parts.insert(0, np.outer(seen, error).ravel())
        error = (layer @ error * (seen > 0 if relu else seen * (1 - seen)))[:-1]
    return np.concatenate(parts)


def reference(network, x, y, batches, rule, importance):
    start = network.parameters.astype(float)
    weights, first, second = start.copy(), 0, 0
    for step, rows in enumerate(batches, 1):
        each = [
            importance[i]
            * row_gradient(network, weights, x[i], y[i], rule.hinge, rule.logit_penalty)
            for i in rows
        ]
        gradient = np.mean(each, axis=0) + rule.decay * weights + rule.proximal * (weights - start)
        if rule.optimizer == "adam":
            first, second = 0.9 * first + 0.1 * gradient, 0.999 * second + 0.001 * gradient**2
            move = first / (1 - 0.9**step) / (np.sqrt(second / (1 - 0.999**step)) + 1e-8)
        else:
            move = first = rule.momentum * first + gradient
        weights = weights - rule.rate * (move + rule.weight_decay * weights)
    return weights


def check_epochs(sizes, rows, batch, rule, activation, seed):
    network, x, y = example(sizes, rows, seed, activation)
    rule, importance = OptimizerSettings(0.01, batch, **rule), np.linspace(0.5, 1.5, rows)
    trainer = Trainer(network, csr_array(x), y, rule, importance=importance)
    trainer.run_epochs(2, np.random.default_rng(seed))
    orders = np.random.default_rng(seed).permuted(np.tile(np.arange(rows), (2, 1)), axis=1)
    batches = [order[at : at + batch] for order in orders for at in range(0, rows, batch)]
    expected = reference(network, x, y, batches, rule, importance)
    # Adam magnifies the rounding of a gradient near 0.
    tolerance = 2e-4 if rule.optimizer == "adam" else 2e-6
    np.testing.assert_allclose(trainer.network.parameters, expected, rtol=0, atol=tolerance)
    assert np.abs(expected - network.parameters).max() > 1e-5 or rule.hinge


@given(
    sizes=st.lists(st.integers(1, 40), min_size=1, max_size=4),
    rows=st.integers(1, 40),
    batch=st.integers(1, 50),
    rule=st.sampled_from(RULES),
    activation=st.sampled_from(["relu", "sigmoid"]),
    seed=st.integers(0, 99),
)
def test_any_shape_follows_the_reference(sizes, rows, batch, rule, activation, seed):
    check_epochs(sizes, rows, batch, rule, activation, seed)


@pytest.mark.parametrize("rule", RULES)
def test_the_papers_shape_with_a_short_last_batch(rule):
    check_epochs([215, 200, 100, 50], 41, 32, rule, "relu", 0)


@given(
    hidden=st.lists(st.integers(41, 230), min_size=2, max_size=3),
    batch=st.sampled_from([1, 9, 32, 64, 65, 140]),
    rule=st.sampled_from(RULES[:2]),
    seed=st.integers(0, 99),
)
@settings(max_examples=15)
def test_wide_layers_which_skip_zeros_follow_the_reference(hidden, batch, rule, seed):
    check_epochs([12, *hidden], batch + 3, batch, rule, "relu", seed)


def test_the_reference_is_the_slope_of_cross_entropy():
    network, x, y = example([5, 4, 3], 1, 1, "sigmoid")
    start = network.parameters.astype(float)

    def loss(parameters):
        z = Network(network.sizes, parameters, "sigmoid").precise_logits(x).item()
        return np.logaddexp(0, z) - y[0] * z

    slopes = [(loss(start + h) - loss(start - h)) / 2e-6 for h in 1e-6 * np.eye(len(start))]
    np.testing.assert_allclose(row_gradient(network, start, x[0], y[0], False), slopes, atol=1e-8)


def test_vectors_of_another_width_on_a_plain_processor(tmp_path):
    """LLVM splits AVX-512's 16 lanes to fit any processor, so the code for them runs here."""
    script = (
        "from apkjury.models import vectors as v; from llvmlite import ir; v.LANES = 16;"
        "v._VECTOR = ir.VectorType(ir.FloatType(), 16);"
        "v._LANE_NUMBERS = ir.VectorType(ir.IntType(32), 16);"
        f"import runpy; check = runpy.run_path({__file__!r})['check_epochs'];"
        "check([215, 230, 100, 50], 41, 32, {}, 'relu', 0); check([7, 3], 9, 4, {}, 'sigmoid', 0)"
    )
    plain = {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": str(tmp_path)}
    subprocess.run([sys.executable, "-c", script], env=os.environ | plain, check=True)


@pytest.mark.parametrize("sizes", [[30, 12, 5], [30, 110, 100]])
@pytest.mark.parametrize("rows", [[], [3], list(range(19)), list(range(70))])
def test_a_private_step_clips_each_row_and_adds_the_noise(rows, sizes):
    network, x, y = example(sizes, 70, 2)
    start, limit = network.parameters.astype(float), 0.8
    noise = np.random.default_rng(0).standard_normal(start.size, np.float32)
    trainer = Trainer(network, csr_array(x), y, OptimizerSettings(0.5, batch=8), clip=limit)
    trainer.step(np.array(rows, int), noise)
    each = [row_gradient(network, start, x[i], y[i], False) for i in rows]
    total = sum(g * min(1, limit / np.linalg.norm(g)) for g in each) + noise
    np.testing.assert_allclose(trainer.network.parameters, start - 0.5 * total / 8, atol=1e-6)


@pytest.mark.parametrize("activation", ["relu", "sigmoid"])
def test_both_forward_passes_agree(activation):
    network, x, _ = example([50, 33, 9], 200, 3, activation)
    np.testing.assert_allclose(logits(network, csr_array(x)), network.logits(x), atol=1e-5)


def test_pre_training_is_contrastive_divergence():
    network, x, _ = example([21, 13], 25, 4, "sigmoid")
    trained = rbm.pretrain(network, csr_array(x), 1, 10, np.random.default_rng(0))

    rng = np.random.default_rng(0)
    order, draws = rng.permutation(25), rng.random((25, 16), np.float32)[:, :13]
    weights, hidden = network.layers[0][:-1].astype(float), network.layers[0][-1].astype(float)
    visible = np.log(x.mean(axis=0) / (1 - x.mean(axis=0)))
    for at in range(0, 25, 10):
        data = x[order[at : at + 10]]
        seen = expit(data @ weights + hidden)
        rebuilt = expit((draws[at : at + 10] < seen) @ weights.T + visible)
        dreamt = expit(rebuilt @ weights + hidden)
        weights += 0.05 * (data.T @ seen - rebuilt.T @ dreamt) / len(data)
        hidden += 0.05 * (seen - dreamt).mean(axis=0)
        visible += 0.05 * (data - rebuilt).mean(axis=0)
    np.testing.assert_allclose(trained.layers[0], np.vstack([weights, hidden]), atol=1e-6)
    np.testing.assert_array_equal(trained.layers[1], network.layers[1])


@given(st.integers(0, 999))
def test_scaling_is_scikit_learns_for_dense_and_sparse_rows(seed):
    from sklearn.preprocessing import MinMaxScaler

    rng = np.random.default_rng(seed)
    x = rng.integers(-3, 9, (30, 6)) * (rng.random((30, 6)) < 0.7) + [0, 0, 0, 0, 20, -20]
    x, training = x.astype(np.float32), x[:12].astype(np.float32)
    scaling = Scaling(training.min(axis=0), training.max(axis=0))
    expected = MinMaxScaler(clip=True).fit(training).transform(x)
    np.testing.assert_allclose(scaling.apply(x), expected, atol=1e-6)
    np.testing.assert_allclose(scaling.apply(csr_array(x)).toarray(), expected, atol=1e-6)


def test_a_feature_that_never_fired_in_training_is_ignored():
    scaling = Scaling(np.zeros(2, np.float32), np.array([1, 0], np.float32))
    assert scaling.apply(csr_array(np.ones((1, 2), np.float32))).toarray().tolist() == [[1, 0]]


@pytest.mark.parametrize("rule", RULES)
def test_a_long_run_on_rows_rewritten_as_differences_takes_the_same_steps(rule):
    network, x, y = example([30, 20], 2100, 5)
    x[:, :9] = np.random.default_rng(0).random((2100, 9)) < 0.9
    rule, rng = OptimizerSettings(0.01, 1000, **rule), np.random.default_rng
    at_once, stepwise = (Trainer(network, csr_array(x), y, rule) for _ in range(2))
    at_once.run_epochs(8, rng(0))
    shuffles = rng(0)
    for epochs in (7, 1):
        stepwise.run_epochs(epochs, shuffles)
    assert len(at_once._data.columns) < 0.7 * len(stepwise._data.columns)
    np.testing.assert_allclose(at_once.logits(), stepwise.logits(), atol=1e-3)
    np.testing.assert_allclose(at_once.network.logits(x), stepwise.logits(), atol=1e-3)


@pytest.mark.parametrize("width", [16, 96])
def test_a_row_that_overflows_the_network_adds_nothing_to_a_private_step(width):
    network = Network.initial((1, *[width] * 7, 1), np.random.default_rng(0))
    for layer in network.layers:
        layer[:-1] = 9e5
    trainer = Trainer(network, csr_array([[1.0]]), np.zeros(1), OptimizerSettings(0.1), clip=1)
    trainer.step(np.arange(1))
    np.testing.assert_array_equal(trainer.network.parameters, network.parameters)
