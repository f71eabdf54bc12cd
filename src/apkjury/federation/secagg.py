"""The SecAgg+ protocol (Bell et al., 2020) on a complete graph: a sum of vectors, and no more.

Each client adds two kinds of mask to its vector: one of its own, and one for each other client,
which that client subtracts. It gives the others Shamir shares of the seeds of both. For a client
whose vector arrived, they reveal the first seed. For one that dropped out, they reveal the second.
Nobody reveals both, so the masks come off the sum but off no single vector.

This module knows neither the transport nor what the vectors mean. Nothing in it is ever written to
disk, so a process that restarts cannot use a mask again. docs/secure-aggregation.md has the design.
"""

import hashlib
import math
import os
import secrets
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import TypeAlias

import msgspec
import numpy as np
import shamirs
from cryptography.exceptions import InvalidSignature, InvalidTag, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from apkjury.arrays import Ints
from apkjury.errors import UserError

MIN_CLIENTS, MAX_CLIENTS = 3, 100
SEED_BYTES, NONCE_BYTES, KEY_BYTES = 16, 12, 32
PRIME = 2**127 - 1  # Seeds and their shares are numbers below it.
MAX_NUMBER = 1 << 48
ATTEMPTS = 4
WORD = np.dtype("<i8")

_SIGNATURE = ec.ECDSA(hashes.SHA256())
_BLOCK = 1 << 13
_ZEROS = memoryview(bytes(WORD.itemsize * _BLOCK))


