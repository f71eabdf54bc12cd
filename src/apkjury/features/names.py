"""What each column of a table means, given the whole header."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import repeat

from apkjury.features.feature import COPY_MARK, Feature, Key, plain_name
from apkjury.features.spellings import Reading, read_alias, read_prefixed, read_spelling
from apkjury.features.vocabulary import MISSPELLINGS, everyday_words, known_names, system_calls

# A name such as `size` or `feature_12` has no group to look for.
_NUMBERED = re.compile(r"[a-z]+_?\d*")
_NUMBERED_CALL = re.compile(r"sys_\d+")


@dataclass(frozen=True)
class _Header:
    """What the other columns say about a name that could mean two things."""

    has_system_calls: bool
    has_lower_case_permissions: bool
    has_upper_case_system_calls: bool
    has_both_reboots: bool
    requested: frozenset[Key]
    """The features that are spelled out, other than as used permissions."""


def identify(columns: Sequence[str]) -> tuple[Feature, ...]:
    """One feature for each column, with distinct keys. A name of no known form is kind `other`.

    >>> identify(["RequestedPermissionList_android.permission.SEND_SMS"])[0].key
    ('permission', 'SEND_SMS')
    """
    texts = [tidy(column) for column in columns]
    names, known = [folded(text) for text in texts], known_names()
    spelled = [
        None if name in known or _NUMBERED.fullmatch(name) else read_spelling(text)
        for text, name in zip(texts, names, strict=True)
    ]
    if aliases := {i: alias for i, t in enumerate(texts) if "." in t and (alias := read_alias(t))}:
        # Some apps request such a name by mistake. Beside the right name, it stands for that.
        right = {each.key for each in spelled if each}
        for index, alias in aliases.items():
            spelled[index] = spelled[index] if alias.key in right else alias
    header = _read_header(texts, names, spelled)
    claims: dict[Key, list[int]] = defaultdict(list)
    for index, keys in enumerate(map(_possible_keys, texts, names, spelled, repeat(header))):
        is_taken = len(keys) > 1 and keys[0] in claims and keys[1] not in claims
        claims[keys[is_taken]].append(index)

    features = {}
    for (kind, name), indices in claims.items():
        if len(indices) > 1:
            # Sorted by spelling, so that the order of the columns decides nothing.
            indices.sort(key=lambda i: (len(texts[i]), texts[i]))
        for copy, index in enumerate(indices):
            marked = f"{name}{COPY_MARK}{copy + 1}" if copy else name
            features[index] = Feature(kind, marked, columns[index].strip())
    return tuple(features[index] for index in range(len(columns)))


def up_to_date(features: Sequence[Feature]) -> list[Feature]:
    """Stored features, each with the meaning that its spelling has in this version.

    A file keeps the key that a column had when it was written. That is wrong, or `other`, if the
    version that wrote it did not know the column's group. The results may share keys.
    """
    current = list(features)
    unsure = [i for i, f in enumerate(features) if not f.spelling.startswith(f"{f.kind}:")]
    spelled_right = cache(lambda: _kinds_spelled_right(features))
    for index, now in zip(unsure, identify([features[i].spelling for i in unsure]), strict=True):
        old = features[index]
        if (old.kind, plain_name(old)) == (now.kind, plain_name(now)) or depends_on_header(old):
            continue
        # Among right names it is an app's mistake, though selection may have dropped its own twin.
        if read_alias(tidy(old.spelling)) and now.kind in spelled_right():
            continue
        reading = read_spelling(tidy(old.spelling))
        if not (reading and reading.is_used_permission and old.kind == "other"):
            current[index] = now
    return current


def _kinds_spelled_right(features: Sequence[Feature]) -> set[str]:
    """The kinds of which some name of the platform is written other than as an alias."""
    platform = set(known_names().values())
    return {f.kind for f in features if f.key in platform and not read_alias(tidy(f.spelling))}


def depends_on_header(feature: Feature) -> bool:
    """Whether this spelling, such as `mount`, can mean something else in another table."""
    name = folded(tidy(feature.spelling))
    return name in system_calls() or name in everyday_words()


def key_of(column: str) -> Key | None:
    """The key of a column whose prefix says its kind, as `extract` writes them."""
    reading = read_prefixed(tidy(column))
    return reading.key if reading else None


def tidy(column: str) -> str:
    """A column name without stray spaces, and with the public tables' misspellings mended."""
    text = " ".join(column.split())
    return MISSPELLINGS.get(text.lower(), text)


def folded(text: str) -> str:
    """A tidy name, less what people vary in typing it: `Send Sms` is `send_sms`."""
    return text.lower().replace(" ", "_")


def _read_header(
    texts: Sequence[str], names: Sequence[str], spelled: Sequence[Reading | None]
) -> _Header:
    known, calls = known_names(), system_calls()
    bare = [pair for pair in zip(texts, names, strict=True) if pair[1] in known or pair[1] in calls]
    has_used = any(each and each.is_used_permission for each in spelled)
    requested = (each.key for each in spelled if each and not each.is_used_permission)
    sure_calls = [text for text, name in bare if name in calls and name not in known]
    return _Header(
        has_system_calls=bool(sure_calls),
        has_lower_case_permissions=any(
            name in known and known[name][0] == "permission" and "_" in name and not text.isupper()
            for text, name in bare
        ),
        has_upper_case_system_calls=any(text.isupper() for text in sure_calls),
        has_both_reboots=names.count("reboot") > 1,
        requested=frozenset(requested if has_used else ()),
    )


def _possible_keys(text: str, name: str, spelled: Reading | None, header: _Header) -> list[Key]:
    """What a name can mean, the likeliest first."""
    if spelled:
        # Beside the request itself, "used" adds only what the reader cannot tell.
        is_extra = spelled.is_used_permission and spelled.key in header.requested
        return [("other", text.lower()) if is_extra else spelled.key]
    known = known_names().get(name)
    if name in system_calls() or _NUMBERED_CALL.fullmatch(name):
        return _system_call_keys(text, known, header)
    is_marked = text.isupper() or header.has_lower_case_permissions
    if known and (is_marked or name not in everyday_words()):
        return [known]
    return [("other", text.lower())]


def _system_call_keys(text: str, rival: Key | None, header: _Header) -> list[Key]:
    """`mount` is also one of Drebin's strings; `read`, `write` and `reboot` are permissions."""
    call: Key = ("syscall", folded(text))
    if rival is None:
        return [call]
    has_lost_case = header.has_lower_case_permissions or header.has_upper_case_system_calls
    if rival[0] == "string":
        is_call = header.has_system_calls
    elif call[1] == "reboot" and has_lost_case:
        # Apps make this call far more rarely than they request the permission.
        is_call = header.has_both_reboots
    elif text.isupper():
        is_call = header.has_upper_case_system_calls
    else:
        is_call = header.has_system_calls or not header.has_lower_case_permissions
    return [call, rival] if is_call else [rival, call]
