"""The view of `scan`."""

from collections.abc import Iterator

from apkjury.report.blocks import Block, Grid, number
from apkjury.report.views.apps import one_line
from apkjury.results.scan import Scan, Verdict

_ORDER = ("suspicious", "error", "unflagged")
_REASONS_IF_UNFLAGGED = 2


def scan_view(result: Scan) -> Iterator[Block]:
    yield apps_grid(result)
    yield scan_summary(result)


def apps_grid(result: Scan, *, hashes: bool = False) -> Grid:
    apps = sorted(result.apps, key=lambda app: (_ORDER.index(app.verdict), -(app.score or 0)))
    rows = [(_name(app, hashes), app.verdict, number(app.score, 3), _why(app)) for app in apps]
    caption = "In brackets: how much a feature raises (+) or lowers (-) the log-odds of the score."
    columns = "App", "Verdict", "Score", "Reasons and notes"
    return Grid("", columns, rows, caption, range(result.count("suspicious")))


def scan_summary(result: Scan) -> str:
    return (
        f"{result.count('suspicious'):,} suspicious, {result.count('unflagged'):,} unflagged, "
        f"{result.count('error'):,} unreadable. A score above {result.threshold:.3f} is "
        "suspicious. An unflagged app may still be malware."
    )


def _name(app: Verdict, hashes: bool) -> str:
    lines = app.path, app.package, app.sha256 if hashes else None
    return "\n".join(map(one_line, filter(None, lines)))


def _why(app: Verdict) -> str:
    reasons = app.reasons if app.verdict == "suspicious" else app.reasons[:_REASONS_IF_UNFLAGGED]
    lines = [f"{reason.text} [{reason.effect:+.2f}]" for reason in reasons]
    lines = lines or [app.error or "shows no feature that moves the score"]
    return "\n".join(map(one_line, [*lines, *(f"Note: {note}" for note in app.notes)]))
