"""Federations on loopback: an empty round beside Flower's commands, 20 sites, and growth."""

import json
import os
import re
import shutil
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from subprocess import DEVNULL, PIPE, STDOUT

from measure import APKJURY, HERE, WORK, print_table, run_parts, run_process
from shapes import SHAPES

# Nothing heavier is imported: a child's peak memory is at least that of this process.
from apkjury.deploy import certificates, init, invite

FEATURES, PARAMETERS = 215, 68_401  # the paper's network on Drebin
STOCK_ROUNDS, OUR_ROUNDS = 6, 40
QUIET = {"FLWR_TELEMETRY_ENABLED": "0", "FLWR_DISABLE_UPDATE_CHECK": "1"}

STOCK_PROJECT = f"""
[project]
name = "empty"
version = "1.0.0"
[tool.flwr.app]
publisher = "apkjury"
components = {{ serverapp = "flower_empty:server", clientapp = "flower_empty:client" }}
config = {{ rounds = {STOCK_ROUNDS}, parameters = {PARAMETERS} }}
"""
OPENSSL = """
new="-x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc"
openssl req $new -keyout ca.key -out ca.pem -subj /CN=authority &&
openssl req $new -keyout own.key -out own.pem -subj /CN=coordinator -CA ca.pem -CAkey ca.key \
    -addext subjectAltName=IP:127.0.0.1
"""
NODE_KEY = "ssh-keygen", "-q", "-t", "ecdsa", "-N", "", "-f"
PYTHON = "import logging; logging.basicConfig(format='%(message)s')\n"
PYTHON += "logging.getLogger('apkjury').setLevel('INFO')\nfrom apkjury import deploy\n"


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

    def timed(self, *commands: Sequence[object]) -> str:
        """The seconds of some commands, one after the other."""
        start = time.perf_counter()
        for command in commands:
            if self.start(*command).wait():
                raise RuntimeError(f"{command} failed.")
        return f"{time.perf_counter() - start:.2f} s"


def peak_mb(child: subprocess.Popen) -> float:
    """Wait for a process, which must succeed."""
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise RuntimeError(f"{child.args} failed.")
    return usage.ru_maxrss / 1024


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def gaps(stamps: list[float]) -> list[float]:
    return [later - earlier for earlier, later in pairwise(stamps)]


def start_superlink(processes: Processes) -> str:
    """Flower's own coordinator, with TLS and node keys. Returns its address once it answers."""
    folder, address = processes.folder, f"127.0.0.1:{(port := free_port())}"
    signer = certificates.new_authority()
    authority = certificates.public_part(signer)
    identity = certificates.new_server_identity(signer, "127.0.0.1")
    connection = f'address = "{address}"\nroot-certificates = "{folder / "ca.crt"}"'
    (folder / "ca.crt").write_text(authority)
    (folder / "server.pem").write_text(identity)
    (folder / "config.toml").write_text(f"[superlink.here]\n{connection}")
    processes.start(
        *f"flower-superlink --host 127.0.0.1 --port {port} --ssl-ca-certfile ca.crt "
        "--ssl-certfile server.pem --ssl-keyfile server.pem --enable-supernode-auth "
        "--disable-runtime-dependency-installation".split()
    )
    if all(processes.start("flwr", "supernode", "list", "here").wait() for _ in range(10)):
        raise RuntimeError("Flower's SuperLink did not start.")
    return address


def register_node(processes: Processes, name: str) -> str:
    return processes.timed(
        [*NODE_KEY, name], ["flwr", "supernode", "register", f"{name}.pub", "here"]
    )


