"""What `scan` and `extract` show."""

import re
from collections import Counter
from collections.abc import Iterator

from apkjury.report import charts
from apkjury.report.blocks import Block, Chart, Grid, PageBlock, Tile, number, one_line
from apkjury.report.charts import Mark, amount, layer
from apkjury.results.apps import Extraction, Scan, Verdict
from apkjury.results.training import Reason
from apkjury.text import counted

BINS, MOST_REASONS = 20, 8

_APPS_ON_A_SCREEN = 5
_MINOR = ("low", "info")
_PLATFORM = re.compile(r"^android\.permission\.|(?<=^guard:)android\.permission\.")
_REASONS_IF_UNFLAGGED = 2
_CAPTION = (
    "The number before a reason is how much it raises (+) or lowers (-) the score's log-odds."
)


def scan_view(result: Scan) -> Iterator[Block]:
    """The riskiest app comes first. The summary names it again, for the end of a long scan."""
    ranked, rows = result.ranked(), []
    for app in ranked:
        name = f"{app.path} ({app.package})" if app.package else app.path
        lines = [name, *(f"  {line}" for line in _why(app))]
        rows.append((app.verdict, number(app.score, 3), _cell(lines)))
    yield Grid("", ("Verdict", "Score", "App, findings and notes"), rows, _caption(result))
    flagged = result.count("suspicious")
    if flagged and len(ranked) > _APPS_ON_A_SCREEN:
        worst = [(number(app.score, 3), one_line(app.path)) for app in ranked[:flagged]]
        yield Grid("Highest risk", (), worst[:_APPS_ON_A_SCREEN])
    is_untraced = any(app.error and app.package for app in ranked)
    cause = "unreadable or untraced" if is_untraced else "unreadable"
    yield (
        f"{flagged:,} suspicious, {result.count('unflagged'):,} unflagged, "
        f"{result.count('error'):,} {cause}. {_how_to_read(result)}"
    )


def scan_page(result: Scan) -> Iterator[PageBlock]:
    yield _answer(result)
    yield f"Detector: {one_line(result.detector)}. {_how_to_read(result)}"
    yield Tile("Apps", f"{len(result.apps):,}", f"scanned in {result.seconds:.1f} s")
    yield Tile("Suspicious", f"{result.count('suspicious'):,}", "worth a closer look")
    yield Tile("Unflagged", f"{result.count('unflagged'):,}", "can still be malware")
    yield Tile("Unreadable", f"{result.count('error'):,}", "not judged")
    if result.count("error") < len(result.apps):
        yield _scores_chart(result)
    yield from _reasons_chart(result)
    yield _apps_grid(result)
    if result.rules:
        yield _rules_grid(result)


def _answer(result: Scan) -> str:
    flagged, errors = result.count("suspicious"), result.count("error")
    unread = f", and {errors:,} could not be read" if errors else ""
    verb = "is" if flagged == 1 else "are"
    return f"{flagged:,} of {counted(len(result.apps), 'app')} {verb} suspicious{unread}."


def _how_to_read(result: Scan) -> str:
    caveat = result.caveat or "An unflagged app can still be malware."
    return f"A score above {result.threshold:.3f} is suspicious. {caveat}"


def _apps_grid(result: Scan) -> Grid:
    rows = [
        (
            *(one_line(name or "") for name in (app.path, app.package, app.sha256)),
            app.verdict,
            number(app.score, 3),
            _cell(_why(app)),
        )
        for app in result.ranked()
    ]
    columns = "App", "Package", "SHA-256", "Verdict", "Score", "Findings and notes"
    return Grid(
        "Apps", columns, rows, _caption(result), range(result.count("suspicious")), details=2
    )


def _rules_grid(result: Scan) -> Grid:
    apps = Counter(finding.id for app in result.apps for finding in app.findings)
    rows = [
        (
            *map(one_line, (rule.title, rule.id, rule.description)),
            rule.severity,
            f"{apps[rule.id]:,}",
            ", ".join(rule.attack),
        )
        for rule in result.rules
    ]
    columns = "Finding", "Rule", "Meaning", "Severity", "Apps", "ATT&CK"
    caption = "ATT&CK gives the ids of the techniques in MITRE ATT&CK Mobile."
    return Grid("What the findings mean", columns, rows, caption, details=2)


