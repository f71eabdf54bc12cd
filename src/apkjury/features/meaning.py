"""What a feature says about an app, and where its value comes from."""

from functools import lru_cache

from apkjury.features.feature import Feature, plain_name
from apkjury.features.kinds import KINDS
from apkjury.features.names import tidy
from apkjury.features.spellings import read_spelling
from apkjury.results.apps import Traces


@lru_cache(1 << 12)  # A scan gives the same reasons again and again.
def describe(feature: Feature, is_flag: bool = True) -> str:
    """What an app with this feature does, as in "requests the permission SEND_SMS".

    `is_flag` says whether the column holds only 0 and 1.
    """
    kind, text = KINDS[feature.kind], tidy(feature.spelling)
    if kind.origin == "table":
        return kind.phrase(plain_name(feature), text) if is_flag else f"its value of {text}"
    reading = read_spelling(text)
    return kind.phrase(plain_name(feature), reading.text if reading else text)


def readable_from_app(feature: Feature) -> bool:
    """Whether `scan` can find this feature's value in an app's file."""
    return KINDS[feature.kind].origin == "file"


def extracted(feature: Feature) -> bool:
    """Whether `extract` records this feature; `scan` looks for other strings and methods too."""
    kind = KINDS[feature.kind]
    return kind.origin != "table" and kind.is_recorded(plain_name(feature), feature.spelling)


def recorded_kinds(traces: Traces | None) -> list[str]:
    """The kinds of run-time feature that are known for an app."""
    return [n for n, kind in KINDS.items() if traces and kind.observed(traces) is not None]


def observed_columns(traces: Traces) -> dict[str, int]:
    """The name of each run-time column that is not 0 for an app, with its count."""
    return {
        f"{kind.name}:{name}": count
        for kind in KINDS.values()
        for name, count in (kind.observed(traces) or {}).items()
    }


def can_identify_app(feature: Feature) -> bool:
    """Whether the name may be one app's own, such as its class, and so give a private app away."""
    return not KINDS[feature.kind].is_public(plain_name(feature))
