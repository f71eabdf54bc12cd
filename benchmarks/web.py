"""`apkjury web` on loopback: latency, throughput beside a batch `scan`, and memory.

The clients run on the same cores as the server, so their work counts against it.
"""

import asyncio
import itertools
import math
import re
import statistics
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import psutil
import uvloop
from app_shapes import made
from measure import APKJURY, WORK, print_table, run_parts, run_process

CLIENTS = 16


@contextmanager
def server() -> Iterator[tuple[int, list[psutil.Process]]]:
    """The port and the processes of a server that has answered once."""
    with subprocess.Popen([*APKJURY, "web", "--port", "0"], stderr=subprocess.PIPE) as child:
        try:
            port = int(re.search(rb":(\d+) ", child.stderr.readline())[1])
            post(port, [made("one tiny app")] * 4, 2)
            process = psutil.Process(child.pid)
            yield port, [process, *process.children()]
        finally:
            child.terminate()


@cache
def content(app: Path) -> bytes:
    """Read once, so that the clients take less of the server's cores."""
    return app.read_bytes()


def post(port: int, apps: Sequence[Path], clients: int, reconnect: bool = False) -> list[float]:
    """The seconds of each request. A client sends its next app when it has the last answer."""
    waiting, timings = iter(apps), []

    async def client() -> None:
        writer = None
        for app in waiting:
            body, start = content(app), time.perf_counter()
            if reconnect or not writer:
                if writer:
                    writer.close()
                reader, writer = await asyncio.open_connection("127.0.0.1", port)
            head = b"POST /v1/scan HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n"
            writer.writelines([head % len(body), body])
            reply = await reader.readuntil(b"\r\n\r\n")
            record = await reader.readexactly(int(re.search(rb"content-length: (\d+)", reply)[1]))
            timings.append(time.perf_counter() - start)
            assert reply.startswith(b"HTTP/1.1 200") and b'"verdict"' in record, record
        if writer:
            writer.close()

    async def all_clients() -> None:
        await asyncio.gather(*(client() for _ in range(clients)))

    uvloop.run(all_clients())
    return timings


def latency() -> None:
    app = made("one tiny app")
    with server() as (port, _):

        def row(name: str, reconnect: bool) -> list[str]:
            cuts = statistics.quantiles(post(port, [app] * 200, 1, reconnect), n=100)
            return [name, *(f"{1000 * cuts[place]:.1f} ms" for place in (49, 98))]

        rows = map(row, ("Kept open", "New for each request"), (False, True))
        print_table("One tiny app, 200 times", ("Connection", "Median", "99th percentile"), rows)


def real_apps(most_bytes: float, copies: int) -> Path:
    """A folder with links to those of the real apps that are no larger than this."""
    folder = WORK / f"web-{most_bytes}-{copies}"
    if not folder.exists():
        apps = [a for a in made("13 real apps, 91 MB").iterdir() if a.stat().st_size <= most_bytes]
        folder.mkdir()
        for copy, app in itertools.product(range(copies), apps):
            (folder / f"{copy}-{app.name}").hardlink_to(app)
    return folder


def throughput() -> None:
    """The better of two runs of each, in turns. The batch's start-up is taken off its time."""

    def batch(path: Path) -> float:
        return run_process([*APKJURY, "scan", path, "--format", "jsonl"], allowed=(0, 1)).seconds

    start_up = min(batch(made("one tiny app")) for _ in range(3))
    with server() as (port, _):

        def row(shape: str, folder: Path) -> list[str]:
            apps, pairs = sorted(folder.iterdir()), []
            for _ in range(2):
                start = time.perf_counter()
                post(port, apps, CLIENTS)
                pairs.append((time.perf_counter() - start, batch(folder)))
            ours, whole = map(min, zip(*pairs, strict=True))
            rates = (f"{len(apps) / seconds:,.1f}" for seconds in (ours, whole, whole - start_up))
            return [shape, *rates, f"{whole / ours:.0%}", f"{(whole - start_up) / ours:.0%}"]

        columns = "Input", "Service", "`scan`", "`scan` after start-up", "Share", "After start-up"
        shapes = {
            "13 real apps, 3 times": real_apps(math.inf, 3),
            "The 4 real apps under 200 KB, 100 times": real_apps(200_000, 100),
            "2,000 generated apps": made("2,000 small apps"),
        }
        rows = itertools.starmap(row, shapes.items())
        print_table(f"Apps a second, with {CLIENTS} clients", columns, rows)


def memory() -> None:
    apps = sorted(made("2,000 small apps").iterdir())
    with server() as (port, (main, *readers)):

        def row(done: int) -> list[object]:
            post(port, apps, CLIENTS, reconnect=True)
            sizes = main.memory_info().rss, sum(each.memory_info().rss for each in readers)
            return [f"{done:,}", *(f"{size / 2**20:.1f}" for size in sizes), main.num_fds()]

        columns = "Requests", "Server, MB", "Readers, MB", "Open files"
        print_table("Resident memory", columns, map(row, range(2_000, 10_001, 2_000)))


if __name__ == "__main__":
    run_parts(latency, throughput, memory)
