"""What `evaluate` shows of groups of rows, of time, and of a second detector."""

from collections.abc import Iterator

from apkjury.report import charts
from apkjury.report.blocks import Chart, Grid, number, one_line, percentage
from apkjury.report.charts import Mark
from apkjury.results.training import MIN_CLASS_ROWS, AreaUnderTime, EvaluateResult, Metrics
from apkjury.text import counted

OURS, THEIRS = "This detector", "The other"
CHANGES_ON_PAGE = 1000
_FIGURES = {"recall": "Recall", "fpr": "False alarms", "f1": "F1"}


def answers(result: EvaluateResult) -> Iterator[str]:
    """The trend and the comparison, each in a sentence or two."""
    judged = [group for group in result.groups if group.metrics.recall is not None]
    if result.aut and len(judged) > 1:
        first, last = (
            f"{percentage(g.metrics.recall, 1)} in {g.name}" for g in (judged[0], judged[-1])
        )
        area = percentage(result.aut.recall, 1)
        yield f"Recall goes from {first} to {last}. Its area under time is {area}."
    if (other := result.against) and not result.changed:
        yield f"It gives every row the same verdict as the other detector ({other.detector_name})."
    elif other:
        better = other.changes["newly caught"] + other.changes["false alarm gone"]
        chance = "could be chance" if other.p_value > 0.05 else "is unlikely to be chance"
        yield (
            f"Where it disagrees with the other detector ({other.detector_name}), this one is "
            f"right on {counted(better, 'row')} and wrong on {len(result.changed) - better:,}. "
            f"The difference {chance} (McNemar's test, p = {other.p_value:.2g})."
        )


def groups_view(result: EvaluateResult) -> Iterator[Grid]:
    if not result.groups:
        return

    def figures(*sets: Metrics | AreaUnderTime | None) -> list[str]:
        return [percentage(getattr(each, name), 1) for each in sets if each for name in _FIGURES]

    rows = []
    for group in result.groups:
        counts = group.metrics.confusion
        caught = f"{counts.tp:,} of {counts.tp + counts.fn:,}"
        flagged = f"{counts.fp:,} of {counts.fp + counts.tn:,}"
        rows.append([one_line(group.name), caught, flagged, *figures(group.metrics, group.against)])
    caption = f"A dash means fewer than {MIN_CLASS_ROWS} rows of a class."
    if result.aut:
        areas = figures(result.aut, result.against.aut if result.against else None)
        rows.append(["AUT", "", "", *areas])
        caption += " AUT is the area under time, over the periods that have the figure."
    theirs = [f"Other: {name}" for name in _FIGURES.values() if result.against]
    by = one_line(result.by or "")
    columns = [by.capitalize(), "Malware caught", "Benign flagged", *_FIGURES.values(), *theirs]
    yield Grid(f"Results by {by}", columns, rows, caption)


def charts_over_time(result: EvaluateResult) -> Iterator[Chart]:
    if not result.aut:
        return
    is_yearly = len(result.groups[0].name) == 4
    form = {"format": "%Y" if is_yearly else "%Y-%m"}
    for field, title in _FIGURES.items():
        marks = [
            Mark(group.name, value, whose, f"{group.name}, {whose.lower()}: {value:.1%}")
            for group in result.groups
            for whose, metrics in ((OURS, group.metrics), (THEIRS, group.against))
            if (value := getattr(metrics, field, None)) is not None
        ]
        periods = sorted({mark.x for mark in marks})
        if len(periods) < 2:
            continue
        axis = form | {"values": charts.thinned(periods, 4)}
        x = {"field": "x", "type": "temporal", "title": None, "axis": axis}
        y = charts.share("y", title, domain=[0, 1]) if field != "fpr" else charts.share("y", title)
        scheme = {OURS: charts.BLUE, THEIRS: charts.AMBER}
        colour = charts.colours(scheme, **({} if result.against else {"legend": None}))
        spec = charts.plot(
            marks, *charts.line(marks), x=x | {"scale": {"type": "utc"}}, y=y, color=colour
        )
        caption = "Periods with too few rows are left out."
        columns = {"x": "period", "kind": "detector", "y": field}
        yield Chart(f"{title} over time", spec, caption, columns)


def comparison_view(result: EvaluateResult, most: int) -> Iterator[Grid]:
    if not result.against or not result.changed:
        return
    counts = ", ".join(f"{n:,} {change}" for change, n in result.against.changes.items())
    rest = f" The first {most:,} are shown, and `--changed FILE.csv` writes all."
    yield Grid(
        "Rows that changed",
        ["Row", "Change", "Score", "The other's score"],
        [
            [
                one_line(f"{row.row} {row.id or ''}".strip()),
                row.change,
                number(row.score),
                number(row.against_score),
            ]
            for row in result.changed[:most]
        ],
        f"In all: {counts}." + rest * (len(result.changed) > most),
    )
