"""From a file to the facts of an app. Nothing in the app is ever run."""

import re
import tempfile
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import IO, TYPE_CHECKING, Literal

from apkjury.apk import dex, limits
from apkjury.apk.archive import Archive, Entry
from apkjury.apk.attributes import AttributeReader
from apkjury.apk.binary_xml import Element, parse
from apkjury.apk.embedded import Embedded
from apkjury.apk.limits import NotAnApp, Unreadable, within
from apkjury.apk.manifest import MANIFEST, Manifest, label_of, read_manifest
from apkjury.apk.notes import Notes, shown_path
from apkjury.apk.platform import protection_levels
from apkjury.apk.resources import Resources
from apkjury.files import sha256_of
from apkjury.results.apps import INSIDE, App, Signature
from apkjury.text import listed

if TYPE_CHECKING:
    from apkjury.apk.details import Details

_LARGE_FILE, _BUFFER = 64 * limits.MB, 32 << 10
# Older devices check the v1 signature, which hashes each file. A kept one is not inflated again.
_V2_SINCE, _KEPT_FOR_V1 = 24, 24 * limits.MB
_DEX = re.compile(r"classes([2-9]|[1-9][0-9]{1,8})?\.dex")
_BUNDLE_MANIFEST = f"base/manifest/{MANIFEST}"


def read_app(
    path: Path, lookup: dex.Lookup, *, features_only: bool = False, splits: Sequence[Path] = ()
) -> App:
    """Read an APK, bundle or split set, or raise `Unreadable`. `scanning.workers` isolates this.

    `features_only` saves the search for the label, the signer and embedded files. `splits` are the
    other parts of the app whose base APK is `path`; the path, size and hash stay the base's.
    """
    embedded = Embedded(partial(_read_payload, lookup), details=lookup.details)
    reading = _Reading(lookup, embedded, features_only=features_only)
    with path.open("rb", _BUFFER) as file:
        archive = Archive(file, reading.notes)
        within(archive.length, limits.FILE_BYTES, "The file")
        sha256 = _hashing(path, archive)
        if _is_app(archive):
            reading.add_app(archive)
        else:
            reading.add_split_set(archive)
        within(len(splits), limits.PARTS, "The split set", "parts")
        for split in splits:
            with split.open("rb") as part:
                reading.add_part(part, shown_path(Path(split.name)))
        return reading.app(shown_path(path), sha256(), archive.length)


def _read_payload(
    lookup: dex.Lookup, name: str, sha256: str, content: Archive | bytes, embedded: Embedded
) -> App:
    reading = _Reading(lookup, embedded, is_payload=True)
    if isinstance(content, bytes):
        reading.add_dex(name.rpartition(INSIDE)[2], content)
        return reading.app(name, sha256, len(content))
    if not _is_app(content):
        raise NotAnApp(f"The archive holds no {MANIFEST}.")
    reading.add_app(content)
    return reading.app(name, sha256, content.length)


def _is_app(archive: Archive) -> bool:
    return MANIFEST in archive.entries or _BUNDLE_MANIFEST in archive.entries


def identify(path: Path) -> tuple[str, int | None, str | None]:
    """An APK's package, version code and split name, which is None for a base APK."""
    notes = Notes()
    with path.open("rb") as file:
        archive = Archive(file, notes)
        if MANIFEST not in archive.entries:
            raise NotAnApp(f"The archive holds no {MANIFEST}.")
        manifest = _apk_manifest(archive, AttributeReader(Resources(archive), notes))
    return manifest.package, manifest.version_code, manifest.split


def _apk_manifest(archive: Archive, values: AttributeReader) -> Manifest:
    content = archive.read(archive.entries[MANIFEST], limits.MANIFEST_BYTES)
    return read_manifest(parse(content, values.notes), values)


def _root(document: bytes) -> Element:
    return parse(document, Notes())[0]


def _hashing(path: Path, archive: Archive) -> Callable[[], str]:
    """What gives a file's hash. A large file is hashed in a thread, while it is parsed."""
    if archive.length < _LARGE_FILE:
        return archive.sha256
    from concurrent.futures import ThreadPoolExecutor  # slow to import, and seldom needed

    return ThreadPoolExecutor(1).submit(sha256_of, path).result


