"""What `simulate` and the `federation` commands show."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from statistics import fmean, median

from apkjury.report import charts
from apkjury.report.blocks import Block, Chart, Grid, PageBlock, percent, percentage, source_names
from apkjury.report.charts import ROUNDS, Mark, Spec, amount, colours, layer, plot, share
from apkjury.report.subjects.metrics import (
    held_out_grid,
    metric_details,
    metric_tiles,
    metrics_answer,
    operating_points_view,
)
from apkjury.report.subjects.strategies import JURORS
from apkjury.results.federation import (
    ClientRecord,
    FederationResult,
    JoinResult,
    MembershipResult,
    RoundRecord,
    ServeResult,
    SimulateResult,
    StatusResult,
)
from apkjury.results.training import Metrics
from apkjury.text import counted, listed, option

CLIENTS_SHOWN, DROPS_NAMED, RUNS_SHOWN = 20, 5, 10
MOST_GRID_CLIENTS, MOST_GRID_ROUNDS, MOST_BARS, MOST_POINTS = 50, 20, 15, 2_000


def simulate_view(result: SimulateResult) -> Iterator[Block]:
    yield _simulate_summary(result)
    yield _clients_grid(result)
    yield from _baselines(result)
    yield held_out_grid(result.metrics, result.unseen_metrics)
    yield from operating_points_view(result.metrics)
    yield from _drops(result)
    yield from _simulate_remarks(result)


def simulate_page(result: SimulateResult) -> Iterator[PageBlock]:
    yield metrics_answer(result.metrics)
    yield from _drops(result)
    yield from _simulate_remarks(result)
    yield _simulate_summary(result)
    yield from _details(result)
    yield from _baselines(result, len(result.clients))


def serve_view(result: ServeResult) -> Iterator[Block]:
    yield _serve_summary(result)
    yield _clients_grid(result)
    if result.metrics.rows:
        yield held_out_grid(result.metrics, None)
        yield from operating_points_view(result.metrics)
    yield from _drops(result)
    yield from _serve_remarks(result)


def serve_page(result: ServeResult) -> Iterator[PageBlock]:
    untested = "The sites trained a detector, but sent no test results to measure it by."
    yield metrics_answer(result.metrics) if result.metrics.rows else untested
    yield from _drops(result)
    yield from _serve_remarks(result)
    yield _serve_summary(result)
    yield from _details(result)


def membership_view(result: MembershipResult) -> Iterator[Block]:
    expires = result.certificate_expires
    facts = {
        "Address": result.address,
        "Sites test each other's models": "if every site agrees" if result.jurors else "never",
        "Invited": ", ".join(result.invited) or "none yet",
        "Revoked": ", ".join(result.revoked),
        "Certificate expires": f"{expires:%Y-%m-%d}" if expires else "",
    }
    yield Grid("", [], [[name, value] for name, value in facts.items() if value])


def status_view(result: StatusResult) -> Iterator[Block]:
    audit, runs = result.audit, result.runs[-RUNS_SHOWN:]
    chain = f"BROKEN before line {listed(audit.broken)}" if audit.broken else "chain intact"
    chain += f"; unreadable: line {listed(audit.unreadable)}" if audit.unreadable else ""
    facts = {
        "Address": result.address,
        "Coordinator": {True: "running", False: "not running", None: ""}[result.serving],
        "Certificate expires": _moment(result.certificate_expires),
        "Audit log": f"{audit.path}: {counted(audit.entries, 'line')}, {chain}",
        "Last run stopped": (runs[-1].error or "") if runs else "",
    }
    yield Grid("", [], [[name, value] for name, value in facts.items() if value])
    connected = runs[-1].connected if runs else ()
    sites = [
        [
            site.name,
            "connected" if site.name in connected else site.state,
            site.key or (f"due by {_moment(due)}" if (due := site.invitation_expires) else "-"),
            _moment(site.last_trained)[:10] or "-",
        ]
        for site in result.sites
    ]
    if sites:
        shown = 3 if result.serving is None else 4  # A site keeps no history of runs.
        columns = ["Site", "State", "Key", "Last trained"]
        yield Grid("Sites", columns[:shown], [row[:shown] for row in sites])
    rows = [
        [
            run.id,
            run.state,
            f"{run.rounds_done} of {run.rounds}",
            str(len(run.trainers)),
            "-" if run.accuracy is None else f"{run.accuracy:.2%}",
            (run.detector or "-")[:12],
        ]
        for run in runs
    ]
    if rows:
        title = "Runs" if len(runs) == len(result.runs) else f"The last {len(runs)} runs"
        yield Grid(title, ["Run", "State", "Rounds", "Trainers", "Accuracy", "Detector"], rows)


def _moment(when: datetime | None) -> str:
    return f"{when:%Y-%m-%d %H:%M} UTC" if when else ""


def join_view(result: JoinResult) -> Iterator[Block]:
    yield f"{result.site} sent {counted(result.updates, 'update')}. {result.card.summary}"
    if result.card.metrics:
        yield held_out_grid(result.card.metrics, None)
    if result.discounted:
        yield f"The coordinator gave this site's updates less weight {result.discounted}."
    if result.federated and result.federated.rows:
        detectors = {"Alone": result.alone, "Shared": result.federated, "Personal": result.personal}
        figures = {"F1": "f1", "Accuracy": "accuracy", "Recall": "recall", "False alarms": "fpr"}
        yield Grid(
            f"On this site's own {counted(result.federated.rows, 'test row')}",
            ["Detector", *figures],
            [
                [kind, *(percentage(getattr(each, name, None)) for name in figures.values())]
                for kind, each in detectors.items()
            ],
            "Alone is the same network, trained on this site's rows only. Personal is the shared "
            f"detector adapted to them, which {option('personal')} saves. These figures stay here.",
        )


def _simulate_summary(result: SimulateResult) -> str:
    last = result.rounds[-1]
    return (
        f"{counted(len(result.clients), 'client')} trained on {result.training_rows:,} rows and "
        f"{result.features:,} features of {source_names(result.sources)}. {_duration(result)} "
        f"In the last round, the clients sent {last.bytes_up / 1e6:.2f} MB and received "
        f"{last.bytes_down / 1e6:.2f} MB."
    )


def _serve_summary(result: ServeResult) -> str:
    jurors = None if result.settings.get("secure") else result.settings.get("jurors")
    return (
        f"{result.sources[0].name} trained on {result.training_rows:,} rows and "
        f"{result.features:,} features. {_duration(result)}"
    ) + (f" {JURORS[str(jurors)]}" if jurors else "")


def _duration(result: FederationResult) -> str:
    return (
        f"{counted(len(result.rounds), 'round')} with the {result.settings['strategy']} strategy "
        f"took {result.train_seconds:.1f} s."
    )


def _simulate_remarks(result: SimulateResult) -> Iterator[str]:
    if result.collapse:
        yield result.collapse
    if result.backdoor_success is not None:
        yield (
            f"With the backdoor's trigger added ({listed(result.trigger)}), "
            f"{result.backdoor_success:.1%} of the malware that was caught goes unflagged."
        )
    if result.privacy:
        yield (
            f"The detector has differential privacy, with epsilon {result.privacy.epsilon:g} and "
            f"delta {result.privacy.delta:g}. That does not protect the figures shown here."
        )


def _serve_remarks(result: ServeResult) -> Iterator[str]:
    private = [
        f"{name} (epsilon {site.privacy.epsilon:g}, delta {site.privacy.delta:g})"
        for name, site in result.sites.items()
        if site.privacy
    ]
    if private:
        yield (
            f"Trained privately: {', '.join(private)}. A private site sends no test results. "
            "Its counts of rows have noise."
        )


def _drops(result: FederationResult) -> Iterator[str]:
    """Who was dropped, and from which round."""
    if result.settings.get("secure"):
        discarded = sum(bool(record.failure) for record in result.rounds)
        yield (
            "Secure aggregation hid each client's update, so no client could be judged. "
            f"Rounds discarded: {discarded} of {len(result.rounds)}."
        )
        return
    by_period: dict[str, list[str]] = {}
    kept_faulty = []
    for client, rounds in zip(result.clients, result.dropped_rounds(), strict=True):
        if rounds:
            by_period.setdefault(_period(rounds, result.rounds[-1].number), []).append(client.name)
        elif client.fault:
            kept_faulty.append(client.name)
    lasting_first = sorted(by_period, key=lambda period: not period.startswith("from"))
    named = [f"{listed(by_period[period])} {period}" for period in lasting_first[:DROPS_NAMED]]
    if others := sum(len(by_period[period]) for period in lasting_first[DROPS_NAMED:]):
        named.append(f"and {others:,} more")
    sentences = [f"Dropped: {'; '.join(named)}." if named else "No client was dropped."]
    if kept_faulty and any(record.weights for record in result.rounds):
        sentences.append(f"Faulty, but never dropped: {listed(kept_faulty)}.")
    yield " ".join(sentences)


def _period(rounds: Sequence[int], last: int) -> str:
    first, end = rounds[0], rounds[-1]
    if len(rounds) <= end - first:
        return f"in {len(rounds)} rounds between {first} and {end}"
    if first == end:
        return f"in round {first}"
    return f"from round {first} on" if end == last else f"in rounds {first} to {end}"


def _details(result: FederationResult) -> Iterator[PageBlock]:
    clients, is_tested = result.clients, result.metrics.rows > 0
    if is_tested:
        yield from metric_tiles(result.metrics, result.unseen_metrics)
    yield from _weights_grid(result)
    if any(record.metrics for record in result.rounds):
        yield _learning_chart(result.rounds)
    if len(clients) > MOST_GRID_CLIENTS and any(record.weights for record in result.rounds):
        yield _weight_bands(result)
    yield (_class_bars if len(clients) <= MOST_BARS else _class_points)(clients)
    yield _clients_grid(result, len(clients))
    if is_tested:
        yield from metric_details(result.metrics, result.curves)
        yield held_out_grid(result.metrics, result.unseen_metrics)


def _mean_weights(result: FederationResult) -> list[float]:
    weighted = (record.weights for record in result.rounds if record.weights)
    return [fmean(own) for own in zip(*weighted, strict=True)]


def _lightest(result: FederationResult, most: int) -> list[int]:
    """The places of all clients in their order, or else of the `most` with the least weight."""
    places = list(range(len(result.clients)))
    if len(places) > most and (means := _mean_weights(result)):
        places.sort(key=means.__getitem__)
    return places[:most]


def _clients_grid(result: FederationResult, most: int = CLIENTS_SHOWN) -> Grid:
    means, places = _mean_weights(result), _lightest(result, most)
    last = next((record.weights for record in reversed(result.rounds) if record.weights), None)
    rows = [
        [
            client.name,
            f"{client.benign:,}",
            f"{client.malware:,}",
            percentage(means[place] if last else None, 1),
            percentage(last[place] if last else None, 1),
            _remarks(client, result.rounds),
        ]
        for place in places
        for client in [result.clients[place]]
    ]
    caption = "A client's weight is its share of the merged model."
    if len(places) < len(result.clients):
        caption += f" The {most} with the least weight are shown. The JSON result has them all."
    headings = ["Client", "Benign", "Malware", "Mean weight", "Last weight", "Remarks"]
    faulty = {row for row, place in enumerate(places) if result.clients[place].fault}
    return Grid("Clients", headings, rows, caption, faulty)


def _remarks(client: ClientRecord, rounds: Sequence[RoundRecord]) -> str:
    remarks = [f"fault: {client.fault}"] if client.fault else []
    if client.unlabelled:
        remarks.append(f"{client.unlabelled:,} rows unlabelled")
    for what, accounts in (
        ("rejected", [record.rejected for record in rounds]),
        ("weight lowered", [record.discounted for record in rounds]),
    ):
        if causes := [account[client.name] for account in accounts if client.name in account]:
            remarks.append(f"{what} in {len(causes)} of {len(rounds)} rounds: {causes[0]}")
    if missed := sum(client.name in record.absent for record in rounds):
        remarks.append(f"absent from {missed} of {len(rounds)} rounds")
    return "; ".join(remarks)


def _baselines(result: SimulateResult, most: int = CLIENTS_SHOWN) -> Iterator[Grid]:
    def cells(*detectors: Metrics | None) -> list[str]:
        return [
            percent(getattr(each, name, None), 1) for name in ("f1", "recall") for each in detectors
        ]

    if not any(client.federated for client in result.clients):
        return
    rows = [[c.name, *cells(c.alone, c.federated, c.personal)] for c in result.clients[:most]]
    rows.append(["All rows pooled", *cells(result.pooled, result.metrics, None)])
    able = [c for c in result.clients if c.alone and c.alone.f1 is not None]
    shared, personal = (
        sum((getattr(getattr(c, kind), "f1", 0) or 0) > getattr(c.alone, "f1", 0) for c in able)
        for kind in ("federated", "personal")
    )
    kinds = "alone", "shared", "personal"
    yield Grid(
        "Is it better to join than to train alone?",
        ["Trained on", *(f"{name} {kind}" for name in ("F1", "Recall") for kind in kinds)],
        rows,
        f"In percent. Of the {counted(len(able), 'client')} that could train alone, {shared:,} "
        f"get a better F1 from the shared detector, and {personal:,} from the personal one, which "
        "is adapted to the client's rows. A dash means too few rows.",
    )


def _weights_grid(result: FederationResult) -> Iterator[Grid]:
    weighted = {record.number: record.weights for record in result.rounds if record.weights}
    if not weighted:
        return
    shown = charts.thinned(list(weighted), MOST_GRID_ROUNDS)
    places, dropped = _lightest(result, MOST_GRID_CLIENTS), result.dropped_rounds()
    heaviest = max(max(weighted[at]) for at in shown) or 1
    rows, shades = [], []
    for place in places:
        own = {at: weighted[at][place] for at in shown}
        rows.append([_label(result.clients[place]), *(percent(own[at], 1) for at in shown)])
        shades.append([0, *(-1 if at in dropped[place] else own[at] / heaviest for at in shown)])
    caption = (
        "Each column is a round, and each cell is the client's share of the merged model, in "
        "percent. Bold on red means dropped: the client was absent, its update was rejected, or "
        "the strategy cut its weight to under a quarter of its share of the rows."
    )
    if len(shown) < len(weighted):
        caption += f" {len(shown)} of the {len(weighted):,} rounds are shown."
    if len(places) < len(result.clients):
        caption += f" The {len(places)} clients with the least weight are shown."
    columns = ["Client", *map(str, shown)]
    yield Grid("Each client's weight by round", columns, rows, caption, shades=shades)


def _learning_chart(rounds: Sequence[RoundRecord]) -> Chart:
    scheme = {"Accuracy": charts.BLUE, "Recall": charts.AMBER, "Precision": charts.GREEN}
    marks = [
        Mark(record.number, value, name, f"{name} in round {record.number}: {value:.2%}")
        for name in scheme
        for record in rounds
        if (value := getattr(record.metrics, name.lower(), None)) is not None
    ]
    y = share("y", None, zero=False)
    spec = plot(marks, *charts.line(marks), x=ROUNDS, y=y, color=colours(scheme))
    caption = "How the merged model did on the test rows after each round."
    return Chart("Learning curve", spec, caption, {"x": "round", "kind": "metric", "y": "value"})


def _weight_bands(result: FederationResult) -> Chart:
    medians, ranges = [], []
    for kind in dict.fromkeys(map(_kind, result.clients)):
        places = [place for place, client in enumerate(result.clients) if _kind(client) == kind]
        for record in result.rounds:
            if record.weights:
                own = [record.weights[place] for place in places]
                low, middle, high = min(own), median(own), max(own)
                tip = f"{kind}, round {record.number}: {middle:.3%} ({low:.3%} to {high:.3%})"
                medians.append(Mark(record.number, middle, kind, tip))
                ranges.append(Mark(record.number, low, kind, more=high))
    bands = layer("area", {"opacity": 0.18, "aria": False}, ranges, y2={"field": "more"})
    colour = _by_kind(result.clients)
    spec = plot(medians, bands, *charts.line(medians), x=ROUNDS, y=share("y", None), color=colour)
    caption = "The line is the median weight. The band runs from the least to the greatest."
    columns = {"x": "round", "kind": "clients", "y": "median_weight"}
    return Chart("The clients' weights", spec, caption, columns)


def _class_bars(clients: Sequence[ClientRecord]) -> Chart:
    scheme = {"Benign": charts.BLUE, "Malware": charts.AMBER}
    scheme |= {"Unlabelled": charts.GREY} if any(client.unlabelled for client in clients) else {}
    marks = [
        Mark(rows, c.name + " (faulty)" * bool(c.fault), kind, f"{c.name}: {rows:,} {kind.lower()}")
        for c in clients
        for kind, rows in zip(scheme, (c.benign, c.malware, c.unlabelled), strict=False)
    ]
    spec = charts.bars(marks, amount("x", "Rows", ",d"), colours(scheme))
    columns = {"y": "client", "kind": "label", "x": "rows"}
    return Chart("Class mix", spec, "Each client's training rows.", columns)


def _class_points(clients: Sequence[ClientRecord]) -> Chart:
    marks = [
        Mark(rows, c.malware / rows, _kind(c), tip, c.name)
        for c in clients[:MOST_POINTS]
        if (rows := c.benign + c.malware)
        for tip in [f"{_label(c)}: {c.benign:,} benign, {c.malware:,} malware"]
    ]
    x, y = amount("x", "Labelled rows", ",d"), share("y", "Malware", domain=[0, 1])
    dots = layer("circle", {"size": 36, "opacity": 0.55})
    cut = f" The first {MOST_POINTS:,} are drawn." * (len(clients) > MOST_POINTS)
    spec = plot(marks, dots, x=x, y=y, color=_by_kind(clients))
    columns = {"more": "client", "x": "rows", "y": "malware_share"}
    return Chart("Class mix", spec, f"Each dot is a client.{cut}", columns)


def _kind(client: ClientRecord) -> str:
    return "Faulty" if client.fault else "Honest"


def _by_kind(clients: Sequence[ClientRecord]) -> Spec:
    legend = {"symbolOpacity": 1} if any(client.fault for client in clients) else None
    return colours({"Honest": charts.BLUE, "Faulty": charts.RED}, legend=legend)


def _label(client: ClientRecord) -> str:
    return f"{client.name} ({client.fault})" if client.fault else client.name
