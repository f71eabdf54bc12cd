"""Lists of known apps: indicators of compromise, and apps that are allowed."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec

from apkjury.apk.notes import shown_path
from apkjury.errors import UserError, require
from apkjury.files import read_text, sha256_of
from apkjury.results.apps import App
from apkjury.text import counted, listed

MOST_BYTES = 1 << 30
_ALGORITHMS = {32: "md5", 40: "sha1", 64: "sha256"}
# Plain, or as keytool prints a fingerprint.
_HEX = re.compile(r"(?<![0-9a-z])(?:[0-9a-f]{24,}|[0-9a-f]{2}(?::[0-9a-f]{2}){11,})(?![0-9a-z])")
_ONE_HASH = re.compile("[0-9a-f]{24,}")
_PACKAGE = re.compile(r"""(?:package:)?["']?([a-z]\w*(?:\.[a-z]\w*)+)["']?""", re.I | re.ASCII)
_CELL = re.compile(r"[^\s,;]+")
_COMMENT = re.compile(r"(?:^|\s)#.*")
_COMPARISON = re.compile(r"""\b([a-z0-9-]{1,40}:[\w.'"-]{1,80})\s*=\s*'((?:[^'\\]|\\.)*)'""")


def _lines(text: str) -> Iterator[tuple[int, str, list[str]]]:
    """Each line that is not empty or a comment, after its number and before the hashes in it."""
    for number, whole in enumerate(text.lower().split("\n"), 1):
        if line := (_COMMENT.sub("", whole) if "#" in whole else whole).strip():
            if _ONE_HASH.fullmatch(line):  # the usual line, of which a feed has millions
                yield number, line, [line]
            else:
                yield number, line, [each.replace(":", "") for each in _HEX.findall(line)]


class _Places:
    """Where each hash or package is listed. Few are ever found, so a line is worded only then."""

    def __init__(self) -> None:
        self.files: list[tuple[str, Mapping[str, int | str]]] = []
        """Each file's name, and for each entry its line, or else the malware that it names."""

    def get(self, key: str) -> str | None:
        for name, entries in reversed(self.files):
            if isinstance(place := entries.get(key), int):
                return f"{name}, line {place}"
            if place is not None:
                return f"{place}, in {name}" if place else name
        return None


class AllowList:
    """The SHA-256 of trusted files and of trusted signers' certificates."""

    def __init__(self, paths: Iterable[Path]) -> None:
        self._sources = _Places()
        for path in paths:
            name, numbers = shown_path(path), dict[str, int]()
            for count, (number, line, hashes) in enumerate(_lines(read_text(path, MOST_BYTES))):
                if strong := [digest for digest in hashes if len(digest) == 64]:
                    numbers[strong[0]] = number
                elif count or hashes or not re.search("sha|hash|signer", line):  # not a header
                    raise UserError(
                        f"{name}, line {number}: expected the SHA-256 of a file or of a signer's "
                        "certificate, which has 64 hexadecimal digits. Package names and shorter "
                        "hashes can be forged."
                    )
            self._sources.files.append((name, numbers))

    def by_hash(self, app: App, splits: Sequence[Path] = ()) -> str | None:
        """Why the app is allowed, if its file and each of its loose splits is listed."""
        if place := self._sources.get(app.sha256):
            with suppress(OSError):
                if all(self._sources.get(sha256_of(split)) for split in splits):
                    return f"Allowed by its hash ({place})."
        return None

    def by_signer(self, app: App) -> str | None:
        """Why the app is allowed, if a listed key really signed it and is not a public one."""
        for certificate in app.signature.certificates if app.signature else ():
            if (place := self._sources.get(certificate.sha256)) and not certificate.test_key:
                return f"Allowed by its signer ({place})."
        return None


class _StixObject(msgspec.Struct):
    type: str
    id: str = ""
    name: str = ""
    pattern: str = ""
    revoked: bool = False
    source_ref: str = ""
    target_ref: str = ""


class _StixBundle(msgspec.Struct):
    objects: list[_StixObject]


def _stix_entry(path: str, value: str) -> tuple[str, str] | None:
    """The kind and the key of a comparison that can be checked."""
    value = value.strip().lower()
    digest = value.replace(":", "")
    if path == "app:id":
        return "package", value
    if path.startswith("file:hashes.") and len(digest) in _ALGORITHMS:
        return "file", digest
    if path.startswith("app:cert.") and len(digest) in (40, 64):
        return "certificate", digest
    return None


class Indicators:
    """Known bad files, packages and certificates, each with the place that lists it."""

    def __init__(self, paths: Iterable[Path]) -> None:
        self._files, self._certificates, self._packages = _Places(), _Places(), _Places()
        self.notes: list[str] = []
        """What the lists hold that is not checked."""
        for path in paths:
            text = read_text(path, MOST_BYTES)
            # Read as a plain list, a damaged bundle would silently lose its packages.
            is_stix = text.lstrip().startswith("{") or '"objects":' in text
            read = self._read_stix if is_stix else self._read_list
            read(shown_path(path), text)
        self._lengths = sorted({len(each) for _, found in self._files.files for each in found})

    def _read_list(self, name: str, text: str) -> None:
        digests, packages, skipped = dict[str, int](), dict[str, int](), list[int]()
        for count, (number, line, hashes) in enumerate(_lines(text)):
            if usable := [digest for digest in hashes if len(digest) in _ALGORITHMS]:
                for digest in usable:
                    digests[digest] = number
            elif hashes:
                raise UserError(
                    f"{name}, line {number}: a hash has 32, 40 or 64 hexadecimal digits. Is this "
                    "one cut short?"
                )
            elif match := next(filter(None, map(_PACKAGE.fullmatch, _CELL.findall(line))), None):
                packages[match[1]] = number
            elif count or "://" in line:  # The first line may be a header.
                skipped.append(number)
        # A plain list does not say what a hash is of.
        self._keep(name, digests, digests, packages)
        require(
            digests or packages,  # An empty file is more often a failed download than good news.
            f"{name} has no hash or package name. Give a text file with one on each line, or a "
            "STIX 2 bundle.",
        )
        if skipped:
            self.notes.append(
                f"Skipped {counted(len(skipped), 'line')} of {name} with no hash or package name: "
                f"{listed(skipped)}."
            )

    def _read_stix(self, name: str, text: str) -> None:
        try:
            objects = msgspec.json.decode(text, type=_StixBundle).objects
        except (msgspec.DecodeError, RecursionError) as error:
            raise UserError(f"{name} is not a STIX 2 bundle: {error}.") from None
        families = {each.id: each.name for each in objects if each.type == "malware"}
        indicated = {e.source_ref: e.target_ref for e in objects if e.target_ref in families}
        found, unchecked = 0, Counter[str]()
        entries: dict[str, dict[str, str]] = {"file": {}, "certificate": {}, "package": {}}
        for indicator in (e for e in objects if e.pattern and not e.revoked):
            family = families.get(indicated.get(indicator.id, ""), indicator.name)
            comparisons = _COMPARISON.findall(indicator.pattern)
            # Of several things that must all hold, only a file's hash is enough by itself.
            needs_all = re.search(r"\b(AND|FOLLOWEDBY)\b", _COMPARISON.sub("", indicator.pattern))
            usable = [pair for pair in comparisons if not needs_all or "file:hashes" in pair[0]]
            if checked := [entry for pair in usable if (entry := _stix_entry(*pair))]:
                for kind, key in checked:
                    entries[kind][key] = family
                found += 1
            else:
                unchecked[comparisons[0][0].partition(":")[0] if usable else "other"] += 1
        self._keep(name, *entries.values())
        require(found or unchecked, f"{name} holds no indicator.")
        if unchecked:
            kinds = listed(f"{count:,} {kind}" for kind, count in unchecked.most_common())
            self.notes.append(
                f"Only hashes, packages and certificates are checked, so these indicators of "
                f"{name} were not: {kinds}."
            )

    def _keep(self, name: str, *found: Mapping[str, int | str]) -> None:
        kinds = self._files, self._certificates, self._packages
        for places, entries in zip(kinds, found, strict=True):
            places.files.append((name, entries))

    def of_files(self, sha256: str | None, paths: Sequence[Path]) -> list[str]:
        """Evidence from the hashes of an app's files. `sha256` is that of the first, if read."""
        digests = [sha256] if sha256 else []
        for place, path in enumerate(paths if sha256 else ()):
            for length in (each for each in self._lengths if place or each != 64):
                with suppress(OSError), path.open("rb") as file:
                    digests.append(hashlib.file_digest(file, _ALGORITHMS[length]).hexdigest())
        return [f"file:{each} ({where})" for each in digests if (where := self._files.get(each))]

    def of_app(self, app: App) -> list[str]:
        """Evidence from an app's package and its verified signers, past ones too."""
        place, signature = self._packages.get(app.package.lower()), app.signature
        evidence = [f"package:{app.package} ({place})"] if place else []
        for each in (*signature.certificates, *signature.past_certificates) if signature else ():
            for digest in each.sha256, each.sha1:
                if place := self._certificates.get(digest):
                    evidence.append(f"certificate:{digest} ({place})")
        return evidence
