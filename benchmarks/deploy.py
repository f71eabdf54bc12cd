"""A federation on loopback: an empty round beside stock Flower's commands, and 20 sites.

python benchmarks/deploy.py [round] [sites]
"""

import json
import os
import re
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from itertools import pairwise
from pathlib import Path
from subprocess import DEVNULL, PIPE, STDOUT

import numpy as np
from cryptography.hazmat.primitives import serialization
from measure import APKJURY, print_table

from apkjury import table_from, write_table
from apkjury.deploy import init, invite, keys
from apkjury.tables.load import load_table

FEATURES, PARAMETERS = 215, 68_401  # the paper's network on Drebin
STOCK_ROUNDS, OUR_ROUNDS = 6, 40
QUIET = {"FLWR_TELEMETRY_ENABLED": "0", "FLWR_DISABLE_UPDATE_CHECK": "1"}

STOCK_PROJECT = """
[project]
name = "empty"
version = "1.0.0"
[tool.flwr.app]
publisher = "apkjury"
[tool.flwr.app.components]
serverapp = "empty:server"
clientapp = "empty:client"
"""
STOCK_APP = f"""
import time
import numpy as np
from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp
from flwr.serverapp.strategy import FedAvg

client = ClientApp()
server = ServerApp()

@client.train()
def train(message, context):
    rows = MetricRecord({{"num-examples": 1}})
    content = {{"arrays": message.content["arrays"], "metrics": rows}}
    return Message(RecordDict(content), reply_to=message)

@server.main()
def main(grid, context):
    strategy = FedAvg(fraction_evaluate=0, min_train_nodes=3, min_available_nodes=3)
    arrays = ArrayRecord([np.zeros({PARAMETERS}, np.float32)])
    stamp = lambda *_: print("round ended at", time.time(), flush=True)
    strategy.start(grid, arrays, {STOCK_ROUNDS}, evaluate_fn=stamp)
"""


class Processes(ExitStack):
    """Processes in a scratch folder, all ended on leaving the block."""

    def __init__(self) -> None:
        super().__init__()
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory()))
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        self._env = os.environ | QUIET | {"FLWR_HOME": str(self.folder), "PATH": path}

    def start(self, *command: object, out: int = DEVNULL, err: int = DEVNULL):
        words = list(map(str, command))
        child = subprocess.Popen(
            words, cwd=self.folder, env=self._env, stdout=out, stderr=err, text=True
        )
        self.callback(child.wait)
        self.callback(child.terminate)
        return child


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def gaps(stamps: list[float]) -> list[float]:
    """The first round, in which everything loads, ends at the first stamp."""
    return [later - earlier for earlier, later in pairwise(stamps)]


def stock_rounds() -> list[float]:
    """Flower's own commands and FedAvg, with TLS and node keys; sites send the model back."""
    with Processes() as processes:
        folder, address = processes.folder, f"127.0.0.1:{(port := free_port())}"
        authority, identity = keys.new_server_identity("127.0.0.1")
        connection = f'address = "{address}"\nroot-certificates = "{folder / "ca.crt"}"'
        (folder / "app").mkdir()
        for name, text in {
            "ca.crt": authority,
            "server.pem": identity,
            "config.toml": f'[superlink]\ndefault = "here"\n[superlink.here]\n{connection}',
            "app/pyproject.toml": STOCK_PROJECT,
            "app/empty.py": STOCK_APP,
        }.items():
            (folder / name).write_text(text)
        processes.start(
            *f"flower-superlink --host 127.0.0.1 --port {port} --ssl-ca-certfile ca.crt "
            "--ssl-certfile server.pem --ssl-keyfile server.pem --enable-supernode-auth "
            "--disable-runtime-dependency-installation".split()
        )
        for site in "abc":
            write_node_key(folder / site)
            register = "flwr", "supernode", "register", f"{site}.pub", "here"
            if not any(processes.start(*register).wait() == 0 for _ in range(10)):
                raise RuntimeError("Flower's SuperLink did not start.")
            processes.start(
                *f"flower-supernode --superlink {address} --root-certificates ca.crt --host "
                f"127.0.0.1 --port {free_port()} --auth-supernode-private-key {site}".split()
            )
        run = processes.start("flwr", "run", "app", "here", "--stream", out=PIPE, err=STDOUT)
        output = run.communicate()[0]
    stamps = [float(each) for each in re.findall(r"round ended at ([\d.]+)", output)]
    if len(stamps) != STOCK_ROUNDS + 1 or output.count("3 results and 0 failures") < STOCK_ROUNDS:
        raise RuntimeError(f"Flower's run failed:\n{output}")
    return gaps(stamps[1:])


