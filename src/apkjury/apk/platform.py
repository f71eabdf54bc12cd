"""Facts about Android itself."""

import re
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
# Android loads its own class first, so an app that defines one of these still calls the real one.
# Every release has them, so no compiler has a reason to bundle a stub of them.
ALWAYS_SUPPLIED = re.compile(
    rb"L(java/lang/(Class|ClassLoader|Object|ProcessBuilder|Runtime|System|reflect/Method)"
    rb"|java/net/URL|javax/crypto/Cipher|dalvik/system/(Dex|Path)ClassLoader"
    rb"|android/(telephony/(Sms|Telephony)Manager|content/(Context|pm/PackageManager)"
    rb"|hardware/Camera|location/LocationManager|media/AudioRecord|os/Process));"
)


@cache
def protection_levels() -> dict[str, str]:
    """Each platform permission's full name, to `normal`, `dangerous`, `signature` or `internal`."""
    lines = Path(__file__).with_name("permissions.tsv").read_text("utf-8").splitlines()
    return dict(line.split("\t") for line in lines if not line.startswith("#"))
