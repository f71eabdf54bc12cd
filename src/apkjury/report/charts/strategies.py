"""Charts that set strategies side by side."""

from collections.abc import Iterator, Sequence

from apkjury.report.blocks import Chart
from apkjury.report.charts.parts import (
    AMBER,
    BLUE,
    CELL,
    GREEN,
    GREY,
    HALF,
    RED,
    ROUNDS,
    TIP,
    amount,
    cell_text,
    colours,
    data,
    layer,
    names,
    plot,
    shade,
    share,
)
from apkjury.report.views.dw_fedavg import STRATEGY_NAMES, leads
from apkjury.report.views.strategies import percent, points
from apkjury.results.papers import DwFedAvgStudy, Ending
from apkjury.results.strategies import Outcome

DARKEST_LOSS = 0.1
_WEIGHTED = {"field": "strategy", "equal": STRATEGY_NAMES["dw-fedavg"]}
_STRATEGIES = dict(zip(STRATEGY_NAMES.values(), (BLUE, AMBER, GREEN), strict=True))


def fault_map(partition: str, outcomes: Sequence[Outcome]) -> Chart:
    """Strategies against faults, from the strategy whose worst case is best."""
    worst = {each.strategy: each.change for each in sorted(outcomes, key=lambda e: -e.change)}
    rows = [
        {
            "strategy": each.strategy,
            "fault": each.fault or "no fault",
            "loss": -each.change,
            "accuracy": percent(each.mean_accuracy, 1),
            "tip": f"{each.strategy}, {each.fault or 'no fault'}: "
            f"{points(each.change, each.change_interval)} points",
        }
        for each in sorted(outcomes, key=lambda each: -worst[each.strategy])
    ]
    loss = shade("loss", (0, DARKEST_LOSS), ["#f1f4f9", RED])
    spec = plot(
        rows,
        layer("rect", CELL, color=loss, description=TIP),
        cell_text("accuracy", f"datum.loss > {0.7 * DARKEST_LOSS}"),
        width=HALF,
        height=80 + 26 * len(worst),
        x=names("fault", axis={"labelAngle": -30}),
        y=names("strategy"),
    )
    caption = (
        "Accuracy in percent. The redder, the further below fault-free FedAvg, up to "
        f"{100 * DARKEST_LOSS:g} points."
    )
    return Chart(f"Partition {partition}", spec, caption)


def paper_charts(result: DwFedAvgStudy) -> Iterator[Chart]:
    if any(cell.published for cell in result.cells):
        yield _against_paper(result)
    yield _leads(result)


def learning_chart(endings: Sequence[Ending]) -> Chart:
    """Of the strategies on one table with one number of clients."""
    rows = [
        {"round": number, "accuracy": accuracy, "strategy": STRATEGY_NAMES[each.outcome.strategy]}
        for each in endings
        for number, accuracy in enumerate(each.curve, 1)
    ]
    spec = plot(
        rows,
        layer("line", {"opacity": 0.9}),
        height=200,
        x=ROUNDS,
        y=share("accuracy", "Accuracy", zero=False),
        color=colours("strategy", _STRATEGIES),
        # The two rules of the paper lie so close that one would hide the other.
        strokeDash={"condition": {"test": _WEIGHTED, "value": [5, 5]}, "value": [1, 0]},
        description={"field": "strategy"},
    )
    return Chart(f"{endings[0].table}, {endings[0].clients} clients", spec)


def _against_paper(result: DwFedAvgStudy) -> Chart:
    pairs = [
        (cell, cell.published["accuracy"].mean, cell.ours["accuracy"].mean)
        for cell in result.cells
        if cell.published
    ]
    rows = [
        {
            "paper": paper,
            "ours": ours,
            "table": cell.table,
            "tip": f"{cell.table}, {cell.clients} clients, {cell.rounds} rounds, "
            f"{cell.strategy}: ours {ours:.2%}, the paper's {paper:.2%}",
        }
        for cell, paper, ours in pairs
    ]
    ends = min(min(paper, ours) for _, paper, ours in pairs), 1
    diagonal = layer("line", {"color": GREY, "strokeWidth": 1, "aria": False})
    spec = plot(
        rows,
        diagonal | {"data": data({"paper": end, "ours": end} for end in ends)},
        layer("circle", {"size": 45}, color=names("table"), description=TIP),
        width=HALF,
        height=300,
        x=share("paper", "The paper's accuracy", zero=False),
        y=share("ours", "Our accuracy", zero=False),
    )
    return Chart("Ours against the paper's", spec, "A dot for a run. On the line, the two agree.")


def _leads(result: DwFedAvgStudy) -> Chart:
    settings = [cell for cell in result.cells if cell.strategy == "dw-fedavg"]
    sides = settings, [cell for cell in settings if cell.published]
    rows = [
        {
            "table": cell.table,
            "whose": whose,
            "lead": 100 * lead,
            "tip": f"{cell.clients} clients, {cell.rounds} rounds: {points(lead)}",
        }
        for whose, cells, own in zip(
            ("Ours", "The paper's"), sides, leads(result.cells), strict=True
        )
        for cell, lead in zip(cells, own, strict=True)
    ]
    lead = amount("lead", "Points of accuracy", "+~g")
    dots = layer(
        "circle",
        {"size": 55},
        y=names("table"),
        yOffset=names("whose"),
        color=colours("whose", {"Ours": BLUE, "The paper's": AMBER}),
        description=TIP,
    )
    zero = layer("rule", {"color": GREY, "aria": False}) | {"data": data([{"lead": 0}])}
    spec = plot(rows, zero, dots, width=HALF, height=300, x=lead)
    caption = "A dot for a setting. To the right of 0, DW-FedAvg is ahead."
    return Chart("DW-FedAvg less FedAvg", spec, caption)