class _Reading:
    """The union of an app's parts."""

    def __init__(
        self,
        lookup: dex.Lookup,
        embedded: Embedded,
        *,
        features_only: bool = False,
        is_payload: bool = False,
    ) -> None:
        self._embedded, self._features_only, self._is_payload = embedded, features_only, is_payload
        self.notes = embedded.notes
        self._form: Literal["apk", "bundle", "dex"] = "apk"
        self._label: str | None = None
        self._code = dex.Code(lookup, self.notes)
        self._manifests: list[Manifest] = []
        self._signatures: list[Signature] = []
        self._code_bytes = 0
        self._totals = Counter[str]()
        self._details: Details | None = None
        if lookup.details:
            from apkjury.apk import details

            self._details = details.Details(self.notes, embedded.budget)
            self._code.on_strings = self._details.add_strings

    def add_split_set(self, archive: Archive) -> None:
        parts = _parts(archive)
        for entry in parts:
            with tempfile.TemporaryFile() as file:
                file.writelines(archive.pieces(entry))
                self.add_part(file, entry.name, encrypted=entry.encrypted)
        if all(manifest.split for manifest in self._manifests):
            raise Unreadable("The split set lacks its base APK.")
        self._search(archive, parts)

    def add_part(self, file: IO[bytes], name: str, *, encrypted: bool = False) -> None:
        try:
            part = Archive(file, self.notes)
            within(part.length, limits.FILE_BYTES, "The file")
            if MANIFEST not in part.entries:
                raise Unreadable("It has no manifest, and nested archives are not opened.")
            self._add_apk(part)
        except Unreadable as error:
            locked = " The archive may have a password." if encrypted else ""
            raise Unreadable(f"In {name}: {error}{locked}") from error
        self.notes.add("A split set, read as the union of its parts", name)
        apps = {each.package for each in self._manifests}
        if len(apps) == 1:  # A set may have several bases, for several devices, but of one version.
            apps = {f"version {each.version_code}" for each in self._manifests if not each.split}
        if len(apps) > 1:
            raise Unreadable(f"The archive holds several apps ({listed(sorted(apps))}). Unpack it.")

    def add_app(self, archive: Archive) -> None:
        (self._add_apk if MANIFEST in archive.entries else self._add_bundle)(archive)

    def add_dex(self, name: str, data: bytes) -> None:
        """A DEX file by itself, which has no manifest."""
        self._form, self._code_bytes = "dex", len(data)
        self._manifests.append(Manifest("", None, None, None))
        self._code.add(name, data)

    def _add_apk(self, archive: Archive) -> None:
        values = AttributeReader(Resources(archive), self.notes)
        manifest = _apk_manifest(archive, values)
        if manifest.min_sdk < _V2_SINCE and not self._features_only:
            archive.room = _KEPT_FOR_V1
        self._add_manifest(manifest, values)
        if self._details:
            self._details.add_part(manifest, values.quiet(), archive, "", _root)
        self._count_files(archive)
        self._search(archive, [archive.entries[MANIFEST], *self._add_code(archive)])
        if not self._features_only:
            from apkjury.apk.signing.verification import verify  # `extract` needs no cryptography.

            self._signatures.append(verify(archive, manifest))

    def _add_bundle(self, archive: Archive) -> None:
        """Each module becomes a split, so the bundle is read as the set that a store would make."""
        from apkjury.apk import bundle

        self._form, analysed = "bundle", []
        values = AttributeReader(bundle.BundleResources(archive), self.notes)
        for folder in bundle.modules(archive):
            entry = archive.entries[folder + bundle.MANIFEST]
            root = bundle.parse(archive.read(entry, limits.MANIFEST_BYTES))
            manifest = read_manifest([root], values)
            manifest.split = None if folder == bundle.BASE else folder[:-1]
            self._add_manifest(manifest, values)
            if self._details:
                self._details.add_part(manifest, values.quiet(), archive, folder, bundle.parse)
            analysed += [entry, *self._add_code(archive, folder + "dex/")]
            self.notes.add("An app bundle, read as the union of its modules", folder[:-1])
        self._count_files(archive)
        self._search(archive, analysed)
        if not self._features_only:
            from apkjury.apk.signing.verification import verify

            self._signatures = [verify(archive, None)] * len(self._manifests)

    def _add_manifest(self, manifest: Manifest, values: AttributeReader) -> None:
        self._manifests.append(manifest)
        self._count_filters(manifest)
        if not (self._features_only or manifest.split or self._label):
            self._label = label_of(manifest, values)

    def _add_code(self, archive: Archive, folder: str = "") -> list[Entry]:
        files = {
            int(match[1] or 1): entry
            for name, entry in archive.entries.items()
            if name.startswith(folder) and (match := _DEX.fullmatch(name, len(folder)))
        }
        size = sum(entry.size for entry in files.values())
        if self._is_payload:
            self._embedded.budget.spend(size)
        self._code_bytes += size
        within(self._code_bytes, limits.CODE_BYTES, "The inflated size of the code")
        for place, (number, entry) in enumerate(sorted(files.items()), 1):
            data = archive.read(entry, limits.DEX_BYTES)
            if data.startswith(dex.MAGIC):
                self._code.add(entry.name, data)
            elif number == 1:
                raise Unreadable(f"{entry.name} is damaged: it is no DEX file.")
            else:
                self.notes.add("Named .dex but no DEX file, not analysed", entry.name)
            if place != number:
                self.notes.add("Code after a gap in the DEX numbering, read anyway", entry.name)
            del data  # before the next one is inflated
        return list(files.values())

    def _count_files(self, archive: Archive) -> None:
        self._totals["files"] += len(archive.entries)
        self._totals["unpacked_bytes"] += sum(entry.size for entry in archive.entries.values())

    def _count_filters(self, manifest: Manifest) -> None:
        for component in (each for each in manifest.components if each.filters):
            actions = {action for each in component.filters for action in each.actions}
            self._totals["intent_filters"] += len(component.filters)
            self._totals[f"{component.kind}_with_filters"] += 1
            self._totals[f"{component.kind}_actions"] += len(actions)

    def _search(self, archive: Archive, analysed: list[Entry]) -> None:
        if not self._features_only:
            self._embedded.search(archive, {entry.name for entry in analysed})

    def _note_whole(self, base: Manifest) -> None:
        if base.split:
            self.notes.add("Only one part of a split set, so the rest is unseen", base.split)
        if not self._code_bytes:
            self.notes.add("The app has no DEX code")

    def _signature(self) -> Signature | None:
        if not self._signatures:
            return None
        from apkjury.apk.signing.verification import of_app

        return of_app(self._manifests, self._signatures, self.notes)

    def app(self, path: str, sha256: str, size: int) -> App:
        parts = self._manifests
        base = min(parts, key=lambda manifest: bool(manifest.split))
        self._note_whole(base)
        signature = self._signature()
        apis, indirect_apis = self._code.framework_methods()
        permissions = sorted({name for part in parts for name in part.permissions})
        ending = {name: last for name, last in sorted(base.permissions.items()) if last}
        own = {name: level for part in parts for name, level in part.own_levels.items()}
        platform = protection_levels()
        levels = {name: platform.get(name) or own.get(name, "unknown") for name in permissions}
        named = {(each.kind, each.name) for part in parts for each in part.components if each.name}
        components: dict[str, list[str]] = {}
        for kind, name in sorted(named):
            components.setdefault(kind, []).append(name)
        guards: dict[str, list[str]] = {}
        for each in (each for part in parts for each in part.components):
            if each.guard and each.name:
                guards.setdefault(each.guard, []).append(each.name)
        app = App(
            path=path,
            sha256=sha256,
            size=size,
            form=self._form,
            package=base.package,
            label=self._label,
            version_name=base.version_name,
            version_code=base.version_code,
            min_sdk=base.min_sdk if base.package else None,
            target_sdk=base.target_sdk if base.package else None,
            flags=sorted(base.flags),
            signers=signature.signers if signature else [],
            signature=signature,
            permissions=permissions,
            protection_levels=levels,
            permission_max_sdk=ending,
            intents=sorted({name for part in parts for name in part.intents()}),
            components=components,
            guards=guards,
            totals=dict(sorted(self._totals.items())),
            hardware=sorted({name for part in parts for name in part.hardware}),
            apis=apis,
            indirect_apis=indirect_apis,
            library_methods=sorted(self._code.library_methods),
            strings=sorted(self._code.strings),
            embedded={kind: sorted(names) for kind, names in sorted(self._embedded.names.items())},
            embedded_files=sorted(self._embedded.files, key=lambda file: file.name),
            payloads=sorted(self._embedded.payloads, key=lambda payload: payload.path),
        )
        if self._details:
            self._details.fill(app, self._code)
        app.notes = self.notes.sentences()
        return app


def _parts(archive: Archive) -> list[Entry]:
    """The APKs inside an archive that has no manifest of its own."""
    if "BundleConfig.pb" in archive.entries:
        raise Unreadable("The app bundle lacks its base module.")
    parts = [
        entry
        for name, entry in sorted(archive.entries.items())
        if name.lower().endswith(".apk") and not name.startswith("__MACOSX/")
    ]
    if not parts and any(entry.encrypted for entry in archive.entries.values()):
        raise Unreadable("The archive has a password, and may hold apps. Unpack it.")
    if not parts:
        raise NotAnApp(f"The archive holds no {MANIFEST} and no APK.")
    within(len(parts), limits.PARTS, "The split set", "parts")
    most = min(limits.FILE_BYTES, max(64 * limits.MB, limits.PART_RATIO * archive.length))
    within(sum(entry.size for entry in parts), most, "The inflated size of the split set")
    return parts
