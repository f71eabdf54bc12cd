"""What a stranger can make the coordinator hold."""

import socket
from contextlib import ExitStack, suppress

import httpx
import pytest
from deploy.intruders import Caller
from deploy.staging import PATIENCE, until
from hypothesis import given
from hypothesis import strategies as st

from apkjury.deploy import flower, lobby, signals
from apkjury.deploy.address import Address
from apkjury.deploy.gate import Gate
from apkjury.deploy.lobby import MAX_PER_SECOND, MAX_PER_SITE, MAX_STRANGERS, Lobby
from apkjury.deploy.membership import Invitation, Register

HERE = "127.0.0.1", 1


class Connection:
    ended = False

    def shutdown(self, _):
        self.ended = True

    def fileno(self):
        return -1 if self.ended else 3


def has_ended(connection):
    connection.setblocking(False)
    with suppress(BlockingIOError):
        with suppress(ConnectionError):
            return connection.recv(1) == b""
        return True
    return False


@given(st.lists(st.tuples(st.sampled_from("xyz"), st.sampled_from([None, None, "a", "b"]))))
def test_no_order_of_arrivals_exceeds_a_limit_or_costs_a_site_its_newest_connection(arrivals):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(lobby, "MAX_STRANGERS", 3)
        room, groups = Lobby(), {None: [], "a": [], "b": []}
        for port, (host, site) in enumerate(arrivals):
            groups[site].append(connection := Connection())
            assert room.admit(connection, ((host, port), HERE))
            if site:
                room.vouch(((host, port), HERE), site)
            assert sum(not each.ended for each in groups[None]) <= 3
    for site in "ab":
        assert [each for each in groups[site] if not each.ended] == groups[site][-MAX_PER_SITE:]


def test_a_crowd_from_one_address_pushes_out_only_its_own(monkeypatch):
    room, patient, clock = Lobby(), Connection(), [0]
    monkeypatch.setattr(lobby, "time", type("Clock", (), {"monotonic": lambda: clock[0]}))
    room.admit(patient, (("site", 1), HERE))
    for clock[0] in range(3):
        ports = range(1000 * clock[0], 1000 * clock[0] + MAX_PER_SECOND + 1)
        admitted = [room.admit(Connection(), (("crowd", port), HERE)) for port in ports]
        assert admitted == [True] * MAX_PER_SECOND + [False]
        assert room.admit(Connection(), (("another", clock[0]), HERE))
    assert not patient.ended


def test_idle_connections_are_limited_and_keep_no_site_out(stage, gate, monkeypatch):
    monkeypatch.setattr(lobby, "MAX_PER_SECOND", 10**6)
    earlier = Caller(stage.invitation("a"))
    earlier.arrive()
    (own,) = gate._lobby._of_site["a"].values()
    with ExitStack() as stack:
        address = Address.parse(stage.address)
        idle = [
            stack.enter_context(socket.create_connection(address))
            for _ in range(MAX_STRANGERS + 20)
        ]
        until(lambda: sum(map(has_ended, idle)) == 20)
        Caller(stage.invitation("b")).arrive()
        assert [gate.events.get(timeout=PATIENCE).site for _ in "ab"] == ["a", "b"]
        assert own.fileno() >= 0


def test_a_public_key_alone_gets_no_body_read_no_event_and_no_second_request(stage, gate):
    site, gate.reply_limit = Caller(stage.invitation("a")), 1 << 30
    site.arrive()
    headers = {name: value for name, value in site._signed.items() if "signature" not in name}
    headers |= {"content-length": 1 << 29, signals.VERSION_HEADER: "0"}
    head = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    trust, address = Invitation.load(stage.invitation("a")).trust(), Address.parse(stage.address)
    plain = socket.create_connection(address, PATIENCE)
    with trust.wrap_socket(plain, server_hostname=address.host) as connection:
        connection.sendall(f"POST {flower.PUSH} HTTP/1.1\r\n{head}\r\n".encode())
        with connection.makefile("rb") as answer:
            assert answer.read().startswith(b"HTTP/1.1 401")
    assert gate.events.qsize() == 1


def test_endless_headers_are_refused(stage, gate):
    trust = Invitation.load(stage.invitation("a")).trust()
    with suppress(httpx.TransportError):
        url, headers = f"https://{stage.address}{flower.PULL}", {"long": "x" * 10**7}
        assert httpx.post(url, headers=headers, verify=trust).status_code == 400
    until(lambda: all(each.fileno() < 0 for each in gate._lobby._strangers.values()))


def test_a_stranger_that_never_begins_its_handshake_is_let_go_at_the_end(stage):
    stage.found("a")
    address = Address.parse(stage.address)
    with Gate(Register(stage.folder), "a").open(address):
        silent = socket.create_connection(address)
        Caller(stage.invitation("a")).arrive()
        assert not has_ended(silent)
    with silent:
        assert has_ended(silent)
