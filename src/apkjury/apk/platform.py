"""Facts about Android itself."""

from functools import cache
from pathlib import Path

# The packages of the classes that a device supplies.
FRAMEWORK_PACKAGES = (
    "android/",
    "com/android/",
    "dalvik/",
    "java/",
    "javax/",
    "jdk/",
    "junit/",
    "libcore/",
    "org/apache/commons/logging/",
    "org/apache/http/",
    "org/json/",
    "org/w3c/",
    "org/xml/",
    "org/xmlpull/",
    "sun/",
)


@cache
def protection_levels() -> dict[str, str]:
    """Each platform permission's full name, to `normal`, `dangerous`, `signature` or `internal`."""
    lines = Path(__file__).with_name("permissions.tsv").read_text("utf-8").splitlines()
    return dict(line.split("\t") for line in lines if not line.startswith("#"))
