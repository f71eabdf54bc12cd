"""Who may say what to the SuperLink. A site can take its own instruction and answer it, no more."""

import asyncio
import gc
import threading
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field
from http import HTTPStatus
from queue import SimpleQueue
from typing import Literal, NamedTuple, TypeAlias

from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.types import Message, Receive, Scope, Send

import apkjury
from apkjury.deploy import flower, signals
from apkjury.deploy.address import Address
from apkjury.deploy.listener import listening
from apkjury.deploy.lobby import Lobby
from apkjury.deploy.membership import SERVER_IDENTITY, Register

SMALL_BODY, BYTES_BETWEEN_COLLECTIONS = 1 << 16, 1 << 25
# A stranger gets one answer a connection, so the lobby's limits are those of its requests too.
HANG_UP = {"connection": "close"}

Onward: TypeAlias = Callable[[Request], Awaitable[Response]]


class Event(NamedTuple):
    kind: Literal["arrived", "replied", "left", "other version"]
    site: str
    token: str = ""
    """The session that arrived, or the ticket that was answered."""
    content: bytes = b""


@dataclass
class _Seat:
    node: int = 0
    session: str | None = None
    ticket: str | None = None
    """Of the one instruction that awaits the site's answer."""
    changed: asyncio.Event = field(default_factory=asyncio.Event)

    def lapse(self, request: Request) -> HTTPStatus | None:
        """What to tell a request whose session is over."""
        if self.session == request.headers.get(signals.SESSION_HEADER, ""):
            return None
        return signals.ARRIVE_AGAIN if self.session is None else signals.REPLACED


