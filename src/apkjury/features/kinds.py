"""The registry of feature kinds. One entry of `KINDS` says everything about a kind.

To add a kind, add an entry. Column names, `extract`, `scan`, reasons, feature sets, `kind:NAME`
and the stored formats all follow from it.
"""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from itertools import filterfalse
from typing import Literal

from apkjury.apk.platform import FRAMEWORK_PACKAGES
from apkjury.features.syscalls import NUMBERED, aliases, is_alias
from apkjury.features.vocabulary import DOTTED_ENDINGS, PURPOSES, known_names, words
from apkjury.results.apps import App, Traces


@dataclass(frozen=True, kw_only=True)
class Kind:
    """A kind of feature. Below, a `name` is the canonical name that all its spellings share."""

    name: str
    """Stored in detectors and tables, so it must never change."""
    prefixes: tuple[str, ...]
    """Before a colon, each says that a column is of this kind. In lower case."""
    groups: str = ""
    """A pattern for the end of other tools' group names, as lower-case letters without a plural."""
    parse: Callable[[str, str], str | None] = lambda text, _group: text.lower() or None
    """From a column's text and its prefix or group to the name. None if no app can have it."""

    origin: Literal["file", "trace", "table"]
    """Where values come from: an app's file, a recording of the running app, or only tables."""
    columns: Callable[[App], Iterable[str]] = lambda _app: ()
    """The columns that are 1 for an app, each with one of the `prefixes`."""
    observed: Callable[[Traces], Mapping[str, int] | None] = lambda _traces: None
    """For a run-time kind: how often each name was seen, or None if that was not recorded."""
    needs: str = ""
    """For a run-time kind: the trace that gives it, for messages."""
    is_recorded: Callable[[str, str], bool] = lambda _name, _spelling: True
    """Whether `extract` looks for this feature. `scan` can look for more."""
    is_new: bool = False
    """Whether `extract` can miss the whole kind, so that it is unknown in a table without any."""
    is_partial: Callable[[str, str], bool] = lambda _name, _spelling: False
    """Whether the column gives only a part of a name, so that several full names can set it."""
    partial_names: Callable[[str], Iterable[str]] = lambda _name: ()
    """The partial names that a full name sets."""
    is_public: Callable[[str], bool] = lambda _name: False
    """Whether Android or apkjury defines the name. Any other name could identify a private app."""

    phrase: Callable[[str, str], str]
    """What an app with the feature does, from the name and the user's text for it."""
    default_set: str = "default"
    """Its feature set where no rule of `sets.toml` applies."""
    set_rules: Literal["last part", "words", "code", "calls"] | None = None
    """Which rules of `sets.toml` apply. The `words` rules read the name, or just its last part."""


def _is_known(kind: str, name: str) -> bool:
    return known_names().get(name.lower()) == (kind, name)


# Permissions and intents: `SEND_SMS` for the platform's and for a last part, else `com.shop.BUY`.

_PERMISSIONS, _ACTIONS = "android.permission", "android.intent.action"
_UNDERSCORED = re.compile(
    r"(android[_-](?:permission|intent[_-](?:action|category)))[_-](\w+)", re.I
)


def with_dots(text: str) -> str:
    """Undo the underscores of `android_permission_SEND_SMS`, which TESSERACT and R write."""
    match = _UNDERSCORED.fullmatch(text)
    return f"{re.sub('[_-]', '.', match[1])}.{match[2]}" if match else text


def _dotted_name(text: str, platform: str) -> str | None:
    if "." not in text:
        text = with_dots(text)
        if (joined := text.lower().replace(" ", "_")) in known_names():
            text = joined
        elif not re.fullmatch(r"[\w.$-]*", text):
            return None
    package, dot, last = text.rpartition(".")
    return last.upper() if package.lower() == platform else package.lower() + dot + last.upper()


def _intent_name(text: str, group: str) -> str | None:
    # AndroCrawl shortens ACTION_SHUTDOWN to SHUTDOWN.
    if group != "intent" and f"action_{text.lower()}" in known_names():
        text = f"ACTION_{text}"
    return _dotted_name(text, _ACTIONS)


def _is_last_part(name: str, spelling: str, platform: str) -> bool:
    in_full = "." in name or platform in spelling.lower().replace("_", ".")
    return name in DOTTED_ENDINGS or not in_full


