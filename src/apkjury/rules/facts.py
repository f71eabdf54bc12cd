"""The facts that rules can name, and how an app or a table shows them.

A fact is written `kind:name`. Every feature kind is a kind of fact. To add a kind that is no
feature, add a line to `_APP_KINDS`.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import chain
from typing import NamedTuple, TypeAlias

from apkjury.apk.platform import protection_levels
from apkjury.features.feature import Feature, is_partial, plain_name
from apkjury.features.kinds import KINDS, method_parts
from apkjury.features.matching import Matcher
from apkjury.features.names import key_of
from apkjury.results.apps import App

Hit: TypeAlias = tuple[frozenset[int], str]
"""The number of each named fact that something makes true, and that thing as evidence."""

_REMEMBERED_NAMES = 1 << 15
_METHOD_KINDS = ("api", "indirect")
_SIGNATURE_FACTS = ("verified", "invalid", "unsigned", "unchecked", "debug-key", "test-key")


def _signature_facts(app: App) -> Iterator[tuple[str, str]]:
    if app.signature:
        yield app.signature.status, app.signature.problem or ""
        for certificate in app.signature.certificates:
            if certificate.debug:
                yield "debug-key", certificate.subject
            if certificate.test_key:
                yield "test-key", certificate.test_key


def _embedded(kind: str) -> Callable[[App], Iterable[tuple[str, str]]]:
    return lambda app: ((name, "") for name in app.embedded.get(kind, ()))


# For each kind, an app's names, each with a detail for the evidence.
_APP_KINDS: dict[str, Callable[[App], Iterable[tuple[str, str]]]] = {
    "guard": lambda app: ((name, ", ".join(users)) for name, users in app.guards.items()),
    "package": lambda app: [(app.package, "")],
    "label": lambda app: [(" ".join(app.label.split()), "")] if app.label else [],
    "flag": lambda app: ((flag, "") for flag in app.flags),
    "signature": _signature_facts,
    "payload": lambda app: ((each.package, each.path) for each in app.payloads if each.package),
    "note": lambda app: ((note, "") for note in app.notes),
    **{kind: _embedded(kind) for kind in ("dex", "archive", "native", "blob", "unread")},
}
# An app has just one of each, so no addition to it can make `!name` false.
_SINGLE_KINDS = ("package", "label")


class Fact(NamedTuple):
    """A fact as a rule names it."""

    kind: str
    name: str
    """Canonical, as a feature's is."""
    text: str
    """As `extract` or `inspect` would spell it."""

    @property
    def is_pattern(self) -> bool:
        return self.is_negated or ("*" in self.name and self.kind != "string")

    @property
    def is_negated(self) -> bool:
        return self.kind in _SINGLE_KINDS and self.name.startswith("!")


def _fits(parts: list[str], text: str) -> bool:
    """Whether the text is these parts of a pattern, with anything between them."""
    if len(parts) == 1 or not text.startswith(parts[0]):
        return parts[0] == text and len(parts) == 1
    first, *middle, last = parts
    position = len(first)
    for part in middle:
        if (found := text.find(part, position)) < 0:
            return False
        position = found + len(part)
    return text.endswith(last, position)


def parse_fact(text: str) -> Fact:
    """Raises `ValueError` for a fact that no app can have, since its rule would never fire."""
    prefix, _, name = text.partition(":")
    if prefix in _APP_KINDS and name:
        if prefix == "signature" and name not in _SIGNATURE_FACTS:
            raise ValueError(f"after `signature:` write one of {', '.join(_SIGNATURE_FACTS)}")
        name = _full_permission(name) if prefix == "guard" else name
        return Fact(prefix, name.lower(), f"{prefix}:{name}")
    prefixes = _feature_prefixes()
    if prefix not in prefixes or not name:
        kinds = ", ".join(sorted([*prefixes, *_APP_KINDS, "rule"]))
        raise ValueError(f"{text!r} is not a fact. Write `kind:name`, with one of these: {kinds}")
    if prefix == "permission":
        name = _full_permission(name)
    elif prefixes[prefix] in _METHOD_KINDS:
        if "*" in name or not (parts := method_parts(name)):
            raise ValueError(f"write the method {name!r} in full, as `Ljava/lang/Runtime;->exec`")
        name = f"L{parts[0]};->{parts[1]}"
    elif prefixes[prefix] in ("intent", "component", "hardware") and "." not in name:
        raise ValueError(f"write {name!r} in full, with its package")
    key = key_of(f"{prefix}:{name}")
    if key is None:
        raise ValueError(f"no app can have {text!r}")
    return Fact(*key, f"{prefix}:{name}")