class Gate:
    """While the gate is open, the round loop calls `send` and `dismiss` and reads `events`."""

    def __init__(self, register: Register, names: Sequence[str]) -> None:
        self.events: SimpleQueue[Event] = SimpleQueue()
        self.reply_limit = SMALL_BODY
        self._register, self._seats = register, {name: _Seat() for name in names}
        self._link, self._lock = flower.SuperLink(self._inner), threading.RLock()
        self._loop: asyncio.AbstractEventLoop | None = None
        self._lobby, self._uncollected = Lobby(), 0

    def open(self, address: Address) -> AbstractContextManager[Address]:
        identity = self._register.path.with_name(SERVER_IDENTITY)
        return listening(self._outer, address, identity, self._lobby)

    def send(self, site: str, session: str, content: bytes) -> str | None:
        """The instruction's ticket, or None if that session is over."""
        with self._lock:
            seat = self._seats[site]
            if seat.session != session:
                return None
            self._withdraw(seat)
            seat.ticket = self._link.post(seat.node, content)
            self._wake(seat)
            return seat.ticket

    def dismiss(self, site: str) -> None:
        """End a site's session. If it is alive, it arrives again."""
        self._begin(self._seats[site], None)

    def _begin(self, seat: _Seat, session: str | None) -> None:
        with self._lock:
            self._withdraw(seat)
            seat.session = session
            self._wake(seat)

    def _withdraw(self, seat: _Seat) -> None:
        if seat.ticket:
            self._link.forget(seat.ticket)
        seat.ticket = None

    def _wake(self, seat: _Seat) -> None:
        if self._loop:
            self._loop.call_soon_threadsafe(seat.changed.set)

    async def _outer(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        if refusal := self._screen(request):
            await refusal(scope, receive, send)
            return
        # In one piece: each of Flower's layers would start tasks for every chunk.
        body = await request.body()
        unread = [{"type": "http.request", "body": body}]
        self._collect_after(len(body))

        async def replay() -> Message:
            return unread.pop() if unread else await receive()

        await self._link.app(scope, replay, send)

    def _collect_after(self, size: int) -> None:
        """Flower's layers leave each body in a cycle, and Python's collector heeds no sizes."""
        self._uncollected += size
        if self._uncollected > BYTES_BETWEEN_COLLECTIONS:
            self._uncollected = 0
            gc.collect()

    def _screen(self, request: Request) -> Response | None:
        """Refuse what can be refused before the body is read, which Flower would do first."""
        path, site = request.scope["path"], self._site_of(request)
        if path not in (flower.ARRIVE, flower.PULL, flower.PUSH, flower.LEAVE):
            return _refusal(HTTPStatus.NOT_FOUND, HANG_UP)
        if isinstance(site, HTTPStatus):
            return _refusal(site, HANG_UP)
        if not flower.is_signed(request.headers):
            return _refusal(signals.UNSIGNED, HANG_UP)
        self._lobby.vouch((request.scope["client"], request.scope["server"]), site)
        if request.headers.get(signals.VERSION_HEADER) != apkjury.__version__:
            self.events.put(Event("other version", site))
            return _refusal(signals.OTHER_VERSION, {signals.VERSION_HEADER: apkjury.__version__})
        size = int(request.headers.get("content-length", 0))
        limit = self.reply_limit if path == flower.PUSH else SMALL_BODY
        if size > limit or "transfer-encoding" in request.headers:
            # The limit may be that of a coordinator which has restarted since it asked.
            return _refusal(self._seats[site].lapse(request) or signals.TOO_LARGE)
        request.state.site = site
        return None

    def _site_of(self, request: Request) -> str | HTTPStatus:
        key = flower.claimed_key(request.headers)
        for name, member in self._register.current().sites.items():
            if key == member.public_key:
                return name if name in self._seats else signals.NOT_IN_THIS_RUN
            if key in member.revoked_keys:
                return signals.REVOKED
        return signals.UNINVITED

    async def _inner(self, request: Request, onward: Onward) -> Response:
        self._loop, path = asyncio.get_running_loop(), request.scope["path"]
        if path == flower.PULL:
            await self._hold(request)
        site = self._site_of(request)  # again: it may have been revoked while it waited
        if isinstance(site, HTTPStatus):
            return _refusal(site)
        seat = self._seats[site]
        if path == flower.ARRIVE:
            return await self._arrive(site, request, onward)
        if lapse := seat.lapse(request):
            return _refusal(lapse)
        if path == flower.PUSH:
            return await self._take_reply(site, request, onward)
        if path == flower.LEAVE:
            self.dismiss(site)
            self.events.put(Event("left", site))
        with self._lock:
            if seat.ticket:
                self._link.offer_again(seat.ticket)
        return await onward(request)

    async def _hold(self, request: Request) -> None:
        """Answer a pull the moment that there is an instruction, in place of Flower's polling."""
        seat = self._seats[request.state.site]
        with suppress(TimeoutError):
            async with asyncio.timeout(signals.POLL_SECONDS):
                while not seat.lapse(request):
                    seat.changed.clear()
                    if seat.ticket:
                        return
                    await seat.changed.wait()

    async def _arrive(self, site: str, request: Request, onward: Onward) -> Response:
        seat, session = self._seats[site], request.headers.get(signals.SESSION_HEADER, "")
        self._begin(seat, session)
        seat.node = self._link.expect(flower.claimed_key(request.headers))
        response = await onward(request)
        self.events.put(Event("arrived", site, session))
        return response

    async def _take_reply(self, site: str, request: Request, onward: Onward) -> Response:
        seat = self._seats[site]
        ticket = seat.ticket
        if not (ticket and self._link.is_own_reply(request, ticket)):
            return _refusal(signals.ARRIVE_AGAIN)
        response = await onward(request)
        with self._lock:
            if seat.ticket == ticket:
                self.events.put(Event("replied", site, ticket, self._link.reply_to(ticket)))
                self._withdraw(seat)
        return response


def _refusal(status: HTTPStatus, headers: dict[str, str] | None = None) -> Response:
    return JSONResponse({"detail": status.phrase}, status, headers)
