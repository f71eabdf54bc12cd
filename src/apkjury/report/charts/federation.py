"""Charts of a federation's rounds and clients."""

from collections.abc import Iterator, Sequence
from statistics import median

from apkjury.report.blocks import Chart
from apkjury.report.charts import parts
from apkjury.report.charts.parts import ROUNDS, Mark, Spec, amount, colours, layer, plot, share
from apkjury.results.federation import ClientRecord, RoundRecord

MOST_LINES, MOST_BARS, MOST_POINTS, MOST_DOTTED_ROUNDS = 50, 15, 2_000, 50


def federation_charts(
    clients: Sequence[ClientRecord], rounds: Sequence[RoundRecord]
) -> Iterator[Chart]:
    if any(record.metrics for record in rounds):
        yield _learning(rounds)
    if weighted := {record.number: record.weights for record in rounds if record.weights}:
        yield (_weights if len(clients) <= MOST_LINES else _weight_bands)(clients, weighted)
    yield (_class_bars if len(clients) <= MOST_BARS else _class_points)(clients)


def _learning(rounds: Sequence[RoundRecord]) -> Chart:
    scheme = {"Accuracy": parts.BLUE, "Recall": parts.AMBER, "Precision": parts.GREEN}
    marks = [
        Mark(record.number, value, name, f"{name} in round {record.number}: {value:.2%}")
        for name in scheme
        for record in rounds
        if (value := getattr(record.metrics, name.lower(), None)) is not None
    ]
    dots = [layer("circle", {"size": 22, "opacity": 1})] * (len(rounds) <= MOST_DOTTED_ROUNDS)
    lines, y = layer("line", {"aria": False}), share("y", None, zero=False)
    spec = plot(marks, lines, *dots, x=ROUNDS, y=y, color=colours(scheme))
    return Chart("Learning curve", spec, "The merged model on the test rows.")


def _weights(clients: Sequence[ClientRecord], weighted: dict[int, tuple[float, ...]]) -> Chart:
    marks = [
        Mark(number, weights[place], _kind(client), _label(client), place)
        for place, client in enumerate(clients)
        for number, weights in weighted.items()
    ]
    colour = _by_kind(clients)
    if len(clients) <= len(parts.PALETTE) and not any(client.fault for client in clients):
        colour = parts.names("tip", legend={"columns": 4, "labelLimit": 60})
    lines = layer("line", {"strokeWidth": 1.6, "opacity": 0.8, "point": len(weighted) == 1})
    spec = plot(marks, lines, x=ROUNDS, y=share("y", None), color=colour, detail={"field": "more"})
    return Chart("Each client's weight", spec, "Its share of the merged model.")


def _weight_bands(clients: Sequence[ClientRecord], weighted: dict[int, tuple[float, ...]]) -> Chart:
    medians, ranges = [], []
    for kind in dict.fromkeys(map(_kind, clients)):
        places = [place for place, client in enumerate(clients) if _kind(client) == kind]
        for number, weights in weighted.items():
            own = [weights[place] for place in places]
            medians.append(Mark(number, median(own), kind, kind))
            ranges.append(Mark(number, min(own), kind, kind, max(own)))
    bands = layer("area", {"opacity": 0.18}, ranges, y2={"field": "more"})
    lines = layer("line", {"point": len(weighted) == 1})
    spec = plot(medians, bands, lines, x=ROUNDS, y=share("y", None), color=_by_kind(clients))
    caption = "The median share of the merged model, between the least and the greatest."
    return Chart("The clients' weights", spec, caption)


def _class_bars(clients: Sequence[ClientRecord]) -> Chart:
    scheme = {"Benign": parts.BLUE, "Malware": parts.AMBER}
    scheme |= {"Unlabelled": parts.GREY} if any(client.unlabelled for client in clients) else {}
    marks = [
        Mark(getattr(c, kind.lower()), c.name + " (faulty)" * bool(c.fault), kind, _counts(c))
        for c in clients
        for kind in scheme
    ]
    spec = parts.bars(marks, amount("x", "Rows", ",d"), colours(scheme))
    return Chart("Class mix", spec, "Each client's training rows.")


def _class_points(clients: Sequence[ClientRecord]) -> Chart:
    marks = [
        Mark(rows, client.malware / rows, _kind(client), _counts(client))
        for client in clients[:MOST_POINTS]
        if (rows := client.benign + client.malware)
    ]
    x, y = amount("x", "Labelled rows", ",d"), share("y", "Malware", domain=[0, 1])
    dots = layer("circle", {"size": 36, "opacity": 0.55})
    cut = f" The first {MOST_POINTS:,} are drawn." * (len(clients) > MOST_POINTS)
    spec = plot(marks, dots, x=x, y=y, color=_by_kind(clients))
    return Chart("Class mix", spec, f"A dot for a client.{cut}")


def _kind(client: ClientRecord) -> str:
    return "Faulty" if client.fault else "Honest"


def _by_kind(clients: Sequence[ClientRecord]) -> Spec:
    legend = {"symbolOpacity": 1} if any(client.fault for client in clients) else None
    return colours({"Honest": parts.BLUE, "Faulty": parts.RED}, legend=legend)


def _label(client: ClientRecord) -> str:
    return f"{client.name} ({client.fault})" if client.fault else client.name


def _counts(client: ClientRecord) -> str:
    return f"{_label(client)}: {client.benign:,} benign, {client.malware:,} malware"