@lru_cache(1)
def _feature_prefixes() -> dict[str, str]:
    kinds = (kind for kind in KINDS.values() if kind.origin != "table" and kind.name != "finding")
    return {prefix: kind.name for kind in kinds for prefix in kind.prefixes}


def _full_permission(name: str) -> str:
    if "." in name or "*" in name:
        return name
    if (full := f"android.permission.{name.upper()}") not in protection_levels():
        raise ValueError(f"Android has no permission {name!r}. Write another one's name in full")
    return full


class FactIndex:
    """The facts that some rules name, each with its number."""

    def __init__(self, numbers: dict[Fact, int]) -> None:
        self._numbers = numbers
        self._exact: dict[tuple[str, str], list[int]] = defaultdict(list)
        self._patterns: dict[str, list[tuple[str, list[str], bool, int]]] = defaultdict(list)
        for fact, number in numbers.items():
            if fact.is_pattern:
                parts = fact.name[fact.is_negated :].lower().split("*")
                # One quick search for this text rules out most names.
                needed = "" if fact.is_negated else max(parts, key=len)
                self._patterns[fact.kind].append((needed, parts, fact.is_negated, number))
            else:
                self._exact[fact.kind, fact.name].append(number)
        self._kinds = dict.fromkeys(fact.kind for fact in numbers)
        self.methods = frozenset(
            fact.text.partition(":")[2] for fact in numbers if fact.kind in _METHOD_KINDS
        )
        """The methods that the rules name, as `Lclass;->name`."""
        self.features = tuple(
            Feature(fact.kind, fact.name, fact.text)
            for fact in numbers
            if fact.kind in KINDS and not fact.is_pattern
        )
        # Most apps have the same facts.
        self.numbers_of = lru_cache(_REMEMBERED_NAMES)(self._numbers_of)

    def _numbers_of(self, text: str) -> frozenset[int]:
        """The named facts that an app's `kind:name` makes true."""
        prefix, _, name = text.partition(":")
        key = (prefix, name.lower()) if prefix in _APP_KINDS else key_of(text)
        return self._numbers_of_key(*key) if key else frozenset()

    def _numbers_of_key(self, kind: str, name: str) -> frozenset[int]:
        lowered = name.lower()
        fitting = [
            number
            for needed, parts, is_negated, number in self._patterns.get(kind, ())
            if needed in lowered and _fits(parts, lowered) != is_negated
        ]
        return frozenset(fitting + self._exact.get((kind, name), []))

    def hits(self, app: App) -> list[Hit]:
        """What an app has of the named facts."""
        found: list[Hit] = []
        for kind in self._kinds:
            if kind not in _APP_KINDS:
                columns = self._columns(kind, app)
                found += [(facts, text) for text in columns if (facts := self.numbers_of(text))]
                continue
            for name, detail in _APP_KINDS[kind](app):
                if facts := self.numbers_of(text := f"{kind}:{name}"):
                    found.append((facts, f"{text} ({detail})" if detail else text))
        return found

    def _columns(self, kind: str, app: App) -> Iterable[str]:
        if kind != "api":
            return KINDS[kind].columns(app)
        # An app has thousands of methods, and rules name few.
        named = self.methods.intersection(chain(app.apis, app.library_methods))
        direct = named.difference(app.indirect_apis)
        return [f"api:{name}" for name in sorted(direct)]

    def hits_by_column(self, features: Sequence[Feature]) -> dict[int, Hit]:
        """For those of a table's columns that show a named fact: what a value above 0 means."""
        columns = [index for index, feature in enumerate(features) if feature.kind in self._kinds]
        hits = {}
        for column in columns:
            feature = features[column]
            if facts := self._numbers_of_key(feature.kind, plain_name(feature)):
                hits[column] = facts, feature.spelling
        # Public tables often give only the end of a name, which then stands for the full one.
        partial = [column for column in columns if is_partial(features[column])]
        matcher = Matcher([features[column] for column in partial])
        for fact, number in self._numbers.items():
            if fact.kind in KINDS and not fact.is_pattern:
                for column in map(partial.__getitem__, matcher.matches((fact.kind, fact.name))):
                    earlier = hits[column][0] if column in hits else ()
                    hits[column] = frozenset([number, *earlier]), fact.text
        return hits