def threshold(clients: int) -> int:
    """How many of a roster must remain. Any two such groups have at least two clients in common,
    so a coordinator cannot tell them different things, even with one client's help."""
    return max(MIN_CLIENTS, (clients + 1) // 2 + 1)


class Violation(UserError):
    """The other side broke the protocol."""


class Greet(msgspec.Struct, frozen=True, tag="Greet"):
    """Asks for a `Greeting`."""


class Greeting(msgspec.Struct, frozen=True, tag="Greeting"):
    key: bytes
    """For messages from other clients. It lasts as long as the client's process."""
    signature: bytes
    """By the client's identity."""
    number: int
    """Of the last sum that the client has set up."""


class Share(msgspec.Struct, frozen=True, tag="Share"):
    """Asks for the `Shares` of a new sum. Clients are known by their place in the roster."""

    number: int
    roster: tuple[str, ...]
    """Each client's identity, a public key as PEM text. It is empty for one that has none."""
    greetings: dict[int, Greeting]


class Shares(msgspec.Struct, frozen=True, tag="Shares"):
    key: bytes
    """The public key behind the client's pairwise masks, for this sum alone."""
    sealed: dict[int, bytes]
    """For each other client: its shares of the two seeds, encrypted."""


class Mask(msgspec.Struct, frozen=True, tag="Mask"):
    """Asks for a `Masked` vector."""

    number: int
    shares: dict[int, Shares]


class Masked(msgspec.Struct, frozen=True, tag="Masked"):
    words: bytes
    """Empty if the client has nothing to add. Zeros would make the sum one of fewer clients."""
    question: bytes = b""


class Confirm(msgspec.Struct, frozen=True, tag="Confirm"):
    """After dropouts, asks each survivor to tell the others which list of survivors it got."""

    number: int
    survivors: tuple[int, ...]


class Confirmed(msgspec.Struct, frozen=True, tag="Confirmed"):
    tags: dict[int, bytes]


class Unmask(msgspec.Struct, frozen=True, tag="Unmask"):
    """Asks for `Revealed` shares."""

    number: int
    survivors: tuple[int, ...]
    confirmations: dict[int, Confirmed]


class Revealed(msgspec.Struct, frozen=True, tag="Revealed"):
    shares: dict[int, bytes]
    """Of each survivor's own seed, and of each dropout's pairwise seed."""
    following: Shares
    """For the next sum, which so needs no exchange of its own to be set up."""


class Restarted(msgspec.Struct, frozen=True, tag="Restarted"):
    """The client does not have the secrets of this sum."""


Message: TypeAlias = Greet | Share | Mask | Confirm | Unmask
Reply: TypeAlias = Greeting | Shares | Masked | Confirmed | Revealed | Restarted


@dataclass
class _Sum:
    """A client's secrets for one sum, and what it has committed itself to."""

    share: Share
    own_seed: bytes
    key: X25519PrivateKey
    held: dict[int, bytes]
    """By owner: this client's share of the own seed, followed by that of the pairwise seed."""
    context: bytes | None = None
    survivors: tuple[int, ...] | None = None


class Participant:
    """A client's side. `accept` may raise to refuse a roster, and `scope` names the federation."""

    def __init__(
        self,
        identity: ec.EllipticCurvePrivateKey,
        scope: str = "",
        accept: Callable[[Sequence[str]], None] = lambda _: None,
    ) -> None:
        self.identity = _pem(identity.public_key())
        self._scope, self._accept, self._key = scope, accept, X25519PrivateKey.generate()
        self._public = self._key.public_key().public_bytes_raw()
        self._signature = identity.sign(_digest("greeting", scope, self._public), _SIGNATURE)
        self._number, self._index, self._roster = 0, 0, tuple[str, ...]()
        self._channels: dict[int, tuple[bytes, AESGCM]] = {}
        self._sum: _Sum | None = None

    def answer(self, message: Greet | Share | Confirm | Unmask) -> Reply:
        if isinstance(message, Greet):
            return Greeting(self._public, self._signature, self._number)
        if isinstance(message, Share):
            return self._share(message)
        current = self._sum
        if not (current and current.context and current.share.number == message.number):
            return Restarted()
        self._commit(current, message.survivors)
        if isinstance(message, Unmask):
            return self._unmask(current, message)
        others = set(message.survivors) - {self._index}
        claim = _digest("survivors", current.context, message.survivors)
        return Confirmed({peer: self._seal(peer, claim, b"") for peer in others})

    def can_mask(self, message: Mask) -> bool:
        """False once it has masked for this sum, or if its process has restarted since."""
        current = self._sum
        return bool(current and not current.context and current.share.number == message.number)

    def mask(self, message: Mask, question: bytes, vector: Ints) -> Masked:
        """`question` identifies what was asked. Masks cancel only among equal questions."""
        current, me = self._sum, self._index
        _check(self.can_mask(message), "a mask was asked for twice")
        assert current
        self._sum = None  # Whatever fails below, these masks are never made again.
        clients = message.shares.keys()
        _check(me in clients and clients <= current.share.greetings.keys(), "a key is unknown")
        _check(len(clients) >= self._threshold, "too few sites take part")
        keys = {client: shares.key for client, shares in message.shares.items()}
        _check(keys[me] == current.key.public_key().public_bytes_raw(), "a key was replaced")
        for peer in clients - {me}:
            claim = _digest("shares", message.number, keys[peer])
            held = self._open(peer, claim, message.shares[peer].sealed.get(me, b""))
            _check(held and len(held) == 2 * SEED_BYTES, "a site's shares are not authentic")
            current.held[peer] = held or b""
        context = _context(message.number, self._roster, keys, question)
        words = np.append(vector, 1).astype(WORD)  # The ones count the clients in the sum.
        _add_mask(words, _derive(current.own_seed, context), 1)
        for peer in clients - {me}:
            _add_mask(words, _agree(current.key, keys[peer], context), 1 if me < peer else -1)
        current.context, self._sum = context, current
        return Masked(words.tobytes(), question)

    @property
    def _threshold(self) -> int:
        return threshold(sum(map(bool, self._roster)))

    def _share(self, message: Share) -> Shares | Restarted:
        if message.roster != self._roster:
            self._take_roster(message.roster)
        me, greetings = self._index, message.greetings
        is_new = self._number < message.number < MAX_NUMBER
        if not (is_new and me in greetings and greetings[me].key == self._public):
            return Restarted()
        _check(len(greetings) >= self._threshold, "too few sites take part")
        for peer in greetings.keys() - {me}:
            self._connect(peer, greetings[peer])
        self._number = message.number
        own_seed, pairwise_seed = (secrets.randbelow(PRIME).to_bytes(SEED_BYTES) for _ in range(2))
        key = _pairwise_key(pairwise_seed)
        public, size = key.public_key().public_bytes_raw(), (self._threshold, len(self._roster))
        pieces = zip(_split(own_seed, *size), _split(pairwise_seed, *size), strict=True)
        held = [first + second for first, second in pieces]
        self._sum = _Sum(message, own_seed, key, {me: held[me]})
        claim = _digest("shares", message.number, public)
        return Shares(public, {p: self._seal(p, claim, held[p]) for p in greetings.keys() - {me}})

    def _take_roster(self, roster: tuple[str, ...]) -> None:
        named = [identity for identity in roster if identity]
        _check(MIN_CLIENTS <= len(named) <= len(roster) <= MAX_CLIENTS, "the roster has a bad size")
        # In one spelling each, so that no key can stand for two sites.
        distinct = {_pem(_public_key(identity)) for identity in named}
        _check(sorted(distinct) == sorted(named), "the roster repeats a key")
        _check(self.identity in distinct, "the roster lacks this site")
        self._accept(named)
        self._roster, self._index, self._sum = roster, roster.index(self.identity), None
        self._channels.clear()

    def _connect(self, peer: int, greeting: Greeting) -> None:
        if peer in self._channels and self._channels[peer][0] == greeting.key:
            return
        _check(0 <= peer < len(self._roster), "a key is unknown")
        _check(is_signed(greeting, self._roster[peer], self._scope), "a site's key is not its own")
        secret = _agree(self._key, greeting.key, _digest("channel", self._roster))
        self._channels[peer] = greeting.key, AESGCM(secret)

    def _commit(self, current: _Sum, survivors: tuple[int, ...]) -> None:
        _check(current.survivors in (None, survivors), "it was given two lists of survivors")
        known = survivors == tuple(sorted(current.held.keys() & set(survivors)))
        _check(known and self._index in survivors, "the list of survivors is malformed")
        _check(len(survivors) >= self._threshold, "too few sites take part")
        current.survivors = survivors

    def _unmask(self, current: _Sum, message: Unmask) -> Revealed:
        survivors = message.survivors
        # Pairwise seeds go out only for the one list that enough clients have agreed on.
        if len(survivors) < len(current.held):
            claim = _digest("survivors", current.context, survivors)
            agreeing = sum(
                self._open(peer, claim, confirmed.tags.get(self._index, b"")) is not None
                for peer, confirmed in message.confirmations.items()
                if peer in survivors and peer != self._index
            )
            _check(1 + agreeing >= self._threshold, "the other sites did not confirm the dropouts")
        shares = {
            owner: both[:SEED_BYTES] if owner in survivors else both[SEED_BYTES:]
            for owner, both in current.held.items()
        }
        following = self._share(msgspec.structs.replace(current.share, number=message.number + 1))
        _check(isinstance(following, Shares), "the sums have run out of numbers")
        assert isinstance(following, Shares)
        return Revealed(shares, following)

    def _seal(self, peer: int, claim: bytes, content: bytes) -> bytes:
        nonce, route = os.urandom(NONCE_BYTES), bytes([self._index, peer])
        return nonce + self._channels[peer][1].encrypt(nonce, content, route + claim)

    def _open(self, peer: int, claim: bytes, sealed: bytes) -> bytes | None:
        nonce, route = sealed[:NONCE_BYTES], bytes([peer, self._index])
        try:
            return self._channels[peer][1].decrypt(nonce, sealed[NONCE_BYTES:], route + claim)
        except (InvalidTag, ValueError):
            return None


Exchange: TypeAlias = Callable[[Message, Sequence[int]], Iterable[tuple[int, object]]]
"""Sends one message to some clients, and gives the unchecked replies of those who answer."""


@dataclass
class Aggregator:
    """The coordinator's side. It may be made anew at any time, as after a crash."""

    roster: tuple[str, ...]
    scope: str = ""
    _number: int = 0
    _greetings: dict[int, Greeting] = field(default_factory=dict)
    _shares: dict[int, Shares] = field(default_factory=dict)

    @property
    def threshold(self) -> int:
        return threshold(sum(map(bool, self.roster)))

    def total(
        self, exchange: Exchange, clients: Sequence[int], size: int, *, whole: bool = False
    ) -> tuple[list[int], Ints] | None:
        """The clients in the sum of their vectors of `size`, and that sum. None if too few remain.

        With `whole`, the sum is opened only if all the `clients` are in it.
        Raises `Violation` if a client has spoilt the sum. There is no telling which one.
        """
        for attempts_left in reversed(range(ATTEMPTS)):
            restarted = self._set_up(exchange, clients)
            shares = {client: each for client, each in self._shares.items() if client in clients}
            if len(shares) < self.threshold or (restarted and attempts_left):
                continue
            words, survivors, question, self._shares = np.zeros(size + 1, WORD), [], b"", {}
            for client, reply in exchange(Mask(self._number, shares), sorted(shares)):
                restarted |= isinstance(reply, Restarted)
                if isinstance(reply, Masked) and len(reply.words) == words.nbytes:
                    words += np.frombuffer(reply.words, WORD)
                    survivors.append(client)
                    question = reply.question
            # Nothing has been unmasked, so it is safe to begin again and include that client.
            if restarted and attempts_left:
                continue
            if len(survivors) < max(self.threshold, whole * len(clients)):
                return None
            keys = {client: each.key for client, each in shares.items()}
            if self._unmask(exchange, words, keys, tuple(sorted(survivors)), question):
                _check(words[-1] == len(survivors), "the masks did not cancel")
                return sorted(survivors), words[:-1]
        return None

    def _set_up(self, exchange: Exchange, clients: Sequence[int]) -> bool:
        """Use the shares that came with the last sum, unless a further client has appeared.

        Returns whether a client has restarted meanwhile.
        """
        missing = [each for each in clients if each not in self._shares and self.roster[each]]
        greeted = {
            client: reply
            for client, reply in (exchange(Greet(), missing) if missing else ())
            if isinstance(reply, Greeting)
            and 0 <= reply.number < MAX_NUMBER // 2
            and is_signed(reply, self.roster[client], self.scope)
        }
        if greeted:
            self._greetings = {client: self._greetings[client] for client in self._shares} | greeted
            self._number = 1 + max(self._number, *(each.number for each in greeted.values()))
            self._shares = {}
            if len(self._greetings) >= self.threshold:
                share = Share(self._number, self.roster, self._greetings)
                replies = list(exchange(share, sorted(self._greetings)))
                self._keep_shares(replies)
                return any(isinstance(reply, Restarted) for _, reply in replies)
        return False

    def _keep_shares(self, replies: Iterable[tuple[int, object]]) -> None:
        self._shares = {
            client: reply
            for client, reply in replies
            if isinstance(reply, Shares)
            and len(reply.key) == KEY_BYTES
            and reply.sealed.keys() == self._greetings.keys() - {client}
        }

    def _unmask(
        self,
        exchange: Exchange,
        words: Ints,
        keys: Mapping[int, bytes],
        survivors: tuple[int, ...],
        question: bytes,
    ) -> bool:
        """Take the masks off `words`, in place, if enough survivors still answer."""
        number, confirmations, asked = self._number, {}, list(survivors)
        if len(survivors) < len(keys):
            replies = exchange(Confirm(number, survivors), survivors)
            confirmations = {c: reply for c, reply in replies if isinstance(reply, Confirmed)}
            if len(asked := sorted(confirmations)) < self.threshold:
                return False
        revealed = {
            client: reply
            for client, reply in exchange(Unmask(number, survivors, confirmations), asked)
            if isinstance(reply, Revealed) and _has_shares(reply, keys)
        }
        self._number += 1
        self._keep_shares((client, reply.following) for client, reply in revealed.items())
        if len(revealed) < self.threshold:
            return False
        holders = sorted(revealed)[: self.threshold]
        context = _context(number, self.roster, keys, question)
        for owner in keys:
            seed = _combine({holder: revealed[holder].shares[owner] for holder in holders})
            if owner in survivors:
                _add_mask(words, _derive(seed, context), -1)
                continue
            key = _pairwise_key(seed)
            for peer in survivors:
                _add_mask(words, _agree(key, keys[peer], context), 1 if owner < peer else -1)
        return True


def is_signed(greeting: Greeting, identity: str, scope: str) -> bool:
    try:
        signed = _digest("greeting", scope, greeting.key)
        _public_key(identity).verify(greeting.signature, signed, _SIGNATURE)
    except (InvalidSignature, Violation):
        return False
    return len(greeting.key) == KEY_BYTES


def _has_shares(reply: Revealed, owners: Collection[int]) -> bool:
    return all(len(reply.shares.get(owner, b"")) == SEED_BYTES for owner in owners)


def _split(seed: bytes, needed: int, holders: int) -> list[bytes]:
    shares = shamirs.shares(int.from_bytes(seed), holders, PRIME, needed)
    return [share.value.to_bytes(SEED_BYTES) for share in shares]


def _combine(shares: Mapping[int, bytes]) -> bytes:
    terms = zip(_lagrange_weights(tuple(shares)), map(int.from_bytes, shares.values()), strict=True)
    return (sum(weight * share for weight, share in terms) % PRIME).to_bytes(SEED_BYTES)


@lru_cache(maxsize=16)
def _lagrange_weights(holders: tuple[int, ...]) -> list[int]:
    """What each holder's share counts in the seed. Holder `h` has the point `h + 1`.

    `shamirs.interpolate` inverts every factor, which takes seconds for 50 holders.
    """
    weights = []
    for one in holders:
        others = [each for each in holders if each != one]
        inverse = pow(math.prod(each - one for each in others), -1, PRIME)
        weights.append(math.prod(each + 1 for each in others) * inverse % PRIME)
    return weights


def _check(condition: object, problem: str) -> None:
    if not condition:
        raise Violation(problem)


def _public_key(identity: str) -> ec.EllipticCurvePublicKey:
    try:
        key = serialization.load_pem_public_key(identity.encode())
    except (ValueError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, ec.EllipticCurvePublicKey):
        raise Violation("the roster holds something that is no key")
    return key


def _pem(key: ec.EllipticCurvePublicKey) -> str:
    form = serialization.PublicFormat.SubjectPublicKeyInfo
    return key.public_bytes(serialization.Encoding.PEM, form).decode()


def _digest(*parts: object) -> bytes:
    return hashlib.sha256(msgspec.msgpack.encode(("apkjury secure sum 1", *parts))).digest()


def _context(
    number: int, roster: Sequence[str], keys: Mapping[int, bytes], question: bytes
) -> bytes:
    return _digest("masks", number, roster, sorted(keys.items()), question)


def _derive(secret: bytes, purpose: bytes) -> bytes:
    return HKDF(hashes.SHA256(), KEY_BYTES, None, purpose).derive(secret)


def _pairwise_key(seed: bytes) -> X25519PrivateKey:
    return X25519PrivateKey.from_private_bytes(_derive(seed, b"pairwise key"))


def _agree(own: X25519PrivateKey, other: bytes, purpose: bytes) -> bytes:
    try:
        return _derive(own.exchange(X25519PublicKey.from_public_bytes(other)), purpose)
    except ValueError:
        raise Violation("a site's key is unusable") from None


def _add_mask(words: Ints, key: bytes, sign: int) -> None:
    """Add or subtract AES-CTR's key stream, modulo 2**64. Each key makes one mask only."""
    stream = Cipher(algorithms.AES(key), modes.CTR(bytes(16))).encryptor()
    block, apply = np.empty(_BLOCK, WORD), np.add if sign > 0 else np.subtract
    for start in range(0, len(words), _BLOCK):
        part = words[start : start + _BLOCK]
        stream.update_into(_ZEROS[: part.nbytes], block.data.cast("B"))
        apply(part, block[: len(part)], out=part)
