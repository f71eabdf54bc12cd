"""What each column of a table means."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

from apkjury.apk.platform import protection_levels
from apkjury.features.feature import Feature
from apkjury.features.keys import COPY_MARK, DOTTED_ENDINGS, Key, dotted_key
from apkjury.features.spellings import spelled_key, without_prefix
from apkjury.features.vocabulary import words

# In TUANDROMD, a replacement of the label `no` reached into these names too.
_DAMAGED = (
    "BIND_{}TIFICATION_LISTENER_SERVICE",
    "DIAG{}STIC",
    "DOWNLOAD_WITHOUT_{}TIFICATION",
    "Landroid/location/LocationManager;->getLastK{}wnLocation",
)
_ALIASES = {
    ".system.app": "/system/app",
    ".system.bin": "/system/bin",
    "intent.action.run": "android.intent.action.RUN",
} | {
    name.format(label).lower(): name.format("no" if "/" in name else "NO")
    for name in _DAMAGED
    for label in ("goodware", "benign", "0")
}
_NUMBERED_CALL = re.compile(r"sys_\d+")


@dataclass(frozen=True)
class _Header:
    """What the other columns say about a name that could mean two things."""

    has_system_calls: bool
    lowers_permissions: bool
    raises_system_calls: bool
    has_both_reboots: bool


def identify(columns: Sequence[str]) -> tuple[Feature, ...]:
    """One feature for each column, with distinct keys. A name of no known form is kind `other`."""
    texts = [tidy(column) for column in columns]
    header = _survey(texts)
    claims: dict[Key, list[int]] = defaultdict(list)
    for index, text in enumerate(texts):
        likeliest, *others = _readings(text, header)
        is_taken = others and likeliest in claims and others[0] not in claims
        claims[others[0] if is_taken else likeliest].append(index)

    features = {}
    for (kind, name), indices in claims.items():
        # Sorted by spelling, so that the order of the columns decides nothing.
        indices.sort(key=lambda i: (len(texts[i]), texts[i]))
        for copy, index in enumerate(indices):
            marked = f"{name}{COPY_MARK}{copy + 1}" if copy else name
            features[index] = Feature(kind, marked, columns[index].strip())
    return tuple(features[index] for index in range(len(columns)))


def key_of(column: str) -> Key | None:
    """The key of a column whose prefix says its kind, as `extract` writes them."""
    return _spelled(tidy(column))


def tidy(column: str) -> str:
    """A column name without stray spaces, and with the public tables' misspellings mended."""
    text = " ".join(column.split())
    return _ALIASES.get(text.lower(), text)


def folded(text: str) -> str:
    """A tidy name, less what people vary in typing it: `Send Sms` is `send_sms`."""
    return text.lower().replace(" ", "_")


def _survey(texts: Sequence[str]) -> _Header:
    known, calls = _known_names(), _system_calls()
    names = list(zip(texts, map(folded, texts), strict=True))
    sure_calls = [text for text, name in names if name in calls and name not in known]
    return _Header(
        has_system_calls=bool(sure_calls),
        lowers_permissions=any(
            name in known and known[name][0] == "permission" and "_" in name and not text.isupper()
            for text, name in names
        ),
        raises_system_calls=any(text.isupper() for text in sure_calls),
        has_both_reboots=sum(name == "reboot" for _, name in names) > 1,
    )


def _readings(text: str, header: _Header) -> list[Key]:
    """What a name can mean, the likeliest first."""
    name = folded(text)
    known = _known_names().get(name)
    if name in _system_calls() or _NUMBERED_CALL.fullmatch(name):
        return _system_call_readings(text, known, header)
    if known and name in _everyday_words() and not (text.isupper() or header.lowers_permissions):
        known = None
    return [known or _spelled(text) or ("other", text.lower())]


def _system_call_readings(text: str, rival: Key | None, header: _Header) -> list[Key]:
    """`mount` is also one of Drebin's strings; `read`, `write` and `reboot` are permissions."""
    call: Key = ("syscall", folded(text))
    if rival is None:
        return [call]
    if rival[0] == "string":
        is_call = header.has_system_calls
    elif call[1] == "reboot" and (header.lowers_permissions or header.raises_system_calls):
        # Letter case is lost, and apps make this call far more rarely than they ask to.
        is_call = header.has_both_reboots
    elif text.isupper():
        is_call = header.raises_system_calls
    else:
        is_call = header.has_system_calls or not header.lowers_permissions
    return [call, rival] if is_call else [rival, call]


def _spelled(text: str) -> Key | None:
    if not ("." in text or ":" in text or "/" in text):
        return None
    key, known = spelled_key(text), _known_names()
    if key is not None and key[0] != "string":
        return key
    bare = without_prefix(text)
    if bare != text:
        # `api:Runtime.exec`, or one of the listed strings in another letter case.
        listed = known.get(bare.lower())
        return listed if listed and listed[0] == (key[0] if key else "api") else key
    # A permission such as `com.android.vending.BILLING` is known by its end.
    last = text.lower().rpartition(".")[2]
    if text.count(".") > 1 and last not in _everyday_words():
        ending = known.get(last)
        if ending and ending[0] == "permission" and not text.lower().startswith("android."):
            return dotted_key("permission", text)
    return None


@cache
def _known_names() -> dict[str, Key]:
    """The bare names of the vocabulary and the platform, by their lower case."""
    platform = [name.rpartition(".")[2] for name in protection_levels()]
    permissions = (*platform, *words("permissions"), *words("permission words"), *DOTTED_ENDINGS)
    known = {name.lower(): dotted_key("intent", name) for name in words("intents")}
    known |= {name.lower(): dotted_key("permission", name) for name in permissions}
    known |= {name.lower(): ("string", name) for name in words("strings")}
    return known | {name.lower(): _loose_method_key(name) for name in words("methods")}


def _loose_method_key(text: str) -> Key:
    owner, _, method = text.lower().rpartition(".")
    return "api", f"*{owner.replace('.', '/')};->{'<init>' if method == 'init' else method}*"


@cache
def _everyday_words() -> frozenset[str]:
    return frozenset(word.lower() for word in words("permission words"))


@cache
def _system_calls() -> frozenset[str]:
    return frozenset(words("system calls"))
