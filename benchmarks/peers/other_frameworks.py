"""The paper's recipe in PyTorch, Keras and Opacus. Prints the seconds taken, as JSON.

python other_frameworks.py torch|keras ROWS.npz          one round of FedAvg with 10 clients
python other_frameworks.py hooks|ghost ROWS.npz BATCH HIDDEN...   one epoch of DP-SGD
"""

import json
import os
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import pairwise

import numpy as np

HIDDEN, RATE, BATCH, EPOCHS, CLIENTS = (200, 100, 50), 0.01, 32, 32, 10
PEER, TABLE, *REST = sys.argv[1:]
X, Y = (np.load(TABLE)[name].astype(np.float32) for name in "xy")
SHARDS = np.array_split(np.random.default_rng(0).permutation(len(Y)), CLIENTS)


def torch_network(hidden):
    import torch

    torch.set_num_threads(1)  # quicker than two at this size
    sizes = pairwise((X.shape[1], *hidden, 1))
    layers = [part for shape in sizes for part in (torch.nn.Linear(*shape), torch.nn.ReLU())]
    return torch, torch.nn.Sequential(*layers[:-1])


def torch_client(rows, epochs=EPOCHS):
    torch, network = torch_network(HIDDEN)
    x, y = torch.from_numpy(X[rows]), torch.from_numpy(Y[rows, None])
    optimizer = torch.optim.SGD(network.parameters(), RATE)
    for _ in range(epochs):
        for batch in torch.randperm(len(rows)).split(BATCH):
            optimizer.zero_grad()
            torch.nn.BCEWithLogitsLoss()(network(x[batch]), y[batch]).backward()
            optimizer.step()
    return torch.nn.utils.parameters_to_vector(network.parameters()).detach().numpy()


def torch_round():
    torch_client(SHARDS[0], 1)
    with ProcessPoolExecutor(os.cpu_count()) as pool:
        start = time.perf_counter()
        np.mean(list(pool.map(torch_client, SHARDS)), axis=0)
        return time.perf_counter() - start


def keras_round():
    import keras

    hidden = [keras.layers.Dense(units, "relu") for units in HIDDEN]
    model = keras.Sequential([keras.Input(X.shape[1:]), *hidden, keras.layers.Dense(1, "sigmoid")])
    model.compile(keras.optimizers.SGD(RATE), "binary_crossentropy")
    model.fit(X[SHARDS[0]], Y[SHARDS[0]], BATCH, verbose=0)
    weights, start = model.get_weights(), time.perf_counter()
    for rows in SHARDS:
        model.set_weights(weights)
        model.fit(X[rows], Y[rows], BATCH, EPOCHS, verbose=0)
    return time.perf_counter() - start


def opacus_epoch():
    from opacus import PrivacyEngine

    batch, *hidden = map(int, REST)
    torch, network = torch_network(hidden)
    rows = torch.utils.data.TensorDataset(torch.from_numpy(X), torch.from_numpy(Y[:, None]))
    loss = torch.nn.BCEWithLogitsLoss()
    network, optimizer, *private_loss, loader = PrivacyEngine().make_private(
        module=network,
        optimizer=torch.optim.SGD(network.parameters(), RATE),
        criterion=loss,
        data_loader=torch.utils.data.DataLoader(rows, batch),
        noise_multiplier=1.0,
        max_grad_norm=1.0,
        grad_sample_mode=PEER,
    )
    for _ in range(2):  # the first warms up
        start = time.perf_counter()
        for x, y in loader:
            optimizer.zero_grad()
            (private_loss or [loss])[0](network(x), y).backward()
            optimizer.step()
    return time.perf_counter() - start


if __name__ == "__main__":
    print(json.dumps({"torch": torch_round, "keras": keras_round}.get(PEER, opacus_epoch)()))
