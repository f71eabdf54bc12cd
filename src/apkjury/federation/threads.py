"""The cohort of a simulation: clients in this process, a thread per core."""

from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from itertools import islice
from typing import Protocol, Self

from apkjury.federation.messages import CountPairs, Request, Train
from apkjury.progress import Pulse
from apkjury.training.randomness import stream

# Requests queued for each thread: enough to keep it busy, and no pile of replies in memory.
BACKLOG = 8


class Respondent(Protocol):
    def answer(self, request: Request, pulse: Pulse) -> object: ...


class ThreadCohort:
    """Use it in a `with` block; leaving the block stops work that is under way."""

    def __init__(
        self,
        names: Sequence[str],
        clients: Sequence[Respondent],
        threads: int,
        dropout: float = 0.0,
        seed: int = 0,
    ) -> None:
        self.names, self._clients, self._dropout, self._seed = names, clients, dropout, seed
        self._pool, self._threads = ThreadPoolExecutor(threads), threads
        self._closed = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._closed = True
        self._pool.shutdown(cancel_futures=True)

    def ask(self, request: Request, clients: Sequence[int]) -> Iterator[tuple[int, object]]:
        if self._dropout and isinstance(request, Train):
            draws = stream(self._seed, "drop-outs", request.round).random(len(self.names))
            clients = [client for client in clients if draws[client] >= self._dropout]
        tasks = (
            (client, self._pool.submit(self._clients[client].answer, request, self._pulse))
            for client in clients
        )
        # One table of pair counts can take most of a gigabyte.
        backlog = 1 if isinstance(request, CountPairs) else BACKLOG * self._threads
        pending: deque[tuple[int, Future[object]]] = deque(islice(tasks, backlog))
        while pending:
            client, task = pending.popleft()
            pending.extend(islice(tasks, 1))
            yield client, task.result()

    def _pulse(self, _: int) -> None:
        if self._closed:
            raise CancelledError
