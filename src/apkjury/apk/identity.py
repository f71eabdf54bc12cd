"""Who signed an app, and the version name that its resources give, both through `apk-info`."""

from pathlib import Path

from apk_info import APK, Signature

from apkjury.apk import limits
from apkjury.apk.archive import Archive
from apkjury.apk.notes import Notes

_NEWEST_FIRST = (Signature.V31, Signature.V3, Signature.V2, Signature.V1)


def read_identity(path: Path, archive: Archive, notes: Notes) -> tuple[list[str], str | None]:
    """The SHA-256 of each signer's certificate, and the version name. No signature is verified."""
    inflated = (
        entry.size
        for name, entry in archive.entries.items()
        if name == "resources.arsc" or name.startswith("META-INF/")
    )
    if sum(inflated) > limits.RESOURCE_BYTES:
        notes.add("Resources or signatures too large to read, so the signer is unknown")
        return [], None
    try:
        apk = APK(path)
        signatures, version_name = apk.get_signatures(), apk.get_version_name()
    except KeyboardInterrupt:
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