def _why(app: Verdict) -> list[str]:
    lines, is_flagged = [], app.verdict == "suspicious"
    has_worse = any(finding.severity in ("high", "critical") for finding in app.findings)
    for finding in app.findings:
        if finding.severity not in _MINOR:
            techniques = f" [{', '.join(finding.attack)}]" if finding.attack else ""
            lines.append(f"{finding.severity.upper()}: {finding.title}{techniques}")
            if finding.severity != "medium" or not has_worse:
                lines.append(f"  {', '.join(map(_in_short, finding.evidence))}")
    if minor := [finding.id for finding in app.findings if finding.severity in _MINOR]:
        lines.append(f"Minor findings: {', '.join(minor)}")
    lines += [f"{reason.effect:+.2f} {reason.text}" for reason in _model_reasons(app, is_flagged)]
    if app.error or not (lines or app.allowed):
        lines.append(app.error or "No single feature explains this score.")
    return [*lines, *(f"Note: {note}" for note in app.notes)]


def _model_reasons(app: Verdict, is_flagged: bool) -> tuple[Reason, ...]:
    """None where a finding gave the score, since they would explain another one."""
    if app.model_score not in (None, app.score):
        return ()
    return app.reasons if is_flagged else app.reasons[:_REASONS_IF_UNFLAGGED]


def _caption(result: Scan) -> str:
    return _CAPTION if any(_model_reasons(app, True) for app in result.apps) else ""


def _in_short(evidence: str) -> str:
    """`READ_SMS` for a permission of Android's own. JSON and SARIF have the full names."""
    return _PLATFORM.sub("", evidence.removeprefix("permission:"), 1)


def _cell(lines: list[str]) -> str:
    return "\n".join(map(one_line, lines))


def _scores_chart(result: Scan) -> Chart:
    counts = Counter(
        (min(int(app.score * BINS), BINS - 1), app.verdict)
        for app in result.apps
        if app.score is not None
    )
    marks = [
        Mark(low, apps, verdict, f"{apps:,} {verdict}, with a score of {low:g} to {high:g}", high)
        for (place, verdict), apps in sorted(counts.items())
        for low, high in [(place / BINS, (place + 1) / BINS)]
    ]
    score = amount("x", "Score", domain=[0, 1])
    score["axis"]["values"] = [0, 0.2, 0.4, 0.6, 0.8, 1]
    bars = layer(
        "bar",
        x=score | {"bin": {"binned": True, "step": 1 / BINS}},
        x2={"field": "more"},
        y=amount("y", "Apps", ",d"),
        color=charts.colours({"unflagged": charts.BLUE, "suspicious": charts.RED}),
    )
    dashed = {"color": charts.INK, "strokeDash": [4, 3], "aria": False}
    threshold = layer("rule", dashed, [Mark(result.threshold, 0)], x=score)
    columns = {"x": "score_from", "more": "score_to", "kind": "verdict", "y": "apps"}
    spec = charts.plot(marks, bars, threshold, height=220)
    return Chart("Scores", spec, "The dashed line is the threshold.", columns)


def _reasons_chart(result: Scan) -> Iterator[Chart]:
    suspicious = (app for app in result.apps if app.verdict == "suspicious")
    reasons = Counter(
        (each.feature, each.text) for app in suspicious for each in app.reasons if each.effect > 0
    )
    marks = [
        Mark(apps, _in_short(feature.removeprefix("finding:")), tip=f"{text}: {apps:,}")
        for (feature, text), apps in reasons.most_common(MOST_REASONS)
    ]
    if marks:
        spec = charts.bars(marks, amount("x", "Suspicious apps", ",d"), {"value": charts.RED})
        caption = "The findings and features that most often raised the score of a suspicious app."
        yield Chart("Most common reasons", spec, caption, {"y": "feature", "x": "apps"})


def extraction_view(result: Extraction) -> Iterator[Block]:
    if result.failures:
        rows = [[one_line(each.path), one_line(each.error)] for each in result.failures]
        yield Grid("Skipped, because they could not be read", ("File", "Cause"), rows)
    kinds = ", ".join(f"{count:,} {kind}" for kind, count in result.features.items())
    classes = f"{result.malware:,} malware, {result.benign:,} benign"
    facts = [
        ("Apps", f"{result.rows:,} ({classes}, {result.unlabelled:,} unlabelled)"),
        ("Features", f"{sum(result.features.values()):,} ({kinds})"),
        ("Time", f"{result.seconds:.1f} s"),
    ]
    yield Grid(f"Wrote {result.output}", (), facts)
