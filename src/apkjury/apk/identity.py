"""Who signed an app, and the version name that its resources give, both through `apk-info`."""

import io
import re
import struct
import tempfile
import zipfile
from contextlib import suppress
from pathlib import Path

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
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "excerpt.apk")
        try:
            path.write_bytes(_excerpt(archive, manifest, resolve_version))
            apk = APK(path)
            signatures, version_name = apk.get_signatures(), apk.get_version_name()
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


def _excerpt(archive: Archive, manifest: bytes, with_resources: bool) -> bytes:
    """A small APK of what is needed: `apk-info` spends ten bytes of memory on each of resources."""
    names = list(filter(_CERTIFICATE_FILE.fullmatch, archive.entries))[:_MOST_CERTIFICATE_FILES]
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as excerpt:
        excerpt.writestr("AndroidManifest.xml", manifest)
        for name in names:
            excerpt.writestr(name, archive.read(archive.entries[name], limits.MB))
        if with_resources and _RESOURCES in archive.entries:
            with suppress(Unreadable):
                resources = archive.read(archive.entries[_RESOURCES], limits.RESOURCE_BYTES)
                excerpt.writestr(_RESOURCES, resources)
    # The signing block goes just before the directory, whose offset the last six bytes give.
    content, block = buffer.getvalue(), archive.signing_block()
    (directory,) = struct.unpack("<I2x", content[-6:])
    end = struct.pack("<I2x", directory + len(block))
    return b"".join((content[:directory], block, content[directory:-6], end))