def stock_rounds() -> list[float]:
    """The seconds of each round. The first counts from `flwr run`, with the SuperLink ready."""
    with Processes() as processes:
        address, app = start_superlink(processes), processes.folder / "app"
        app.mkdir()
        (app / "pyproject.toml").write_text(STOCK_PROJECT)
        shutil.copy(HERE / "peers" / "flower_empty.py", app)
        for site in "abc":
            register_node(processes, site)
            processes.start(
                *f"flower-supernode --superlink {address} --root-certificates ca.crt --host "
                f"127.0.0.1 --port {free_port()} --auth-supernode-private-key {site}".split()
            )
        start = time.time()
        run = processes.start("flwr", "run", "app", "here", "--stream", out=PIPE, err=STDOUT)
        output = run.communicate()[0]
    stamps = [float(each) for each in re.findall(r"round ended at ([\d.]+)", output)]
    if len(stamps) != STOCK_ROUNDS + 1 or output.count("3 results and 0 failures") < STOCK_ROUNDS:
        raise RuntimeError(f"Flower's run failed:\n{output}")
    return gaps([start, *stamps[1:]])


@dataclass(frozen=True)
class Run:
    rounds: list[float]
    """Their seconds. The first counts from the start of all the processes."""
    seconds: float
    coordinator_mb: float
    site_mb: float
    last_line: str

    COLUMNS = "First round s", "Later round s", "In all s", "Coordinator MB", "Site MB"

    def cells(self) -> list[str]:
        first, *later = self.rounds
        times = f"{first:.1f}", f"{statistics.median(later):.2f}", f"{self.seconds:.1f}"
        return [*times, f"{self.coordinator_mb:.0f}", f"{self.site_mb:.0f}"]


def federate(tables: Sequence[Path], *options: object, python: bool = False) -> Run:
    """A coordinator and a site for each table, all started at once."""
    with Processes() as processes:
        init(processes.folder / "fed", address=f"127.0.0.1:{free_port()}")
        for site in range(len(tables)):
            invite(processes.folder / "fed", f"site{site}", processes.folder / str(site))
        if python:
            calls = [f"serve('fed', features={str(tables[0])!r}, output='detector')"]
            calls += [f"join('{n}', {str(t)!r}, output='{n}.out')" for n, t in enumerate(tables)]
            commands = [[sys.executable, "-c", f"{PYTHON}deploy.{call}"] for call in calls]
        else:
            words = [["serve", "fed", "--features", tables[0], "-o", "detector", *options]]
            words += [["join", site, table] for site, table in enumerate(tables)]
            commands = [[*APKJURY, "federation", *each] for each in words]
        stamps, lines = [time.perf_counter()], []
        coordinator = processes.start(*commands[0], err=PIPE)
        sites = [processes.start(*command) for command in commands[1:]]
        for line in coordinator.stderr:
            if line.startswith("Round"):
                stamps.append(time.perf_counter())
                lines.append(line)
        peaks = peak_mb(coordinator), max(map(peak_mb, sites))
        seconds = time.perf_counter() - stamps[0]
    if not all(re.search(f"merged {len(tables)}[;.]", line) for line in lines):
        raise RuntimeError(f"A site missed a round:\n{''.join(lines)}")
    return Run(gaps(stamps), seconds, *peaks, lines[-1])


def shards(name: str, table: str, count: int) -> list[Path]:
    """Even shards of the table that this Python expression gives."""
    paths = [WORK / f"{name}-{shard}-of-{count}.parquet" for shard in range(count)]
    program = (
        f"import sys, apkjury, numpy as np\ntable = {table}\n"
        "for shard, path in enumerate(sys.argv[1:]):\n"
        f"    apkjury.write_table(table.take(np.arange(shard, len(table), {count})), path)"
    )
    if not paths[-1].exists():
        run_process([sys.executable, "-c", program, *paths])
    return paths


