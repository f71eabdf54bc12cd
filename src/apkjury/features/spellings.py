"""Column names that say by themselves what they mean.

Such a name is either complete (`android.permission.SEND_SMS`), or has the name of a group before
it (`Permission :: SEND_SMS`, `RequestedPermissionList_android.permission.SEND_SMS`). There is no
list of other tools' groups. The last word of a group suggests a kind, and the rest of the name
must be something that an app can have. If it is not, the column is of kind `other`, which `scan`
refuses, so it is never silently 0.
"""

import re
from functools import lru_cache

import msgspec

from apkjury.features.feature import Key
from apkjury.features.kinds import KINDS, Kind, with_dots
from apkjury.features.vocabulary import everyday_words, known_names, system_calls


class Reading(msgspec.Struct, gc=False):
    key: Key
    text: str
    """The column's name without its group."""
    is_used_permission: bool = False
    """Drebin's narrower form of a permission: it is requested, and the code needs it."""


_QUOTED = re.compile(r"""(?:name=)?(['"])(.*)\1""")

# As much of a name's start as could be a group and its separator.
_HEAD = re.compile(r"[A-Za-z][\w .()&:=|>-]{0,80}")
_SEPARATOR = re.compile(r" ?(?P<clear>::|:|=|\||->) ?| - |[_ .-]")
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Za-z][a-z]*")
# With one of these words in its group, a column says something else than "the app has this".
_OTHER_MEANING = re.compile(
    r"\b(no|not|missing|unused|denied|granted|defined|dynamic|observed|n|nr|num|number|total|"
    r"groups?|level|urls?|urldomainlist)\b"
)
_USED_PERMISSION = re.compile(r"(real|used|api)perm|permissions?used")

_IDENTIFIER = re.compile(r"[\w$.-]+")
_DOTTED = re.compile(r"[a-z]\w*(\.\w+){2,}", re.IGNORECASE)
_FULL_START = re.compile(r"l?(androidx?|com|dalvik|javax?|net|org)[./]", re.IGNORECASE)
_SLASHED_START = re.compile(r"l?(androidx?|com|dalvik|javax?|org)/", re.IGNORECASE)
_METHOD_START = re.compile(rf"{_SLASHED_START.pattern}|l\w*/.*;->", re.IGNORECASE)
_PLATFORM_METHOD = re.compile(r"L?(android|com\.android|dalvik|javax?|org)\.")
_INTENT = re.compile(r"\.(action|intent)\.|^android\.(?!hardware|software).*\.[a-z]+_[a-z_]+$")
# pandas renames a repeated column so.
_NUMBERED_COPY = re.compile(r"(android\.(?:permission|intent\.action)\.\w+)\.\d", re.IGNORECASE)
# The names of Java's constants, two common slips, and what pandas' `merge` adds.
_PERMISSION_ALIAS = re.compile(
    r"(?i)(?:(?:android\.)?manifest[.$]permission|android\.permissions)\.(\w+)"
    r"|android\.permission\.(\w+)_[xy]"
)
_INTENT_ALIAS = re.compile(r"(?i)(?:android\.content\.)?intent\.action[._](\w+)")


def read_alias(text: str) -> Reading | None:
    """The platform's name that is meant by one such as `Manifest.permission.SEND_SMS`."""
    if match := _PERMISSION_ALIAS.fullmatch(text):
        kind, name = "permission", match[1] or match[2]
    elif match := _INTENT_ALIAS.fullmatch(text):
        kind, name = "intent", match[1]
    else:
        return None
    key = _key(KINDS[kind], name)
    return Reading(key, text) if key and known_names().get(key[1].lower()) == key else None


def read_spelling(text: str) -> Reading | None:
    """What a tidy column name means, if its spelling tells."""
    if ":" in text and (reading := read_prefixed(text)):
        return reading
    if _SLASHED_START.match(text):  # The commonest case in wide tables, and it has no group.
        key = _key(KINDS["api"], text)
        return Reading(key, text) if key else None
    head = _HEAD.match(text)
    for separator in _SEPARATOR.finditer(head[0] if head else ""):
        group, rest = text[: separator.start()], _unquoted(text[separator.end() :])
        if reading := _read_grouped(group, separator, rest):
            return reading if reading.key[0] != "other" else None
    key = _full_name_key(text)
    return Reading(key, text) if key else None


