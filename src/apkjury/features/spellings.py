"""Column names that say by themselves what they mean."""

import re

from apkjury.features.feature import Kind
from apkjury.features.keys import Key, dotted_key

_PREFIXED = re.compile(r"([a-z_]+) ?::? ?(.*)", re.IGNORECASE)
_KINDS: dict[str, Kind] = {
    "permission": "permission",
    "intent": "intent",
    "activity": "component",
    "service": "component",
    "receiver": "component",
    "provider": "component",
    "hardware": "hardware",
    "api": "api",
    "apicall": "api",
    "api_call": "api",
    "string": "string",
    "syscall": "syscall",
}
# `Lpkg/Class;->name` or `Lpkg/Class.name`, perhaps with a signature, which is ignored.
_SLASHED_METHOD = re.compile(r"(?i:L?)([^;.(/]+/[^;.(]+)(?:;? ?-> ?|;?\.)([^.(/]+)(?:\(.*)?")
_DOTTED_METHOD = re.compile(
    r"L?((?:android|dalvik|javax?|org)(?:\.[a-z0-9]+)*\.[A-Z][\w$]*)\.(<init>|[a-z]\w*)(?:\(.*)?"
)
_METHOD_START = re.compile(r"l?(android|com|dalvik|javax?|org)/|l.*;->", re.IGNORECASE)
_DOTTED = re.compile(r"[a-z]\w*(\.\w+){2,}", re.IGNORECASE)
_INTENT = re.compile(r"\.(action|intent)\.|^android\.(?!hardware|software).*\.[a-z]+_[a-z_]+$")


def spelled_key(text: str) -> Key | None:
    """The key of a name with a prefix (`Intent::MAIN`) or in full; None for any other."""
    if (match := _PREFIXED.fullmatch(text)) and match[1].lower() in _KINDS:
        return _prefixed_key(match[1].lower(), match[2])
    if (_METHOD_START.match(text) or "/" not in text) and (method := method_parts(text)):
        return _method_key(method)
    return _full_name_key(text) if _DOTTED.fullmatch(text) else None


def method_parts(text: str) -> tuple[str, str] | None:
    """The class, as `java/lang/Runtime`, and the name of a method that is spelled in full."""
    if match := _SLASHED_METHOD.fullmatch(text) or _DOTTED_METHOD.fullmatch(text):
        return match[1].replace(".", "/"), match[2]
    return None


def without_prefix(text: str) -> str:
    """A column name less its `kind:`."""
    match = _PREFIXED.fullmatch(text)
    return match[2] if match and match[1].lower() in _KINDS else text


def _prefixed_key(prefix: str, text: str) -> Key | None:
    kind = _KINDS[prefix]
    if kind in ("permission", "intent"):
        return dotted_key(kind, text)
    if not text:
        return None
    if kind == "api":
        if text[0] in "Ll" and ";->" in text and "(" not in text:
            return kind, text.lower()
        method = method_parts(text)
        return _method_key(method) if method else None
    if kind == "component":
        return (kind, f"{prefix}:{text.lower()}") if "." in text else None
    return kind, text if kind == "string" else text.lower()


def _method_key(method: tuple[str, str]) -> Key:
    return "api", "l{};->{}".format(*method).lower()


def _full_name_key(text: str) -> Key | None:
    lower = text.lower()
    if ".permission." in lower:
        return dotted_key("permission", text)
    if _INTENT.search(lower):
        return dotted_key("intent", text)
    # `android.hardware.Camera` is a class.
    if lower.startswith(("android.hardware.", "android.software.")) and text in (
        lower,
        text.upper(),
    ):
        return "hardware", lower
    return None
