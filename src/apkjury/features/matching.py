"""Which facts of an app, or which columns of a table, give a feature."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from apkjury.apk.dex import Lookup
from apkjury.features.feature import Feature, Key, is_partial, plain_name
from apkjury.features.kinds import KINDS, LIBRARY_METHODS, is_library_method
from apkjury.features.meaning import extracted
from apkjury.features.names import depends_on_header, folded, tidy, up_to_date
from apkjury.features.vocabulary import words
from apkjury.results.apps import App

_MOST_CLASSES = 100  # Past this, listing every method is quicker than choosing.
_PRINTABLE = bytes(range(0x20, 0x7F))


def lookup_for(features: Sequence[Feature] | None = None, also: Sequence[Feature] = ()) -> Lookup:
    """What to look for in code: all that these features need, or else what `extract` records.

    `also` are the features that rules name.
    """
    if features is None:
        more = lookup_for(also)
        texts = _as_in_code(words("strings")) | more.strings
        return Lookup(texts, more.methods.union(LIBRARY_METHODS), indirect=True)
    features = (*features, *also)
    texts = _as_in_code(plain_name(feature) for feature in features if feature.kind == "string")
    methods = [feature for feature in features if feature.kind == "api"]
    libraries = frozenset(
        plain_name(each) for each in methods if is_library_method(plain_name(each), each.spelling)
    )
    classes = {plain_name(each).lstrip("*").partition("->")[0] for each in methods}
    if any(feature.kind == "indirect" for feature in features):
        return Lookup(texts, libraries, indirect=True)
    if len(classes) > _MOST_CLASSES or not "".join(classes).isascii():
        return Lookup(texts, libraries)
    return Lookup(texts, libraries, tuple(map(str.encode, classes)))


def columns_of(app: App) -> list[str]:
    """The name of each column that is 1 for this app, in a form that says its own kind."""
    columns = [column for kind in KINDS.values() for column in kind.columns(app)]
    # Most names are ASCII, and this test of them is several times as quick as `isprintable`.
    is_plain = not "".join(columns).encode(errors="surrogatepass").translate(None, _PRINTABLE)
    return columns if is_plain else list(map(_one_line, columns))


def method_column(method: str) -> str:
    """The column that `columns_of` gives for one of an app's `direct_methods`."""
    return _one_line(f"api:{method}")


def _one_line(name: str) -> str:
    """Strings are the detector's own texts, so they must stay as they are."""
    is_kept = name.isprintable() or name.startswith("string:")
    return name if is_kept else name.encode("unicode_escape").decode()


def _as_in_code(texts: Iterable[str]) -> dict[str, bytes]:
    """Drebin writes class names with dots, where code has slashes."""
    dotted = {name for name in words("strings") if "/" not in name}
    return {
        name: _modified_utf8(name.replace(".", "/") if name in dotted else name) for name in texts
    }


def _modified_utf8(text: str) -> bytes:
    """DEX encodes each UTF-16 unit by itself, and NUL as two bytes."""
    units = memoryview(text.encode("utf-16-le", "surrogatepass")).cast("H")
    return "".join(map(chr, units)).encode(errors="surrogatepass").replace(b"\0", b"\xc0\x80")


class Matcher:
    """An index of wanted features, which tells what a fact about an app sets."""

    def __init__(self, wanted: Sequence[Feature]) -> None:
        self._exact: dict[Key, list[int]] = defaultdict(list)
        self._partial: dict[str, dict[str, list[int]]] = {}
        self._wildcards: dict[str, list[tuple[str, int]]] = {}
        for index, feature in enumerate(wanted):
            kind, name = feature.kind, plain_name(feature)
            if not is_partial(feature):
                self._exact[kind, name].append(index)
            elif name.startswith("*") and ";->" in name:
                # The end of a class's name, followed by the start of a method's.
                self._wildcards.setdefault(kind, []).append((name.strip("*"), index))
            else:
                self._partial.setdefault(kind, {}).setdefault(name, []).append(index)
        self._wildcard_classes = tuple(
            {text.partition(";")[0] for texts in self._wildcards.values() for text, _ in texts}
        )

    def matches(self, key: Key) -> list[int]:
        """The wanted features that are present if this one is."""
        kind, name = key
        found = self._exact.get(key, [])
        if kind in self._wildcards and name.partition(";")[0].endswith(self._wildcard_classes):
            found = found + [index for text, index in self._wildcards[kind] if text in name]
        if partial := self._partial.get(kind):
            for part in dict.fromkeys(KINDS[kind].partial_names(name)):
                found = found + partial.get(part, [])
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
        same_keys = [by_key[feature.key] for feature in wanted]
        if not any(map(_is_one_of_several, wanted, map(offered.__getitem__, same_keys))):
            return [[column] for column in same_keys]

    wanted, offered = up_to_date(wanted), offered if complete else up_to_date(offered)
    by_key = {feature.key: column for column, feature in enumerate(offered)} | by_key
    by_spelling = {_folded(feature): column for column, feature in enumerate(offered)}
    matcher = Matcher(wanted)
    matched: list[list[int]] = [[] for _ in wanted]
    for column, feature in enumerate(offered):
        for index in matcher.matches(feature.key):
            matched[index].append(column)

    recorded = {name for name, kind in KINDS.items() if not kind.is_new}
    recorded.update(feature.kind for feature in offered)

    def columns(feature: Feature, matches: list[int]) -> list[int] | None:
        if complete and feature.kind in recorded and extracted(feature):
            return matches
        same, twin = by_key.get(feature.key), by_spelling.get(_folded(feature))
        if same is not None and twin is None and _is_one_of_several(feature, offered[same]):
            return matches or [same]
        if twin is None or (same is not None and _folded(offered[same]) == _folded(feature)):
            return [same] if same is not None else matches or None
        # The same spelling is the same column, though the two headers gave it different keys.
        is_same_text = offered[twin].spelling == feature.spelling and not depends_on_header(feature)
        if is_same_text or (same is None and "other" in (feature.kind, offered[twin].kind)):
            return [twin]
        return [same] if same is not None else matches or None

    return [columns(feature, matches) for feature, matches in zip(wanted, matched, strict=True)]


def _is_one_of_several(feature: Feature, column: Feature) -> bool:
    """Whether a column, spelled as by `extract`, is just one of the names that give a feature.

    `scan` sets `INSTALL_SHORTCUT` for any vendor's permission, so such a table must do that too.
    """
    is_ours = column.spelling != feature.spelling and column.spelling.startswith(f"{column.kind}:")
    return is_ours and is_partial(feature) and not is_partial(column)


def _folded(feature: Feature) -> str:
    return folded(tidy(feature.spelling))
