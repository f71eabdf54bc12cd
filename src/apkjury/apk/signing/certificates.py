"""X.509 certificates, the ASN.1 that they are written in, and signatures made with their keys.

`cryptography` checks every signature. Its X.509 and PKCS #7 parsers are not used: they accept only
strict DER, while Android accepts BER, and importing them would slow down a small scan.
"""

import hashlib
from functools import lru_cache
from typing import TYPE_CHECKING, Literal, TypeAlias

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import dsa, ec, padding, rsa
from msgspec import Struct

from apkjury.apk import limits
from apkjury.apk.limits import within
from apkjury.results.apps import Certificate

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.asymmetric.types import PublicKeyTypes

KeyKind: TypeAlias = Literal["RSA", "RSA-PSS", "DSA", "EC"]

RSA_KEY = "1.2.840.113549.1.1.1"
_MAX_DEPTH = 32
_LONGEST_NAME = 1000
_CONSTRUCTED, _VERSION_TAG, _EXTENSIONS_TAG = 0x20, 0xA0, 0xA3
_ENCODINGS = {0x14: "latin-1", 0x1C: "utf-32-be", 0x1E: "utf-16-be"}
_NAME_PARTS = {
    "2.5.4.3": "CN",
    "2.5.4.5": "SERIALNUMBER",
    "2.5.4.6": "C",
    "2.5.4.7": "L",
    "2.5.4.8": "ST",
    "2.5.4.9": "STREET",
    "2.5.4.10": "O",
    "2.5.4.11": "OU",
    "0.9.2342.19200300.100.1.25": "DC",
    "1.2.840.113549.1.9.1": "EMAILADDRESS",
}
_KEY_USAGE = "2.5.29.15"
_STANDARD_EXTENSIONS = ("2.5.29.", "1.3.6.1.5.5.7.1.", "2.16.840.1.113730.1.")
# Android's source tree holds the private keys of these, in build/target/product/security.
_AOSP_KEYS = {
    "a40da80a59d170caa950cf15c18c454d47a39b26989d8b640ecd745ba71bf5dc": "testkey",
    "c8a2e9bccf597c2fb6dc66bee293fc13f2fc47ec77bc6b2b0d52c11f51192ab8": "platform",
    "28bbfe4a7b97e74681dc55c2fbb6ccb8d6c74963733f6af6ae74d8c3a6e879fd": "shared",
    "465983f7791f2abeb43ea2cbdc7f21a8260b72bc08a55c839fc1a43bc741a81e": "media",
    "e1dbadce60dc080d15b58a014b0dcf9400e24de23fa00b287a5a982bfebda2ee": "networkstack",
    "abf21f9e2af1d881cc673fddcefa6ed9c269a437bd64b279cf45844cfd589126": "sdk_sandbox",
    "a6ccc500ff0e7421200eb66a7fe174ef1b00e52ca91727070cbedf061ff76c35": "bluetooth",
    "fae9122a8721d6e2a196d2224dffcf773c9127e2bb956cbddb40b009192ffdfd": "nfc",
}


class Invalid(Exception):
    """A signature does not verify. The message says why, as a sentence."""


def check(condition: object, problem: str) -> None:
    if not condition:
        raise Invalid(problem)


class Asn1(Struct, frozen=True, gc=False):
    """One BER value. Damaged input raises `ValueError` or `IndexError`."""

    tag: int
    content: bytes
    encoded: bytes

    @classmethod
    def parse(cls, data: bytes, start: int = 0) -> "Asn1":
        content_start, content_end, end = _bounds(data, start, 0)
        return cls(data[start], data[content_start:content_end], data[start:end])

    @property
    def children(self) -> list["Asn1"]:
        if not self.tag & _CONSTRUCTED:
            raise ValueError("not a sequence or a set")
        values, data, start = list[Asn1](), self.content, 0
        while start < len(data) and len(values) <= limits.SIGNATURE_ITEMS:
            content_start, content_end, end = _bounds(data, start, 0)
            values.append(Asn1(data[start], data[content_start:content_end], data[start:end]))
            start = end
        within(len(values), limits.SIGNATURE_ITEMS, "A list in the signature", "items")
        return values

    @property
    def integer(self) -> int:
        return int.from_bytes(self.content, signed=True)

    @property
    def oid(self) -> str:
        if self.tag != 6 or len(self.content) > 64:
            raise ValueError("not an object identifier")
        return _dotted(self.content)


