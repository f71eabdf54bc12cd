"""The coordinator's one socket, served by a thread of this process."""

import asyncio
import socket
import ssl
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import uvicorn
from starlette.types import ASGIApp

from apkjury.deploy.address import Address
from apkjury.deploy.lobby import MAX_STRANGERS, Lobby
from apkjury.errors import UserError


class _Listener(socket.socket):
    """Asks the lobby about each connection. Uvicorn's own limit counts none before its request."""

    lobby: Lobby

    def accept(self) -> tuple[socket.socket, Any]:
        connection, peer = super().accept()
        if not self.lobby.admit(connection, (peer[:2], connection.getsockname()[:2])):
            connection.close()
            raise ConnectionAbortedError  # which asyncio passes over
        return connection, peer


@contextmanager
def listening(app: ASGIApp, address: Address, identity: Path, lobby: Lobby) -> Iterator[Address]:
    """Serve over TLS until the block ends. Yields the address in numbers."""
    server = uvicorn.Server(_configuration(app, identity))
    with _bind(address) as listener:
        listener.lobby = lobby
        loop = asyncio.SelectorEventLoop()  # the other loops never call `accept`

        def run() -> None:
            with asyncio.Runner(loop_factory=lambda: loop) as runner:
                runner.run(server.serve([listener]))

        thread = threading.Thread(target=run, daemon=True)
        thread.start()
        try:
            yield Address(*listener.getsockname()[:2])
        finally:
            loop.call_soon_threadsafe(lobby.close)
            server.should_exit = server.force_exit = True
            thread.join()


def _configuration(app: ASGIApp, identity: Path) -> uvicorn.Config:
    config = uvicorn.Config(
        app,
        ssl_certfile=identity,
        http="h11",  # unlike httptools, it limits the size of headers
        interface="asgi3",
        ws="none",
        lifespan="off",
        proxy_headers=False,
        server_header=False,
        log_config=None,
        log_level="critical",
        # It would cut a slow download, as it counts from when the response is queued. The lobby
        # limits the idle connections.
        timeout_keep_alive=24 * 3600,
        backlog=MAX_STRANGERS,
    )
    try:
        config.load()
    except OSError as error:
        raise UserError(f"The coordinator's key in {identity} is missing or damaged.") from error
    assert config.ssl
    config.ssl.minimum_version = ssl.TLSVersion.TLSv1_3
    return config


def _bind(address: Address) -> _Listener:
    family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
    try:
        bound = socket.create_server(address, family=family)
    except OSError as error:
        cause = str(error.strerror).partition(" (")[0]
        raise UserError(
            f"Cannot listen on {address}: {cause}. If another `serve` has the port, stop it. If "
            "sites reach this machine through another address, give its own with --listen."
        ) from error
    # Only where the protocol is named does asyncio send small messages without delay.
    return _Listener(family, socket.SOCK_STREAM, socket.IPPROTO_TCP, bound.detach())
