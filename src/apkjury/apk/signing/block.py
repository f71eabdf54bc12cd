"""The APK Signing Block (schemes v2, v3 and v3.1), which stands before the ZIP directory.

Each signer signs a digest of all the other bytes of the file. The format is described at
https://source.android.com/docs/security/features/apksigning/v3.
"""

import hashlib
import struct
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from apkjury.apk import limits
from apkjury.apk.archive import Archive
from apkjury.apk.limits import within
from apkjury.apk.signing.certificates import X509, KeyKind, check, verifies

NEWEST_SDK = 0x7FFFFFFF
# Attributes of a signer. The first two name a newer scheme, so that nobody can remove it.
ALSO_SIGNED_WITH, V31_MIN_SDK = 0xBEEFF00D, 0x559F8B02
_LINEAGE, _FOR_PREVIEW = 0x3BA06F8C, 0xC2A6B3BA

_SCHEMES = {0x7109871A: "v2", 0xF05368C0: "v3", 0x1B93AD61: "v3.1"}
_MAGIC = b"APK Sig Block 42"
_PAGE = 4096


class _Algorithm(NamedTuple):
    kind: KeyKind
    digest: str
    verity: bool = False
    """The file is hashed as a Merkle tree, which Android checks from version 9 on."""


_ALGORITHMS = {
    0x0101: _Algorithm("RSA-PSS", "sha256"),
    0x0102: _Algorithm("RSA-PSS", "sha512"),
    0x0103: _Algorithm("RSA", "sha256"),
    0x0104: _Algorithm("RSA", "sha512"),
    0x0201: _Algorithm("EC", "sha256"),
    0x0202: _Algorithm("EC", "sha512"),
    0x0301: _Algorithm("DSA", "sha256"),
    0x0421: _Algorithm("RSA", "sha256", verity=True),
    0x0423: _Algorithm("EC", "sha256", verity=True),
    0x0425: _Algorithm("DSA", "sha256", verity=True),
}


class Signer(NamedTuple):
    certificate: X509
    min_sdk: int
    max_sdk: int
    attributes: list[tuple[int, bytes]]
    lineage: list[X509]
    """After key rotation: the certificates from the oldest to this one."""

    def numbers(self, attribute: int) -> list[int]:
        return [_Fields(value).number() for name, value in self.attributes if name == attribute]


class _Fields:
    """Reads 32-bit numbers, and byte strings that follow their length."""

    def __init__(self, data: bytes) -> None:
        self._data, self._position = data, 0

    def number(self) -> int:
        return int.from_bytes(self._take(4), "little")

    def string(self) -> bytes:
        return self._take(self.number())

    def rest(self) -> bytes:
        return self._take(len(self._data) - self._position)

    def strings(self) -> list[bytes]:
        """All that remain."""
        found = []
        while self._position < len(self._data):
            found.append(self.string())
            within(len(found), limits.SIGNATURE_ITEMS, "A list in the signing block", "items")
        return found

    def records(self) -> list["_Fields"]:
        """The next string, as a list of records."""
        return list(map(_Fields, _Fields(self.string()).strings()))

    def _take(self, size: int) -> bytes:
        start, self._position = self._position, self._position + size
        if self._position > len(self._data):
            raise ValueError("cut short")
        return self._data[start : self._position]


