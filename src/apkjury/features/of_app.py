"""An app's features: what to look for in its code, and the columns that its facts set."""

from collections.abc import Iterable, Sequence

from apkjury.apk.dex import Lookup
from apkjury.apk.platform import FRAMEWORK_PACKAGES
from apkjury.features.feature import Feature
from apkjury.features.keys import plain_name
from apkjury.features.meaning import LIBRARY_METHODS
from apkjury.features.vocabulary import words
from apkjury.results.apps import App

_MOST_CLASSES = 100  # Past this, listing every method is quicker than choosing.


def lookup_for(features: Sequence[Feature] | None = None) -> Lookup:
    """What to look for in code: all that these features need, or else what `extract` records."""
    if features is None:
        return Lookup(_as_in_code(words("strings")), frozenset(LIBRARY_METHODS))
    texts = _as_in_code(plain_name(feature) for feature in features if feature.kind == "string")
    methods = [feature for feature in features if feature.kind == "api"]
    others = (plain_name(each) for each in methods if plain_name(each)[0] != "*")
    libraries = frozenset(name for name in others if not name.startswith(FRAMEWORK_PACKAGES, 1))
    classes = {plain_name(each).lstrip("*").partition("->")[0] for each in methods}
    if len(classes) > _MOST_CLASSES or not "".join(classes).isascii():
        return Lookup(texts, libraries)
    return Lookup(texts, libraries, tuple(map(str.encode, classes)))


def columns_of(app: App) -> list[str]:
    """The name of each column that is 1 for this app, in a form that says its own kind."""
    names_by_prefix = {
        "permission:": _dotted(app.permissions),
        "intent:": _dotted(app.intents),
        "hardware:": app.hardware,
        **{f"{kind}:": names for kind, names in app.components.items()},
        "api:": app.apis + app.library_methods,
    }
    columns = [prefix + name for prefix, names in names_by_prefix.items() for name in names]
    if not "".join(columns).isprintable():
        columns = list(map(_one_line, columns))
    return columns + [f"string:{name}" for name in app.strings]


def _dotted(names: list[str]) -> list[str]:
    """Without a dot, a column would stand for every name that ends so."""
    return [name if "." in name else f".{name}" for name in names]


def _one_line(name: str) -> str:
    return name if name.isprintable() else name.encode("unicode_escape").decode()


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