@lru_cache(256)
def _dotted(oid: bytes) -> str:
    numbers, number = [], 0
    for byte in oid:
        number = number << 7 | byte & 0x7F
        if byte < 0x80:
            numbers.append(number)
            number = 0
    first = min(numbers[0] // 40, 2)
    return ".".join(map(str, (first, numbers[0] - 40 * first, *numbers[1:])))


def _bounds(data: bytes, start: int, depth: int) -> tuple[int, int, int]:
    """Where a value's content starts and ends, and where the value ends."""
    size, content = data[start + 1], start + 2
    if size == 0x80 and depth < _MAX_DEPTH:  # No length is given: two zero bytes end the content.
        end = content
        while data[end] or data[end + 1]:
            end = _bounds(data, end, depth + 1)[2]
        return content, end, end + 2
    if size > 0x80:
        content += size - 0x80
        size = int.from_bytes(data[start + 2 : content])
    elif size == 0x80:
        raise ValueError("nested too deeply")
    if content + size > len(data):
        raise ValueError("cut short")
    return content, content + size, content + size


class X509:
    """What verification needs of a certificate. Like Android, it ignores dates and issuers."""

    def __init__(self, encoded: bytes) -> None:
        within(len(encoded), limits.MB, "A certificate")
        self.encoded = encoded
        body, _, _ = Asn1.parse(encoded).children
        fields = body.children
        serial, _, issuer, _, subject, key, *rest = fields[fields[0].tag == _VERSION_TAG :]
        self.serial, self.issuer, self.key = serial.integer, plain_name(issuer), key.encoded
        self._extensions = [field for field in rest if field.tag == _EXTENSIONS_TAG]
        self._subject = _name_parts(subject)

    def has_key(self, encoded: bytes) -> bool:
        """Whether this is its key, in the certificate's own encoding or in correct DER."""
        if encoded == self.key:
            return True
        from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

        key = _public_key(self.key)
        return encoded == key.public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)

    def may_sign(self) -> bool:
        """Whether its extensions allow it to sign a JAR."""
        for field in self._extensions:
            for extension in field.children[0].children:
                name, *critical, value = extension.children
                if name.oid == _KEY_USAGE and not Asn1.parse(value.content).content[1] & 0xC0:
                    return False  # neither digitalSignature nor nonRepudiation
                unknown = not name.oid.startswith(_STANDARD_EXTENSIONS)
                if unknown and critical and critical[0].integer:
                    return False
        return True

    def record(self) -> Certificate:
        sha256 = hashlib.sha256(self.encoded).hexdigest()
        aosp_key = _AOSP_KEYS.get(sha256)
        return Certificate(
            sha256=sha256,
            sha1=hashlib.sha1(self.encoded).hexdigest(),
            subject=", ".join(map(_written, reversed(self._subject)))[:_LONGEST_NAME],
            debug=("CN", "Android Debug") in self._subject,
            test_key=aosp_key and f"AOSP {aosp_key}",
        )


def plain_name(name: Asn1) -> list[tuple[str, list[str]]]:
    """A name as it is compared: without its letter case, spacing and string types."""
    return [(kind, text.lower().split()) for kind, text in _name_parts(name)]


@lru_cache(1)  # An app's issuer, subject and signer nearly always have the same name.
def _name_parts(name: Asn1) -> tuple[tuple[str, str], ...]:
    pairs = (part.children for group in name.children for part in group.children)
    return tuple(
        (
            _NAME_PARTS.get(kind.oid) or f"OID.{kind.oid}",
            value.content.decode(_ENCODINGS.get(value.tag, "utf-8"), "replace"),
        )
        for kind, value in pairs
    )


def _written(part: tuple[str, str]) -> str:
    """As apksigner prints it: quoted where the text could pass for further parts."""
    kind, text = part
    if text != text.strip() or any(mark in text for mark in ',+=\n<>#;\\"'):
        text = '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'
    return f"{kind}={text}"


@lru_cache(16)  # An app uses one key for all its schemes.
def _public_key(encoded: bytes) -> "PublicKeyTypes":
    """The key in a SubjectPublicKeyInfo."""
    algorithm, bits = Asn1.parse(encoded).children
    if algorithm.children[0].oid == RSA_KEY:
        # Some tools leave out the zero byte that keeps a modulus positive, and Android accepts it.
        n, e = (int.from_bytes(each.content) for each in Asn1.parse(bits.content, 1).children)
        return rsa.RSAPublicNumbers(e, n).public_key()
    # Slow to import, and nearly all apps have RSA keys.
    from cryptography.hazmat.primitives.serialization import load_der_public_key

    try:
        return load_der_public_key(encoded)
    except UnsupportedAlgorithm as error:
        raise Invalid("The signer's key is of a kind that Android does not support.") from error


def verifies(encoded_key: bytes, kind: KeyKind, digest: str, signature: bytes, data: bytes) -> bool:
    """Whether the key's owner signed the data. `digest` is a name such as `sha256`."""
    key, hashing = _public_key(encoded_key), getattr(hashes, digest.upper())()
    try:
        if isinstance(key, rsa.RSAPublicKey) and kind == "RSA":
            key.verify(signature, data, padding.PKCS1v15(), hashing)
        elif isinstance(key, rsa.RSAPublicKey) and kind == "RSA-PSS":
            pss = padding.PSS(padding.MGF1(hashing), hashing.digest_size)
            key.verify(signature, data, pss, hashing)
        elif isinstance(key, ec.EllipticCurvePublicKey) and kind == "EC":
            key.verify(signature, data, ec.ECDSA(hashing))
        elif isinstance(key, dsa.DSAPublicKey) and kind == "DSA":
            key.verify(signature, data, hashing)
        else:
            return False
    except InvalidSignature:
        return False
    return True