def _last_parts(name: str) -> Iterable[str]:
    parts = name.rsplit(".", 2)
    return parts[-1], ".".join(parts[-2:]), name.upper().replace(".", "_")


def _dotted_columns(prefix: str, names: Iterable[str]) -> list[str]:
    """Without a dot, a column would stand for every name that ends so."""
    return [f"{prefix}:{name}" if "." in name else f"{prefix}:.{name}" for name in names]


def _permission_phrase(name: str, text: str) -> str:
    purpose = f" (to {PURPOSES[name]})" if name in PURPOSES else ""
    return f"requests the permission {with_dots(text)}{purpose}"


# Components: `service:com.shop.sync` in lower case, or `component:...` where the role is not given.

_ROLES = {"activit": "activity", "service": "service", "receiver": "receiver"}
_ROLES |= {"provider": "provider"}
_TOP_LEVEL_DOMAIN = re.compile(r"[a-z]{2,3}\.")


def _component_name(text: str, group: str) -> str | None:
    roles = [role for stem, role in _ROLES.items() if stem in group]
    role, lower = roles[0] if len(roles) == 1 else "component", text.lower()
    if "." not in text:
        # `service:http` and `Location services: ACCESS_FINE_LOCATION` name no class.
        is_word = text.isupper() or (group == role and text.isalpha() and text.islower())
        if not re.fullmatch(r"[\w$]+", text) or (
            is_word and len(text) > 2 and not lower.endswith(role)
        ):
            return None
    elif group != role and lower.startswith(("android.intent.", "android.permission.")):
        return None
    return f"{role}:{lower}"


def _is_class_ending(name: str, spelling: str) -> bool:
    """Drebin keeps the manifest's `.Main`; DefenseDroid has `Main` and `service.PushReceiver`."""
    role, _, text = name.partition(":")
    if role == "component" or "." not in text or text.startswith("."):
        return True
    return spelling.lower() != name and not _TOP_LEVEL_DOMAIN.match(text)


def _class_endings(name: str) -> Iterable[str]:
    role, _, text = name.partition(":")
    dotted = [text[dot.start() :] for dot in re.finditer(r"\.", text)]
    endings = [text, *dotted, *(ending[1:] for ending in dotted)]
    endings += [ending.replace(".", "_") for ending in endings]
    return (f"{each}:{ending}" for each in (role, "component") for ending in endings)


# Hardware: `android.hardware.camera`, in lower case.

_PLATFORM_HARDWARE = ("android.hardware.", "android.software.")


def _hardware_name(text: str, group: str) -> str | None:
    # Drebin's group is `feature`, but so is that of many columns that are no hardware.
    is_evident = "hardware" in group or re.search(r"[._](hardware|software|feature)[._]", text)
    return text.lower() if text and is_evident else None


# Methods: `ljava/lang/runtime;->exec`, or Drebin's `*runtime;->exec*`, in lower case.

# Methods outside the framework that a public table has, and that `extract` therefore records.
LIBRARY_METHODS = ("lcom/google/android/gms/location/locationclient;->getlastlocation",)
# Libraries that apps bring along, though their packages lie inside the framework's.
_BUNDLED_PACKAGES = (
    *(f"android/{name}/" for name in ("support", "arch", "databinding")),
    *(f"com/android/{name}/" for name in ("billingclient", "installreferrer", "vending", "volley")),
)
# `Lpkg/Class;->name` or `Lpkg/Class.name`, perhaps with a signature, which is ignored.
_SLASHED_METHOD = re.compile(
    r"(?i:L?)([^;.(/:\s]+/[^;.(]+)(?:;? ?-> ?|;?\.)([^.(/:\s]+)(?:[ :]*\(.*)?"
)
_DOTTED_METHOD = re.compile(
    r"L?((?:androidx?|com\.android|dalvik|javax?|org)(?:\.[a-z0-9_]+)*)((?:\.[A-Z][\w$]*)+)"
    r"(?:\.|;?->|#)(<init>|[a-z]\w*)(?:\(.*)?"
)
# Where a group says that this is a method, any package and letter case will do.
_GROUPED_METHOD = re.compile(
    r"[Ll]?((?:androidx?|dalvik|javax?|[a-z]{2,3})(?:\.[\w$]+){2,})\.(<init>|[a-z]\w*)(?:\(.*)?"
)