def empty_round() -> None:
    """Ours also trains one step on 32 rows, judges, scores test rows and writes a checkpoint."""
    values = f"np.random.default_rng(0).integers(0, 2, (120, {FEATURES}))"
    tables = shards("empty", f"apkjury.table_from({values}, np.arange(120) % 2)", 3)
    ours = federate(tables, "--recipe", "paper", "--epochs", 1, "--rounds", OUR_ROUNDS).rounds
    print_table(
        f"An empty round: three sites, {PARAMETERS:,} parameters",
        ["", "First round s", "Median s", "Quickest s", "Slowest s", "Times apkjury's"],
        [
            [
                name,
                f"{first:.1f}",
                *(f"{pick(later):.3f}" for pick in (statistics.median, min, max)),
                f"{statistics.median(later) / statistics.median(ours[1:]):.0f}",
            ]
            for name, (first, *later) in (("apkjury", ours), ("Flower's commands", stock_rounds()))
        ],
    )


def many_sites() -> None:
    run = federate(shards("drebin", "apkjury.load_table('drebin')", 20))
    print_table(
        "20 sites share Drebin, for 20 rounds with the default options",
        [*Run.COLUMNS, "Accuracy"],
        [[*run.cells(), re.search(r"accuracy ([\d.]+)", run.last_line)[1]]],
    )


def secure_rounds(counts: Sequence[int] = (3, 20)) -> None:
    def row(count: int) -> list[object]:
        tables = shards("drebin", "apkjury.load_table('drebin')", count)
        plain, secure = (
            statistics.median(federate(tables, "--rounds", 10, *options).rounds[1:])
            for options in (["--strategy", "fedavg"], ["--secure"])
        )
        return [count, f"{plain:.3f}", f"{secure:.3f}", f"{secure / plain:.2f}"]

    print_table(
        "The median round of sites that share Drebin, in seconds",
        ["Sites", "FedAvg", "Secure", "Ratio"],
        map(row, counts),
    )


def membership() -> None:
    """Not through `print_jobs`: no command here can be repeated."""
    print_table("Membership", ["Job", "Sites", "Command", "Python", "Peer"], membership_rows())


def growth() -> None:
    print_table(
        "Three sites, each with such a table, for 20 rounds with the default options",
        ["Table", *Run.COLUMNS, "In all from Python s"],
        (
            [shape, *federate(tables).cells(), f"{federate(tables, python=True).seconds:.1f}"]
            for shape in SHAPES
            if shape.name in ("tiny", "usual", "wide")
            for tables in [[shape.file()] * 3]
        ),
    )


def membership_rows() -> Iterator[list[object]]:
    """The peers are what Flower's manual uses: `openssl`, `ssh-keygen` and `flwr supernode`."""
    with Processes() as processes:
        folder, address = processes.folder, "127.0.0.1:9443"

        def ours(words: str, call: str) -> list[str]:
            python = sys.executable, "-c", f"from apkjury import deploy; deploy.{call}"
            command = *APKJURY, "federation", *words.split()
            return [processes.timed(command), processes.timed(python)]

        founding = ours(f"init fed --address {address}", f"init('other', address='{address}')")
        yield ["init", 0, *founding, processes.timed(["sh", "-c", OPENSSL])]
        start_superlink(processes)
        peers = register_node(processes, "node"), unregister_node(processes)
        for earlier, size in pairwise((0, 3, 100, 1000)):
            for site in range(earlier, size):
                invite(folder / "fed", f"site{site}", folder / str(site))
            jobs = {
                "invite": ours(f"invite fed a -o a{size}", f"invite('fed', 'b', 'b{size}')"),
                "revoke": ours("revoke fed a", "revoke('fed', 'b')"),
            }
            for (job, cells), peer in zip(jobs.items(), peers, strict=True):
                yield [job, size, *cells, "" if earlier else peer]


def unregister_node(processes: Processes) -> str:
    listing = processes.start("flwr", "supernode", "list", "here", "--format", "json", out=PIPE)
    (node,) = json.loads(listing.communicate()[0])["nodes"]
    return processes.timed(["flwr", "supernode", "unregister", node["node-id"], "here"])


if __name__ == "__main__":
    run_parts(empty_round, many_sites, secure_rounds, membership, growth)
