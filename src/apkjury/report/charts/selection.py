"""Charts of selectors and classifiers."""

from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean

from apkjury.report.blocks import Chart
from apkjury.report.charts.parts import (
    BLUE,
    CELL,
    FULL,
    GREY,
    HALF,
    INK,
    TIP,
    amount,
    cell_text,
    colours,
    layer,
    names,
    plot,
    shade,
    share,
)
from apkjury.report.views.metrics import NAMES
from apkjury.results.selection import ALL_FEATURES, Entry, GroupComparison, SelectResult

MOST_BARS, MOST_POINTS = 20, 1_000
_HIGH = 420
_CHOICE = {"Selected": BLUE, "Left out": GREY}


def select_charts(result: SelectResult) -> Iterator[Chart]:
    yield _alone(result)
    yield _sets(result)
    if result.scores:
        yield _scores(result)


def group_charts(group: GroupComparison, metric: str, titles: Mapping[str, str]) -> Iterator[Chart]:
    """Box plots over the folds, and the sets that the selectors picked from."""
    yield from entry_box_plots(group.entries, metric, "the folds")
    if len(group.picks) > 1:
        yield _picks(group, titles)


def entry_box_plots(entries: Sequence[Entry], metric: str, over: str) -> Iterator[Chart]:
    """One for the classifiers on all features, and one for each that followed the selectors."""
    caption = f"Over {over}: the median, the quartiles, and whiskers to 1.5 times the box."
    unselected = [(e.classifier, e) for e in entries if e.selector == ALL_FEATURES]
    followers = dict.fromkeys(e.classifier for e in entries if e.selector != ALL_FEATURES)
    if not followers or len({name for name, _ in unselected}) > 1:
        yield _box_plot("Classifiers on all features", unselected, metric, caption)
    for classifier in followers:
        own = [(e.selector, e) for e in entries if e.classifier == classifier]
        yield _box_plot(f"Selectors with {classifier}", own, metric, caption)


def _box_plot(title: str, named: Sequence[tuple[str, Entry]], metric: str, caption: str) -> Chart:
    values: dict[str, list[float]] = {}
    for name, entry in named:
        values.setdefault(name, []).extend(x for x in entry.folds[metric] if x is not None)
    order = sorted(filter(values.get, values), key=lambda name: -fmean(values[name]))
    style = {
        "size": 13,
        "box": {"fill": "#9dbdf0"},
        "median": {"color": INK},
        "rule": {"color": BLUE},
        "outliers": {"size": 12, "strokeWidth": 1, "aria": False},
    }
    spec = plot(
        ({"name": name, "value": value} for name in order for value in values[name]),
        layer(
            "boxplot",
            style,
            x=share("value", NAMES[metric], zero=False),
            y=names("name", sort=order),
        ),
        width=HALF,
        height=290,
    )
    return Chart(f"{title}: {NAMES[metric]}", spec, caption)


def _picks(group: GroupComparison, titles: Mapping[str, str]) -> Chart:
    rows = []
    for picks in group.picks:
        for name, title in titles.items():
            counts = [fold.get(name, 0) for fold in picks.sets]
            if folds := sum(map(bool, counts)):
                mean = fmean(counts)
                rows.append(
                    {
                        "selector": picks.selector,
                        "set": title,
                        "often": folds / group.folds,
                        "mean": f"{mean:.0f}" if mean >= 1 else "<1",
                        "tip": f"{picks.selector}, {title}: {folds} of {group.folds} folds",
                    }
                )
    spec = plot(
        rows,
        layer("rect", CELL, color=shade("often", (0, 1)), description=TIP),
        cell_text("mean", "datum.often > 0.55"),
        width=FULL,
        lines=len(group.picks),
        x=names("set", axis={"labelAngle": -40}),
        y=names("selector"),
    )
    caption = (
        "The darker, the more folds in which a method picked from a set. The number is how many "
        "features it took a fold, and the first row is what the table offers."
    )
    return Chart("Picks by feature set", spec, caption)


def _choice(selected: bool) -> str:
    return "Selected" if selected else "Left out"


def _alone(result: SelectResult) -> Chart:
    rows = [
        {
            "fpr": each.fpr,
            "recall": each.recall,
            "choice": _choice(each.selected),
            "tip": f"{each.name}: catches {each.recall:.1%}, falsely flags {each.fpr:.1%}",
        }
        for each in reversed(result.features[:MOST_POINTS])
    ]
    spec = plot(
        rows,
        layer("circle", {"size": 36, "opacity": 0.75}),
        height=_HIGH,
        x=share("fpr", "Benign apps flagged", domain=[0, 1]),
        y=share("recall", "Malware caught", domain=[0, 1]),
        color=colours("choice", _CHOICE),
        description=TIP,
    )
    cut = f" The first {MOST_POINTS:,} are drawn." if len(result.features) > MOST_POINTS else ""
    return Chart("Each feature alone", spec, f"A good detector lies at the top left.{cut}")


def _sets(result: SelectResult) -> Chart:
    sets = sorted(result.sets, key=lambda each: (-each.selected, -each.features))
    rows = [
        {
            "set": each.title,
            "choice": choice,
            "features": count,
            "tip": f"{each.title}: {each.selected:,} of {each.features:,} selected",
        }
        for each in sets
        if each.features
        for choice, count in zip(
            _CHOICE, (each.selected, each.features - each.selected), strict=True
        )
    ]
    spec = plot(
        rows,
        layer("bar"),
        height=_HIGH,
        x=amount("features", "Features", ",d"),
        y=names("set"),
        color=colours("choice", _CHOICE),
        order={"field": "choice", "sort": "descending"},
        description=TIP,
    )
    return Chart("By feature set", spec, "The sets in which the table has a feature.")


def _scores(result: SelectResult) -> Chart:
    best = sorted(result.features, key=lambda each: -(each.score or 0))[:MOST_BARS]
    rows = [
        {
            "name": each.name,
            "score": each.score,
            "choice": _choice(each.selected),
            "tip": f"{each.name}: {each.score or 0:.4g}",
        }
        for each in best
    ]
    spec = plot(
        rows,
        layer("bar"),
        height=_HIGH,
        x=amount("score", result.settings["method"], ",~r"),
        y=names("name"),
        color=colours("choice", _CHOICE),
        description=TIP,
    )
    return Chart("Highest scores", spec, f"The best {len(best)} features.")
