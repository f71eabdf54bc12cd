"""Charts of a federation's rounds and clients."""

from collections.abc import Iterator, Sequence
from statistics import median

from apkjury.report.blocks import Chart
from apkjury.report.charts.parts import (
    AMBER,
    BLUE,
    GREEN,
    GREY,
    PALETTE,
    RED,
    ROUNDS,
    TIP,
    Spec,
    amount,
    colours,
    layer,
    names,
    plot,
    share,
)
from apkjury.results.federation import ClientRecord, RoundRecord

MOST_LINES, MOST_BARS, MOST_POINTS, MOST_DOTTED_ROUNDS = 50, 15, 2_000, 50
_LEARNING = {"accuracy": "Accuracy", "recall": "Recall", "precision": "Precision"}


def federation_charts(
    clients: Sequence[ClientRecord], rounds: Sequence[RoundRecord]
) -> Iterator[Chart]:
    if any(record.metrics for record in rounds):
        yield _learning(rounds)
    if weighted := {record.number: record.weights for record in rounds if record.weights}:
        yield (_weights if len(clients) <= MOST_LINES else _weight_bands)(clients, weighted)
    yield (_class_bars if len(clients) <= MOST_BARS else _class_points)(clients)


def _learning(rounds: Sequence[RoundRecord]) -> Chart:
    rows = [
        {"round": r.number, "of": name, "y": y, "tip": f"{name} in round {r.number}: {y:.2%}"}
        for metric, name in _LEARNING.items()
        for r in rounds
        if (y := getattr(r.metrics, metric, None)) is not None
    ]
    dots = layer("circle", {"size": 22, "opacity": 1}, description=TIP)
    spec = plot(
        rows,
        layer("line", {"aria": False}),
        *[dots] * (len(rounds) <= MOST_DOTTED_ROUNDS),
        x=ROUNDS,
        y=share("y", None, zero=False),
        color=colours("of", dict(zip(_LEARNING.values(), (BLUE, AMBER, GREEN), strict=True))),
    )
    return Chart("Learning curve", spec, "The merged model on the test rows.")


def _weights(clients: Sequence[ClientRecord], weighted: dict[int, tuple[float, ...]]) -> Chart:
    rows = [
        {
            "round": number,
            "weight": weights[place],
            "place": place,
            "client": client.name,
            "kind": _kind(client),
            "tip": _label(client),
        }
        for place, client in enumerate(clients)
        for number, weights in weighted.items()
    ]
    by_name = len(clients) <= len(PALETTE) and not any(client.fault for client in clients)
    spec = plot(
        rows,
        layer("line", {"strokeWidth": 1.6, "opacity": 0.8, "point": len(weighted) == 1}),
        x=ROUNDS,
        y=share("weight", None),
        color=names("client", legend={"columns": 4, "labelLimit": 60})
        if by_name
        else _by_kind(clients),
        detail={"field": "place"},
        description=TIP,
    )
    return Chart("Each client's weight", spec, "Its share of the merged model.")


def _weight_bands(clients: Sequence[ClientRecord], weighted: dict[int, tuple[float, ...]]) -> Chart:
    rows = []
    for kind in dict.fromkeys(map(_kind, clients)):
        places = [place for place, client in enumerate(clients) if _kind(client) == kind]
        for number, weights in weighted.items():
            own = [weights[place] for place in places]
            spread = {"low": min(own), "weight": median(own), "high": max(own)}
            rows.append({"round": number, "kind": kind, **spread})
    spec = plot(
        rows,
        layer("area", {"opacity": 0.18}, y=share("low", None), y2={"field": "high"}),
        layer("line", {"point": len(weighted) == 1}, y=share("weight", None)),
        x=ROUNDS,
        color=_by_kind(clients),
        description={"field": "kind"},
    )
    caption = "The median share of the merged model, between the least and the greatest."
    return Chart("The clients' weights", spec, caption)


def _class_bars(clients: Sequence[ClientRecord]) -> Chart:
    scheme = {"Benign": BLUE, "Malware": AMBER}
    scheme |= {"Unlabelled": GREY} if any(client.unlabelled for client in clients) else {}
    rows = [
        {
            "client": f"{client.name} (faulty)" if client.fault else client.name,
            "class": name,
            "rows": getattr(client, name.lower()),
            "tip": _counts(client),
        }
        for client in clients
        for name in scheme
    ]
    spec = plot(
        rows,
        layer("bar"),
        x=amount("rows", "Rows", ",d"),
        y=names("client", scale={"paddingInner": 0.25}),
        color=colours("class", scheme),
        order={"field": "class"},
        description=TIP,
    )
    return Chart("Class mix", spec, "Each client's training rows.")


def _class_points(clients: Sequence[ClientRecord]) -> Chart:
    rows = [
        {
            "rows": c.benign + c.malware,
            "malware": c.malware / (c.benign + c.malware),
            "kind": _kind(c),
            "tip": _counts(c),
        }
        for c in clients[:MOST_POINTS]
        if c.benign + c.malware
    ]
    spec = plot(
        rows,
        layer("circle", {"size": 36, "opacity": 0.55}),
        x=amount("rows", "Labelled rows", ",d"),
        y=share("malware", "Malware", domain=[0, 1]),
        color=_by_kind(clients),
        description=TIP,
    )
    which = (
        f"each of the first {MOST_POINTS:,} clients" if len(clients) > MOST_POINTS else "a client"
    )
    return Chart("Class mix", spec, f"A dot for {which}.")


def _kind(client: ClientRecord) -> str:
    return "Faulty" if client.fault else "Honest"


def _by_kind(clients: Sequence[ClientRecord]) -> Spec:
    hidden = {} if any(client.fault for client in clients) else {"legend": None}
    legend = {"legend": {"symbolOpacity": 1}} | hidden
    return colours("kind", {"Honest": BLUE, "Faulty": RED}, **legend)


def _label(client: ClientRecord) -> str:
    return f"{client.name} ({client.fault})" if client.fault else client.name


def _counts(client: ClientRecord) -> str:
    return f"{_label(client)}: {client.benign:,} benign, {client.malware:,} malware"
