"""Which columns of a table, or facts of an app, give a feature."""

from collections import defaultdict
from collections.abc import Sequence

from apkjury.features.feature import Feature
from apkjury.features.keys import Key, is_ending, plain_name
from apkjury.features.meaning import extracted
from apkjury.features.names import folded, tidy


class Matcher:
    """An index of wanted features, which tells what a fact about an app sets."""

    def __init__(self, wanted: Sequence[Feature]) -> None:
        self._exact: dict[Key, list[int]] = defaultdict(list)
        self._endings: dict[Key, list[int]] = defaultdict(list)
        self._loose: list[tuple[str, int]] = []
        for index, feature in enumerate(wanted):
            name = plain_name(feature)
            if is_ending(feature):
                self._endings[feature.kind, name].append(index)
            elif feature.kind == "api" and name.startswith("*"):
                # The `;->` inside makes this a class suffix followed by a method prefix.
                self._loose.append((name.strip("*"), index))
            else:
                self._exact[feature.kind, name].append(index)
        self._loose_classes = tuple({text.partition(";")[0] for text, _ in self._loose})

    def matches(self, key: Key) -> list[int]:
        """The wanted features that are present if this one is."""
        kind, name = key
        found = self._exact.get(key, [])
        if kind == "api":
            if name.partition(";")[0].endswith(self._loose_classes):
                return found + [index for text, index in self._loose if text in name]
        elif self._endings:
            parts = name.rsplit(".", 2)
            for ending in dict.fromkeys((parts[-1], ".".join(parts[-2:]))):
                found = found + self._endings.get((kind, ending), [])
        return found


def providers(
    wanted: Sequence[Feature], offered: Sequence[Feature], *, complete: bool
) -> list[list[int] | None]:
    """For each wanted feature, the offered columns whose maximum gives it.

    `[]` means that it is known to be 0, and None that it is unknown. A `complete` offer, one made
    by `extract`, lists all that its apps have of what `extract` records.
    """
    by_key = {feature.key: column for column, feature in enumerate(offered)}
    if not complete and all(feature.key in by_key for feature in wanted):
        return [[by_key[feature.key]] for feature in wanted]

    by_spelling = {_folded(feature): column for column, feature in enumerate(offered)}
    matcher = Matcher(wanted)
    matched: list[list[int]] = [[] for _ in wanted]
    for column, feature in enumerate(offered):
        for index in matcher.matches(feature.key):
            matched[index].append(column)

    def columns(feature: Feature, matches: list[int]) -> list[int] | None:
        if complete and extracted(feature):
            return matches
        if feature.key in by_key:
            return [by_key[feature.key]]
        # A header that was typed another way may have hidden what one side's name means.
        twin = by_spelling.get(_folded(feature))
        if twin is not None and "other" in (feature.kind, offered[twin].kind):
            return [twin]
        return matches or None

    return [columns(feature, matches) for feature, matches in zip(wanted, matched, strict=True)]


def _folded(feature: Feature) -> str:
    return folded(tidy(feature.spelling))
