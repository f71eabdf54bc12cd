"""The coordinator's one socket, served by a thread of this process."""

import socket
import ssl
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import uvicorn
from starlette.types import ASGIApp

from apkjury.deploy.address import Address
from apkjury.errors import UserError


@contextmanager
def listening(app: ASGIApp, address: Address, identity: Path) -> Iterator[Address]:
    """Serve over TLS until the block ends. Yields the address in numbers."""
    config = uvicorn.Config(
        app,
        ssl_certfile=identity,
        http="h11",  # unlike httptools, it limits the size of headers
        ws="none",
        lifespan="off",
        proxy_headers=False,
        server_header=False,
        log_config=None,
        log_level="critical",
        timeout_keep_alive=60,
    )
    try:
        config.load()
    except OSError as error:
        raise UserError(f"The coordinator's key in {identity} is missing or damaged.") from error
    assert config.ssl
    config.ssl.minimum_version = ssl.TLSVersion.TLSv1_3
    server = uvicorn.Server(config)
    with _bind(address) as listener:
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            yield Address(*listener.getsockname()[:2])
        finally:
            server.should_exit = server.force_exit = True
            for connection in list(server.server_state.connections):
                connection.loop.call_soon_threadsafe(connection.transport.abort)
            thread.join()


def _bind(address: Address) -> socket.socket:
    family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
    try:
        return socket.create_server(address, family=family)
    except OSError as error:
        cause = str(error.strerror).partition(" (")[0]
        raise UserError(
            f"Cannot listen on {address}: {cause}. If another `serve` has the port, stop it. If "
            "sites reach this machine through another address, give its own with --listen."
        ) from error