def method_parts(text: str) -> tuple[str, str] | None:
    """The class, as `java/lang/Runtime`, and the name of a method that is spelled in full."""
    if match := _SLASHED_METHOD.fullmatch(text):
        return match[1], match[2]
    if match := _DOTTED_METHOD.fullmatch(text):
        return f"{match[1].replace('.', '/')}/{match[2][1:].replace('.', '$')}", match[3]
    return None


def _method_name(text: str, group: str) -> str | None:
    owner, arrow, _ = text.partition(";->")
    if arrow and text[0] in "Ll" and "(" not in text and ("/" in owner or "." not in owner):
        return text.lower()
    if known := known_names().get(text.lower()):
        return known[1] if known[0] == "api" else None
    parts = method_parts(text)
    if not parts and group and (match := _GROUPED_METHOD.fullmatch(text)):
        parts = match[1].replace(".", "/"), match[2]
    return f"l{parts[0]};->{parts[1]}".lower() if parts else None


def is_library_method(name: str, spelling: str) -> bool:
    """Whether apps bring the method's class along, so that the reader must be asked for it."""
    # In `extract`'s own columns, such a class is one that the app uses but lacks.
    if name.startswith(_BUNDLED_PACKAGES, 1) and not spelling.startswith("api:L"):
        return True
    return name[0] != "*" and not name.startswith(FRAMEWORK_PACKAGES, 1)


def direct_methods(app: App) -> Iterable[str]:
    """Public tables and older ones of ours hold direct references only, so the rest are apart."""
    return filterfalse(set(app.indirect_apis).__contains__, app.apis + app.library_methods)


def _method_phrase(name: str, text: str) -> str:
    if parts := method_parts(text):
        text = f"{parts[0].replace('/', '.')}.{parts[1]}"
    elif name.startswith(("*ljava/", "*landroid/")):
        text = text[1:]
    return f"refers to the method {text}"


def _string_name(text: str, _group: str) -> str | None:
    """Letter case counts, except in the strings of the vocabulary."""
    kind, name = known_names().get(text.lower(), ("", ""))
    return name if kind == "string" else text or None


def _once_each(names: list[str] | None) -> dict[str, int] | None:
    return None if names is None else dict.fromkeys(names, 1)


def _call_phrase(name: str, text: str) -> str:
    meaning = f" ({NUMBERED[name]})" if name in NUMBERED else ""
    return f"makes the system call {text}{meaning}"


def _full_method_name(text: str, _group: str) -> str | None:
    return text.lower() if text.startswith(("L", "l")) and ";->" in text else None