class SigningBlock:
    """An app's block. One that is missing or malformed has no `schemes`, as on Android."""

    def __init__(self, archive: Archive) -> None:
        self._archive = archive
        self._digests: dict[tuple[str, bool], bytes] = {}  # Schemes and signers share them.
        self.schemes: dict[str, bytes] = {}
        end = archive.directory_start
        footer = archive.at(max(0, end - 24), 24)
        size = 8 + int.from_bytes(footer[:8], "little")
        self._start = end - size
        adjoins = end + archive.directory_size == archive.end_record_start
        if not (footer.endswith(_MAGIC) and adjoins and 32 <= size <= end):
            return
        if archive.at(self._start, 8) != footer[:8]:
            return
        position, end = self._start + 8, end - 24
        for _ in range(limits.SIGNING_BLOCK_PAIRS):
            length, identifier = struct.unpack("<QI", archive.at(position, 12))
            if length < 4 or position + 8 + length > end:
                return
            if identifier in _SCHEMES and _SCHEMES[identifier] not in self.schemes:
                within(length, limits.SIGNING_BLOCK_BYTES, "The signing block")
                self.schemes[_SCHEMES[identifier]] = archive.at(position + 12, length - 4)
            position += 8 + length
        raise limits.Unreadable("The signing block has too many entries.")

    def verify(self, scheme: str, min_sdk: int) -> list[Signer]:
        """A scheme's signers. Those of v3 and v3.1 are ordered by their Android versions."""
        records = _Fields(self.schemes[scheme]).records()
        check(0 < len(records) <= limits.SIGNERS, f"{scheme} has {len(records)} signers.")
        signers = [self._signer(record, scheme, min_sdk) for record in records]
        if scheme != "v2":
            signers.sort(key=lambda signer: signer.max_sdk)
            _check_succession(signers, scheme)
        return signers

    def _signer(self, record: _Fields, scheme: str, min_sdk: int) -> Signer:
        ranged = scheme != "v2"
        signed = record.string()
        levels = (record.number(), record.number()) if ranged else (max(min_sdk, 24), NEWEST_SDK)
        check(levels[0] <= levels[1] <= NEWEST_SDK, f"The {scheme} signer fits no Android version.")
        signatures = [(each.number(), each.string()) for each in record.records()]
        key, chosen = record.string(), _to_verify([each for each, _ in signatures], *levels)
        check(chosen, f"The {scheme} signature uses no algorithm that Android supports.")
        for index in chosen:
            identifier, signature = signatures[index]
            kind, digest, _ = _ALGORITHMS[identifier]
            genuine = verifies(key, kind, digest, signature, signed)
            check(genuine, f"The {scheme} signature was not made with the signer's key.")

        fields, altered = _Fields(signed), f"The {scheme} signature was changed after signing."
        digests = [(each.number(), each.string()) for each in fields.records()]
        check([each for each, _ in digests] == [each for each, _ in signatures], altered)
        certificate = X509(fields.records()[0].rest())
        check(certificate.has_key(key), f"The {scheme} certificate belongs to another key.")
        check(not ranged or (fields.number(), fields.number()) == levels, altered)
        attributes = [(each.number(), each.rest()) for each in fields.records()]
        lineages = [value for name, value in attributes if ranged and name == _LINEAGE]
        lineage = _lineage(lineages[-1], certificate) if lineages else []
        for index in chosen:
            identifier, expected = digests[index]
            _, digest, verity = _ALGORITHMS[identifier]
            if (digest, verity) not in self._digests:
                self._digests[digest, verity] = self._content_digest(digest, verity)
            intact = self._digests[digest, verity] == expected
            check(intact, f"The file does not match its {scheme} signature.")
        return Signer(certificate, *levels, attributes, lineage)

    def _content_digest(self, algorithm: str, verity: bool) -> bytes:
        if verity:
            return self._verity_digest()
        digests = []
        for chunk in self._chunks():
            hashing = hashlib.new(algorithm, b"\xa5" + struct.pack("<I", len(chunk)))
            hashing.update(chunk)
            digests.append(hashing.digest())
        head = b"\x5a" + struct.pack("<I", len(digests))
        return hashlib.new(algorithm, head + b"".join(digests)).digest()

    def _verity_digest(self) -> bytes:
        """The root of the Merkle tree, and the number of bytes under it."""
        check(self._start % _PAGE == 0, "The signing block does not start at a multiple of 4 KB.")
        leaves, rest, size = [], b"", 0
        for chunk in self._chunks():
            size, rest = size + len(chunk), rest + chunk
            whole = len(rest) - len(rest) % _PAGE
            leaves.append(_page_digests(rest[:whole]))
            rest = rest[whole:]
        level = _page_digests(b"".join(leaves) + _page_digests(rest))
        while len(level) > hashlib.sha256().digest_size:
            level = _page_digests(level)
        return level + struct.pack("<Q", size)

    def _chunks(self) -> Iterator[bytes]:
        """The file as it was before this block was put in, a megabyte at a time."""
        archive = self._archive
        for start, end in (0, self._start), (archive.directory_start, archive.end_record_start):
            for position in range(start, end, limits.MB):
                yield archive.at(position, min(limits.MB, end - position))
        record = archive.at(archive.end_record_start, limits.MB)
        yield record[:16] + struct.pack("<I", self._start) + record[20:]


def _page_digests(data: bytes) -> bytes:
    pages = (
        data[start : start + _PAGE].ljust(_PAGE, b"\0") for start in range(0, len(data), _PAGE)
    )
    return b"".join(hashlib.sha256(bytes(8) + page).digest() for page in pages)  # 8 bytes of salt


def _to_verify(identifiers: list[int], min_sdk: int, max_sdk: int) -> list[int]:
    """The places of the signatures that Android checks: the strongest that each version knows."""
    known = {place: _ALGORITHMS[n] for place, n in enumerate(identifiers) if n in _ALGORITHMS}
    plain = [place for place, algorithm in known.items() if not algorithm.verity]
    plain.sort(key=lambda place: known[place].digest != "sha512")
    verity = [place for place, algorithm in known.items() if algorithm.verity and max_sdk >= 28]
    return plain[:1] + verity[:1] if plain or min_sdk >= 28 else []


def _lineage(proof: bytes, current: X509) -> list[X509]:
    """The certificates in a proof of rotation, where each key has signed the next one."""
    fields, broken = _Fields(proof), "The proof of key rotation is not valid."
    check(fields.number() == 1, broken)
    certificates: list[X509] = []
    identifier = 0
    for node in map(_Fields, fields.strings()):
        signed, _, next_identifier = node.string(), node.number(), node.number()
        signature, content = node.string(), _Fields(signed)
        certificate = X509(content.string())
        if certificates:
            check(content.number() == identifier and identifier in _ALGORITHMS, broken)
            kind, digest, _ = _ALGORITHMS[identifier]
            check(verifies(certificates[-1].key, kind, digest, signature, signed), broken)
        certificates.append(certificate)
        identifier = next_identifier
    encoded = [certificate.encoded for certificate in certificates]
    check(len(set(encoded)) == len(encoded) and encoded[-1:] == [current.encoded], broken)
    return certificates


def _check_succession(signers: list[Signer], scheme: str) -> None:
    """Signers for different Android versions leave no gap, and share one history."""
    for earlier, later in pairwise(signers):
        preview = any(name == _FOR_PREVIEW for name, _ in later.attributes)
        follows = later.min_sdk - earlier.max_sdk in ((0, 1) if preview else (1,))
        check(follows, f"The Android versions of the {scheme} signers overlap or leave a gap.")
    histories = [[each.encoded for each in signer.lineage] for signer in signers if signer.lineage]
    for shorter, longer in pairwise(histories):
        check(longer[: len(shorter)] == shorter, "The proofs of key rotation disagree.")
