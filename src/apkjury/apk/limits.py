"""The most that one app may ask of the reader, and the errors for apps that cannot be read."""

from pathlib import Path

from apkjury.errors import UserError

MB = 1 << 20

FILE_BYTES = 8192 * MB
ENTRIES = 250_000
DIRECTORY_BYTES = 64 * MB
MANIFEST_BYTES = 32 * MB
MANIFEST_ITEMS = 500_000
DEX_BYTES = 128 * MB
CODE_BYTES = 1024 * MB
DEX_ROWS = 1_000_000
METHODS = 200_000
PARTS = 500
# An APK is compressed already, so a part of a split set that inflates this much is a bomb.
PART_RATIO = 50
# Past these, only the values that the manifest takes from the resources are missing.
RESOURCE_BYTES = 128 * MB
RESOURCE_CHUNKS = 100_000
# For all that one app embeds. Past these, a file is listed as unread.
EMBEDDED_DEPTH = 4
EMBEDDED_BYTES = 512 * MB
GZIP_BYTES = 128 * MB
EMBEDDED_ARCHIVES = 2_000
PAYLOADS = 100
# Past this, a file is not searched for an archive inside it. A stored one counts a sixteenth.
CARRIER_BYTES = 64 * MB
# Past these, `inspect` leaves out an embedded file's hash, the icon, or further URLs and calls.
HASHED_BYTES = 2048 * MB
SEARCHED_BYTES = 256 * MB
ICON_BYTES = 256 << 10
ICON_PIXELS = 1024
URLS = 10_000
URL_CANDIDATES = 500_000
CALLS = 20_000
# Past these, the signature is left unchecked. Android itself refuses more than ten signers.
SIGNERS = 10
SIGNING_BLOCK_BYTES = 16 * MB
SIGNING_BLOCK_PAIRS = 10_000
SIGNATURE_ITEMS = 100
JAR_LISTING_BYTES = 32 * MB
JAR_LISTING_LINES = 2_000_000
PROCESS_BYTES = 2048 * MB
# The time for one app, and how much more a large file gets.
SECONDS = 60.0
SECONDS_PER_MB = 0.1


class Unreadable(UserError):
    """The file cannot be read as Android would read it, so it must not be scored."""


class NotAnApp(Unreadable):
    """The file is plainly something else."""


def size_of(path: Path) -> int:
    """0 for a file that cannot be found."""
    try:
        return path.stat().st_size
    except (OSError, ValueError):
        return 0


def seconds_for(path: Path) -> float:
    """The time allowed for reading a file."""
    return SECONDS + SECONDS_PER_MB * min(size_of(path), FILE_BYTES) / MB


def within(amount: int, limit: int, what: str, unit: str = "") -> None:
    """Refuse an app that is past a limit; without a unit, the amounts are bytes."""
    if amount > limit:
        most = f"{limit:,} {unit}" if unit else f"{limit // MB:,} MB"
        raise Unreadable(f"{what} is past the limit of {most}.")
