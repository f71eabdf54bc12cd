"""Charts of a detector's figures."""

from collections.abc import Iterator

from apkjury.report.blocks import Chart
from apkjury.report.charts.parts import (
    AMBER,
    CELL,
    TIP,
    Spec,
    cell_text,
    data,
    layer,
    names,
    plot,
    shade,
    share,
)
from apkjury.results.metrics import Confusion, Curves, Metrics

_DOT = "The dot is the threshold in use."


def metric_charts(metrics: Metrics, curves: Curves | None) -> Iterator[Chart]:
    if curves:
        yield _roc(metrics, curves)
        yield _precision_recall(metrics, curves)
    yield _confusion(metrics.confusion)


def _roc(metrics: Metrics, curves: Curves) -> Chart:
    rates = share("x", "False-positive rate", type="sqrt", domain=[0, 1])
    rates["axis"] |= {"values": [0, 0.02, 0.1, 0.25, 0.5, 1], "tickCount": 10}
    points = zip((0, *curves.fpr), (0, *curves.recall), strict=True)
    spec = _curve(list(points), (metrics.fpr, metrics.recall), rates, "Recall")
    return Chart("ROC curve", spec, f"Low rates are stretched. {_DOT}")


def _precision_recall(metrics: Metrics, curves: Curves) -> Chart:
    points = zip(curves.recall, curves.precision, strict=True)
    recall = share("x", "Recall", domain=[0, 1])
    spec = _curve(list(points), (metrics.recall, metrics.precision), recall, "Precision")
    return Chart("Precision and recall", spec, "At the share of malware in these rows.")


def _curve(
    points: list[tuple[float, float]], used: tuple[float | None, float | None], x: Spec, y: str
) -> Spec:
    across, up = used
    dots = []
    if across is not None and up is not None:
        dots.append({"x": across, "y": up, "tip": f"{x['title']} {across:.2%}, {y} {up:.2%}"})
    return plot(
        ({"x": a, "y": b, "step": step} for step, (a, b) in enumerate(points)),
        layer("line", {"aria": False}, order={"field": "step"}),
        layer("circle", {"color": AMBER, "size": 90, "opacity": 1}, description=TIP)
        | {"data": data(dots)},
        x=x,
        y=share("y", y, domain=[0, 1]),
    )


def _confusion(counts: Confusion) -> Chart:
    by_class = {"Malware": (counts.tp, counts.fn), "Benign": (counts.fp, counts.tn)}
    rows = [
        {
            "class": name,
            "verdict": verdict,
            "share": count / (sum(pair) or 1),
            "count": f"{count:,}",
            "tip": f"{name}, {verdict.lower()}: {count:,} of {sum(pair):,}",
        }
        for name, pair in by_class.items()
        for verdict, count in zip(("Flagged", "Unflagged"), pair, strict=True)
    ]
    figures = cell_text("count", "datum.share > 0.65")
    figures["mark"]["fontSize"] = 20
    spec = plot(
        rows,
        layer("rect", CELL | {"cornerRadius": 6}, color=shade("share", (0, 1)), description=TIP),
        figures,
        x=names("verdict", axis={"orient": "top", "labelAngle": 0, "labelFontSize": 12}),
        y=names("class", axis={"labelFontSize": 12}),
    )
    return Chart("Confusion matrix", spec, "Rows, shaded by their share of the class.")
