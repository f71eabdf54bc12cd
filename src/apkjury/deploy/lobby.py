"""Limits on the coordinator's connections. They hold from `accept`, before TLS costs anything."""

import socket
import time
from collections import Counter, defaultdict
from contextlib import suppress
from typing import TypeAlias

MAX_STRANGERS, MAX_PER_SITE = 128, 4
MAX_PER_SECOND = 100
"""New connections from one address."""

End: TypeAlias = tuple[str, int]
Ends: TypeAlias = tuple[End, End]
"""The peer's host and port, and ours."""


class Lobby:
    """A connection is a stranger's until a site signs a request on it.

    Where there is no room, an old connection gives way to the new one, so that nobody can keep
    the sites out by holding connections open.
    """

    def __init__(self) -> None:
        self._strangers: dict[Ends, socket.socket] = {}
        self._of_site = defaultdict[str, dict[Ends, socket.socket]](dict)
        self._second, self._arrivals = 0, Counter[str]()
        self._closed = False

    def admit(self, connection: socket.socket, ends: Ends) -> bool:
        """False if the connection is to be closed at once."""
        if self._closed or self._is_hasty(ends[0][0]):
            return False
        self._strangers = strangers = _still_open(self._strangers) | {ends: connection}
        if len(strangers) > MAX_STRANGERS:
            ((busiest, _),) = Counter(peer[0] for peer, _ in strangers).most_common(1)
            _hang_up(strangers.pop(next(each for each in strangers if each[0][0] == busiest)))
        return True

    def vouch(self, ends: Ends, site: str) -> None:
        """Count a connection as this site's."""
        if connection := self._strangers.pop(ends, None):
            self._of_site[site] = own = _still_open(self._of_site[site]) | {ends: connection}
            if len(own) > MAX_PER_SITE:
                _hang_up(own.pop(next(iter(own))))

    def close(self) -> None:
        """Hang up on everyone. Call it in the server's thread, like the other methods."""
        self._closed = True
        for group in (self._strangers, *self._of_site.values()):
            for connection in group.values():
                _hang_up(connection)

    def _is_hasty(self, host: str) -> bool:
        if (second := int(time.monotonic())) != self._second:
            self._second, self._arrivals = second, Counter()
        self._arrivals[host] += 1
        return self._arrivals[host] > MAX_PER_SECOND


def _still_open(connections: dict[Ends, socket.socket]) -> dict[Ends, socket.socket]:
    return {ends: each for ends, each in connections.items() if each.fileno() >= 0}


def _hang_up(connection: socket.socket) -> None:
    """The server then finds the connection ended, and closes it."""
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