_ENTRIES = (
    Kind(
        name="permission",
        prefixes=("permission",),
        groups="perm(ission)?",
        parse=lambda text, _: _dotted_name(text, _PERMISSIONS),
        origin="file",
        columns=lambda app: _dotted_columns("permission", app.permissions),
        is_partial=lambda name, spelling: _is_last_part(name, spelling, _PERMISSIONS),
        partial_names=_last_parts,
        is_public=lambda name: _is_known("permission", name),
        phrase=_permission_phrase,
        set_rules="last part",
    ),
    Kind(
        name="intent",
        prefixes=("intent",),
        groups="intent(filter|action|category)?|^action",
        parse=_intent_name,
        origin="file",
        columns=lambda app: _dotted_columns("intent", app.intents),
        is_partial=lambda name, spelling: _is_last_part(name, spelling, _ACTIONS),
        partial_names=_last_parts,
        is_public=lambda name: _is_known("intent", name),
        phrase=lambda _, text: f"has an intent filter for {with_dots(text)}",
        set_rules="last part",
    ),
    Kind(
        name="component",
        prefixes=tuple(_ROLES.values()),
        groups="activit(y|ie)|service|receiver|provider|component|^sandr",
        parse=_component_name,
        origin="file",
        columns=lambda app: [
            f"{role}:{name}" for role, names in app.components.items() for name in names
        ],
        is_partial=_is_class_ending,
        partial_names=_class_endings,
        phrase=lambda name, text: f"declares the {name.partition(':')[0]} {text}",
    ),
    Kind(
        name="hardware",
        prefixes=("hardware",),
        groups="hardware(component|feature)?|feature",
        parse=_hardware_name,
        origin="file",
        columns=lambda app: [f"hardware:{name}" for name in app.hardware],
        is_partial=lambda name, _: "." not in name,
        partial_names=lambda name: (name.removeprefix("android.hardware."), name.replace(".", "_")),
        is_public=lambda name: name.startswith(_PLATFORM_HARDWARE),
        phrase=lambda _, text: f"declares that it uses {text}",
        default_set="hardware-controls",
        set_rules="words",
    ),
    Kind(
        name="api",
        prefixes=("api", "apicall", "api_call"),
        groups="api(call)?|call|method",
        parse=_method_name,
        origin="file",
        columns=lambda app: [f"api:{name}" for name in direct_methods(app)],
        is_recorded=lambda name, spelling: (
            name in LIBRARY_METHODS or not is_library_method(name, spelling)
        ),
        is_partial=lambda name, _: name.startswith("*"),
        is_public=lambda name: name in LIBRARY_METHODS or not is_library_method(name, ""),
        phrase=_method_phrase,
        default_set="api-calls",
        set_rules="code",
    ),
    Kind(
        name="indirect",
        prefixes=("indirect",),
        parse=_full_method_name,
        origin="file",
        columns=lambda app: [f"indirect:{name}" for name in app.indirect_apis],
        is_new=True,
        is_public=lambda name: not is_library_method(name, ""),
        phrase=lambda name, text: f"{_method_phrase(name, text)} through a class of its own",
        default_set="api-calls",
        set_rules="code",
    ),
    Kind(
        name="string",
        prefixes=("string",),
        groups="^string",
        parse=_string_name,
        origin="file",
        columns=lambda app: [f"string:{name}" for name in app.strings],
        is_recorded=lambda name, _: name in words("strings"),
        is_public=lambda name: name in words("strings"),
        phrase=lambda name, _: f'has the text "{name}" in its code',
        default_set="api-calls",
        set_rules="code",
    ),
    Kind(
        name="finding",
        prefixes=("finding",),
        origin="file",
        columns=lambda app: [f"finding:{finding.id}" for finding in app.findings],
        is_new=True,
        phrase=lambda name, _: f"has the finding {name}",
    ),
    Kind(
        name="syscall",
        prefixes=("syscall",),
        groups="sys(tem)?call",
        origin="trace",
        observed=lambda traces: traces.syscalls,
        needs="system calls from `strace`",
        is_new=True,
        is_partial=lambda name, _: is_alias(name),
        partial_names=aliases,
        is_public=lambda _: True,
        phrase=_call_phrase,
        default_set="api-calls",
        set_rules="calls",
    ),
    Kind(
        name="granted",
        prefixes=("granted",),
        parse=lambda text, _: _dotted_name(text, _PERMISSIONS),
        origin="trace",
        observed=lambda traces: _once_each(traces.granted),
        needs="granted permissions from `dumpsys package`",
        is_new=True,
        is_public=lambda name: _is_known("permission", name),
        phrase=lambda _, text: f"held the permission {text} while it ran",
        set_rules="last part",
    ),
    Kind(
        name="appop",
        prefixes=("appop",),
        parse=lambda text, _: text.upper() or None,
        origin="trace",
        observed=lambda traces: _once_each(traces.appops),
        needs="used permissions from `appops`",
        is_new=True,
        is_public=lambda _: True,
        phrase=lambda name, _: f"used or tried the guarded operation {name} while it ran",
        set_rules="last part",
    ),
    Kind(
        name="called",
        prefixes=("called",),
        parse=_full_method_name,
        origin="trace",
        observed=lambda traces: traces.calls,
        needs="method calls from MobSF's API monitor",
        is_new=True,
        is_public=lambda name: not is_library_method(name, ""),
        phrase=lambda _, text: (
            f"called {text[1:].replace(';->', '.').replace('/', '.')} while it ran"
        ),
        default_set="api-calls",
        set_rules="code",
    ),
    Kind(
        name="other",
        prefixes=("other",),
        origin="table",
        phrase=lambda _, text: f"has {text}",
        set_rules="last part",
    ),
)
KINDS = {kind.name: kind for kind in _ENTRIES}
