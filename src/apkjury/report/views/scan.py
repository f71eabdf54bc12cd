"""The view of `scan`."""

from collections.abc import Iterator

from apkjury.report.blocks import Block, Grid, number
from apkjury.report.views.apps import one_line
from apkjury.results.scan import Scan, Verdict

_ORDER = ("suspicious", "error", "unflagged")
_REASONS_IF_UNFLAGGED = 2


def scan_view(result: Scan) -> Iterator[Block]:
    apps = sorted(result.apps, key=lambda app: (_ORDER.index(app.verdict), -(app.score or 0)))
    rows = [(_name(app), app.verdict, number(app.score, 3), _why(app)) for app in apps]
    caption = "In brackets: how much a feature raises (+) or lowers (-) the log-odds of the score."
    yield Grid("", ("App", "Verdict", "Score", "Reasons and notes"), rows, caption)
    yield (
        f"{result.count('suspicious'):,} suspicious, {result.count('unflagged'):,} unflagged, "
        f"{result.count('error'):,} unreadable. A score above {result.threshold:.3f} is "
        "suspicious. An unflagged app may still be malware."
    )


def _name(app: Verdict) -> str:
    return "\n".join(map(one_line, filter(None, (app.path, app.package))))


def _why(app: Verdict) -> str:
    reasons = app.reasons if app.verdict == "suspicious" else app.reasons[:_REASONS_IF_UNFLAGGED]
    lines = [f"{reason.text} [{reason.effect:+.2f}]" for reason in reasons]
    lines = lines or [app.error or "shows no feature that moves the score"]
    return "\n".join(map(one_line, [*lines, *(f"Note: {note}" for note in app.notes)]))