def read_prefixed(text: str) -> Reading | None:
    """The meaning of `prefix:name`, where the prefix is one of a kind's own."""
    prefix, colon, rest = text.partition(":")
    prefix = prefix.rstrip().lower()
    for kind in KINDS.values():
        if colon and prefix in kind.prefixes:
            rest = rest.removeprefix(":").lstrip()
            rest = _unquoted(rest) if rest.startswith("name=") else rest
            name = kind.parse(rest, prefix)
            return None if name is None else Reading((kind.name, name), rest)
    return None


def _key(kind: Kind, text: str, group: str = "") -> Key | None:
    name = kind.parse(text, group)
    return (kind.name, name) if name is not None else None


def _unquoted(text: str) -> str:
    return match[2] if text.endswith(("'", '"')) and (match := _QUOTED.fullmatch(text)) else text


def _read_grouped(group: str, separator: re.Match[str], rest: str) -> Reading | None:
    """The meaning of a name that is split here into a group and the rest, if that makes sense."""
    letters, kind, has_other_meaning = _read_group(group)
    is_list = kind is not None and letters.endswith("list") and separator[0] == "_"
    is_clear = is_list or separator["clear"] is not None
    if not is_clear and ("." in group or (separator[0] == "." and not kind)):
        return None  # This is a part of a package's name.

    bare = rest.lower().replace(" ", "_")
    known = known_names().get(bare) if bare not in everyday_words() else None
    is_full = bool(_FULL_START.match(with_dots(rest)))
    key = None
    if kind:
        is_known = (known and known[0] == kind.name) or (
            kind.set_rules == "calls" and bare in system_calls()
        )
        # `permission_count` and `Permissions: total` are no permissions.
        is_word = rest.isalpha() and rest.islower() and not is_list and "::" not in separator[0]
        is_name = ";->" in rest or (_IDENTIFIER.fullmatch(rest) and not is_word)
        if (is_full and (" " not in rest or "(" in rest)) or is_known or (is_clear and is_name):
            key = _key(kind, rest, letters)
    if not key and (is_clear or is_full):
        key = _full_name_key(rest)
    # `Communication: INTERNET` is a permission, but `Category: Camera` is not.
    if not key and is_clear and (rest.isupper() or not rest.isalpha()):
        key = known
    if not key:
        return None
    if has_other_meaning:
        return Reading(("other", ""), rest)
    return Reading(key, rest, key[0] == "permission" and bool(_USED_PERMISSION.search(letters)))


@lru_cache(1024)
def _read_group(group: str) -> tuple[str, Kind | None, bool]:
    """A group's letters, the kind that its end names best, and whether the rest changes that."""
    words = [word.lower() for word in _WORD.findall(group)]
    letters = "".join(words)
    starts = {
        match.start(): kind
        for kind in KINDS.values()
        if kind.groups and (match := re.search(f"({kind.groups})s?(list)?$", letters))
    }
    has_other_meaning = 0 not in starts and bool(_OTHER_MEANING.search(" ".join(words)))
    return letters, starts[min(starts)] if starts else None, has_other_meaning


def _full_name_key(text: str) -> Key | None:
    """The key of a method, permission, intent or hardware feature that is spelled in full."""
    if "/" in text:
        return _key(KINDS["api"], text) if _METHOD_START.match(text) else None
    if "." not in text and "." not in (text := with_dots(text)):
        return None
    if _PLATFORM_METHOD.match(text) and (key := _key(KINDS["api"], text)):
        return key
    if not _DOTTED.fullmatch(text):
        return None
    if copy := _NUMBERED_COPY.fullmatch(text):
        text = copy[1]
    lower = text.lower()
    if ".permission." in lower:
        return _key(KINDS["permission"], text)
    if _INTENT.search(lower):
        return _key(KINDS["intent"], text, "intent")
    if lower.startswith(("android.hardware.", "android.software.")):
        # In mixed case it is a class, such as `android.hardware.Camera`.
        return ("hardware", lower) if text in (lower, text.upper()) else None
    # A permission such as `com.android.vending.BILLING` is known by its end.
    last = lower.rpartition(".")[2]
    is_permission = known_names().get(last, ("",))[0] == "permission"
    if is_permission and last not in everyday_words() and not lower.startswith("android."):
        return _key(KINDS["permission"], text)
    return None
