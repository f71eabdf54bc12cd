"""Charts of a scan."""

from collections import Counter
from collections.abc import Iterator

from apkjury.report.blocks import Chart
from apkjury.report.charts.parts import (
    BLUE,
    HALF,
    INK,
    RED,
    TIP,
    amount,
    colours,
    data,
    layer,
    names,
    plot,
)
from apkjury.results.scan import Scan

BINS, MOST_REASONS, HEIGHT = 20, 10, 200


def scan_charts(result: Scan) -> Iterator[Chart]:
    if result.count("error") < len(result.apps):
        yield _scores(result)
    reasons = Counter(
        reason.text
        for app in result.apps
        if app.verdict == "suspicious"
        for reason in app.reasons
        if reason.effect > 0
    )
    if reasons:
        yield _reasons(reasons)


def _scores(result: Scan) -> Chart:
    counts = Counter(
        (min(int(app.score * BINS), BINS - 1), app.verdict)
        for app in result.apps
        if app.score is not None
    )
    rows = [
        {
            "from": step / BINS,
            "to": (step + 1) / BINS,
            "verdict": verdict,
            "apps": apps,
            "tip": f"{apps:,} {verdict}, {step / BINS:.2f} to {(step + 1) / BINS:.2f}",
        }
        for (step, verdict), apps in counts.items()
    ]
    score = amount("from", "Score", domain=[0, 1])
    bars = layer(
        "bar",
        x=score | {"bin": {"binned": True, "step": 1 / BINS}},
        x2={"field": "to"},
        y=amount("apps", "Apps", ",d"),
        color=colours("verdict", {"unflagged": BLUE, "suspicious": RED}),
        description=TIP,
    )
    bars["encoding"]["x"]["axis"] = {"format": "~g", "values": [0, 0.2, 0.4, 0.6, 0.8, 1]}
    line = layer("rule", {"color": INK, "strokeDash": [4, 3], "aria": False}, x=score)
    threshold = line | {"data": data([{"from": result.threshold}])}
    spec = plot(rows, bars, threshold, width=HALF, height=HEIGHT)
    return Chart("Scores", spec, "The dashed line is the threshold.")


def _reasons(reasons: Counter[str]) -> Chart:
    rows = [
        {"reason": reason, "apps": apps, "tip": f"{reason}: {apps:,}"}
        for reason, apps in reasons.most_common(MOST_REASONS)
    ]
    spec = plot(
        rows,
        layer("bar", {"color": RED, "size": 12}),
        width=HALF,
        height=HEIGHT,
        x=amount("apps", "Suspicious apps", ",d"),
        y=names("reason", axis={"labelLimit": 290}),
        description=TIP,
    )
    return Chart("Commonest reasons", spec, "What raised a suspicious app's score.")
