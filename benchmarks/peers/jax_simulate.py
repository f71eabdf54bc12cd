"""What default `simulate` trains, with plain FedAvg, in Polars and tuned JAX.

python jax_simulate.py TABLE CACHE [ROUNDS]    TABLE is a CSV file of 0/1 columns and a `label`

The network, optimizer, clients, rounds and epochs are the same. Like apkjury, it keeps its compiled
code in CACHE for the next run. It prints the figures of a random fifth as JSON.
"""

import json
import math
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise, repeat

import jax
import jax.numpy as jnp
import numpy as np
import polars as pl
from jax_fedavg import Layers, logits

HIDDEN, BATCH, CLIENTS = (128, 32), 64, 10
RATE, WEIGHT_DECAY, LOGIT_PENALTY = 0.002, 0.4, 0.003


def loss(layers: Layers, x: jax.Array, y: jax.Array, real: jax.Array) -> jax.Array:
    z = logits(layers, x)
    each = jax.nn.softplus(z) - y * z + LOGIT_PENALTY / 2 * z * z
    return jnp.sum(each * real) / jnp.maximum(real.sum(), 1)


@jax.jit
def train_client(layers: Layers, x: jax.Array, y: jax.Array, batches: jax.Array, rate: float):
    """AdamW, which starts afresh in each round."""

    def step(state, batch):
        (layers, first, second), (count, rows) = state, batch
        gradient = jax.grad(loss)(layers, x[rows], y[rows], rows >= 0)
        first = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, first, gradient)
        second = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g * g, second, gradient)
        correction = jnp.sqrt(1 - 0.999**count)
        size = rate * correction / (1 - 0.9**count)

        def moved(p, m, v):
            return (1 - rate * WEIGHT_DECAY) * p - size * m / (jnp.sqrt(v) + 1e-8 * correction)

        return (jax.tree.map(moved, layers, first, second), first, second), None

    zeros = jax.tree.map(jnp.zeros_like, layers)
    counts = jnp.arange(1.0, len(batches) + 1)
    return jax.lax.scan(step, (layers, zeros, zeros), (counts, batches))[0][0]


def figures(scores: np.ndarray, malware: np.ndarray) -> dict[str, float]:
    benign = np.sort(scores[~malware])
    below = sum(np.searchsorted(benign, scores[malware], side) for side in ("left", "right")) / 2
    return {"accuracy": ((scores > 0) == malware).mean(), "auc": below.mean() / len(benign)}


def main(table: str, cache: str, rounds: int = 20) -> None:
    jax.config.update("jax_compilation_cache_dir", cache)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    frame, rng = pl.read_csv(table), np.random.default_rng(0)
    x, y = frame.drop("label").to_numpy(order="c").astype(np.float32), frame["label"].to_numpy()
    test, training = np.split(rng.permutation(len(y)), [len(y) // 5])
    x *= min(1, math.sqrt(64 * len(x) / x.sum()))
    data = jax.device_put((x, y.astype(np.float32)))

    shards = np.array_split(training, CLIENTS)
    steps = math.ceil(len(shards[0]) / BATCH)
    epochs = min(max(3, math.ceil(48 / steps)), math.ceil(400 / steps), 24)
    layers = [
        (
            rng.uniform(-1, 1, shape).astype(np.float32) * math.sqrt(6 / sum(shape)),
            np.zeros(shape[1], np.float32),
        )
        for shape in pairwise((x.shape[1], *HIDDEN, 1))
    ]

    def local_model(client: int, number: int, layers: Layers) -> Layers:
        shard, shuffle = shards[client], np.random.default_rng([number, client])
        rows = np.full((epochs, steps * BATCH), -1, np.int32)  # -1 pads the last batch
        rows[:, : len(shard)] = [shuffle.permutation(shard) for _ in range(epochs)]
        rate = RATE * min(1.0, 2 * (rounds - number) / rounds)
        return jax.device_get(train_client(layers, *data, rows.reshape(-1, BATCH), rate))

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for number in range(rounds):
            models = pool.map(local_model, range(CLIENTS), repeat(number), repeat(layers))
            layers = jax.tree.map(lambda *p: np.mean(p, axis=0), *models)
    print(json.dumps(figures(np.asarray(jax.jit(logits)(layers, x[test])), y[test] == 1)))


if __name__ == "__main__":
    main(*sys.argv[1:3], *map(int, sys.argv[3:]))