def write_node_key(path: Path) -> None:
    key, form = keys.read_site_key(keys.new_site_key()[0]), serialization
    path.write_bytes(key.private_bytes(keys.PEM, form.PrivateFormat.OpenSSH, form.NoEncryption()))
    public = key.public_key().public_bytes(form.Encoding.OpenSSH, form.PublicFormat.OpenSSH)
    path.with_suffix(".pub").write_bytes(public)


def federate(table, sites: int, *options: object) -> tuple[list[float], dict, float, list[float]]:
    """Whole rounds as `serve` announces them, its result, the seconds in all, and peak MB."""
    with Processes() as processes:
        folder = processes.folder
        init(folder / "federation", address=f"127.0.0.1:{free_port()}")
        for site in range(sites):
            invite(folder / "federation", f"site{site}", folder / f"{site}.invite")
            write_table(table.take(np.arange(site, len(table), sites)), folder / f"{site}.parquet")
        start = time.perf_counter()
        serve = "serve", "federation", "--features", "0.parquet", "-o", "detector", "--json"
        coordinator = processes.start(*APKJURY, "federation", *serve, *options, out=PIPE, err=PIPE)
        joined = [
            processes.start(*APKJURY, "federation", "join", f"{site}.invite", f"{site}.parquet")
            for site in range(sites)
        ]
        stamps, peaks = [], []
        for line in coordinator.stderr:
            if line.startswith("Round"):
                stamps.append(time.perf_counter())
                peaks = peaks or [peak_mb(each.pid) for each in (coordinator, *joined)]
            elif line.startswith(("Saved", "Error")):
                break
        result = json.loads(coordinator.stdout.read())
        if any(each.wait() for each in joined) or any(r["absent"] for r in result["rounds"]):
            raise RuntimeError("A site failed.")
        return gaps(stamps), result, time.perf_counter() - start, peaks


def peak_mb(pid: int) -> float:
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1024


def empty_round() -> None:
    """Ours also trains one step on 32 rows, scores the test rows and writes a checkpoint."""
    rng = np.random.default_rng(0)
    table = table_from(rng.integers(0, 2, (120, FEATURES)), np.arange(120) % 2)
    ours, *_ = federate(table, 3, "--recipe", "paper", "--epochs", 1, "--rounds", OUR_ROUNDS)
    stock = stock_rounds()
    print_table(
        f"An empty round: three sites, {PARAMETERS:,} parameters",
        ["", "Median s", "Quickest s", "Slowest s", "Rounds", "Times apkjury's"],
        [
            [
                name,
                *(f"{pick(times):.3f}" for pick in (statistics.median, min, max)),
                len(times),
                f"{statistics.median(times) / statistics.median(ours):.0f}",
            ]
            for name, times in (("apkjury", ours), ("Flower's commands", stock))
        ],
    )


def many_sites() -> None:
    rounds, result, seconds, peaks = federate(load_table("drebin"), 20)
    print_table(
        "20 sites share Drebin, for 20 rounds with the default options",
        ["In all s", "Median round s", "Coordinator MB", "Site MB", "Accuracy"],
        [
            [
                f"{seconds:.1f}",
                f"{statistics.median(rounds):.2f}",
                f"{peaks[0]:.0f}",
                f"{max(peaks[1:]):.0f}",
                f"{result['metrics']['accuracy']:.4f}",
            ]
        ],
    )


if __name__ == "__main__":
    for name in sys.argv[1:] or ["round", "sites"]:
        {"round": empty_round, "sites": many_sites}[name]()
