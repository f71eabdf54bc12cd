"""Who signed an app, and the version name that its resources give, both through `apk-info`."""

import io
import re
import struct
import tempfile
import zipfile
from collections.abc import Sequence
from contextlib import suppress

from apk_info import APK, Signature

from apkjury.apk import limits
from apkjury.apk.archive import Archive
from apkjury.apk.limits import Unreadable
from apkjury.apk.notes import Notes

_NEWEST_FIRST = (Signature.V31, Signature.V3, Signature.V2, Signature.V1)
_CERTIFICATE_FILE = re.compile(r"META-INF/[^/]+\.(RSA|DSA|EC)")
_MOST_CERTIFICATE_FILES = 10
_RESOURCES = "resources.arsc"


def read_identity(
    archive: Archive, manifest: bytes, notes: Notes, *, resolve_version: bool
) -> tuple[list[str], str | None]:
    """The SHA-256 of each signer's certificate, and the version name. No signature is verified."""
    try:
        signatures, version_name = _ask(archive, manifest, resolve_version)
    except (KeyboardInterrupt, OSError):
        raise
    except BaseException:  # A panic in Rust is no `Exception`.
        notes.add("The signature could not be read")
        return [], None
    for scheme in _NEWEST_FIRST:
        for signature in signatures:
            if isinstance(signature, scheme) and signature.certificates:
                return sorted(c.sha256_fingerprint for c in signature.certificates), version_name
    notes.add("No signature was found")
    return [], version_name


def _ask(
    archive: Archive, manifest: bytes, with_resources: bool
) -> tuple[Sequence[object], str | None]:
    """`apk-info` gets a small APK of what it needs: it spends ten bytes on each of resources."""
    names = list(filter(_CERTIFICATE_FILE.fullmatch, archive.entries))[:_MOST_CERTIFICATE_FILES]
    files = {name: archive.read(archive.entries[name], limits.MB) for name in names}
    if with_resources and _RESOURCES in archive.entries:
        with suppress(Unreadable):
            files[_RESOURCES] = archive.read(archive.entries[_RESOURCES], limits.RESOURCE_BYTES)
    block = archive.signing_block()
    if not (files or block):
        return [], None
    with tempfile.NamedTemporaryFile() as excerpt:
        excerpt.write(_zipped({"AndroidManifest.xml": manifest, **files}, block))
        excerpt.flush()
        apk = APK(excerpt.name)
        return apk.get_signatures(), apk.get_version_name()


def _zipped(files: dict[str, bytes], signing_block: bytes) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    # The signing block goes just before the directory, whose offset the last six bytes give.
    content = buffer.getvalue()
    (directory,) = struct.unpack("<I2x", content[-6:])
    end = struct.pack("<I2x", directory + len(signing_block))
    return b"".join((content[:directory], signing_block, content[directory:-6], end))
