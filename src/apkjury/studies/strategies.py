"""Strategies x faults x partitions over seeds: what `apkjury compare strategies` does."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import is_dataclass
from itertools import product
from statistics import fmean
from typing import Any, NamedTuple, Self, TypeAlias, Unpack

import numpy as np
from msgspec.structs import replace

from apkjury.errors import require
from apkjury.federation.attacks.base import Attack
from apkjury.federation.attacks.standard import ATTACKS, attack_named
from apkjury.federation.partitions import is_natural, partition_named
from apkjury.federation.settings import USUAL_CLIENTS, SimulationSettings
from apkjury.federation.strategies.base import Strategy, minority
from apkjury.federation.strategies.standard import STRATEGIES, strategy_named
from apkjury.files import PathLike
from apkjury.keywords import CompareStrategiesOptions
from apkjury.progress import Progress, silent
from apkjury.public import public
from apkjury.results.federation import SimulateResult
from apkjury.results.studies import ComparedRun, Outcome, StrategyComparison
from apkjury.studies.runs import Run, run_all
from apkjury.studies.settings import COMPARE_STRATEGIES, FAULTY_SHARE, GridSettings
from apkjury.studies.significance import mean_interval
from apkjury.tables.load import TableLike
from apkjury.text import option

_USUAL = GridSettings()
_Numbers: TypeAlias = int | Sequence[int] | None
_FAULT_OPTIONS = ("attackers", "fault_start", "fault_lies")


@public(COMPARE_STRATEGIES)
def compare_strategies(
    *data: TableLike,
    strategies: str | Strategy | Sequence[str | Strategy] = _USUAL.strategies,
    faults: str | Attack | Sequence[str | Attack] = _USUAL.faults,
    partitions: str | Sequence[str] = _USUAL.partitions,
    clients: _Numbers = _USUAL.clients,
    faulty: _Numbers = _USUAL.faulty,
    seeds: int = _USUAL.seeds,
    seed: int = 0,
    trusted: TableLike | None = None,
    resume: PathLike | None = None,
    threads: int | None = None,
    scheduler: str | None = None,
    progress: Progress = silent,
    **options: Unpack[CompareStrategiesOptions],
) -> StrategyComparison:
    """Run each strategy without a fault and with each fault, beside fault-free FedAvg.

    On a seed, all strategies have the same rows, clients and initial weights. `strategies` and
    `faults` can also hold `Strategy` and `Attack` objects. The result has an outcome for each
    combination, and `result.to_polars("runs")` gives every metric of every run.

    >>> grid = {"strategies": ["median"], "faults": ["sign-flip"], "partitions": ["iid"]}
    >>> result = compare_strategies("apps.csv", **grid, seeds=1, rounds=2, clients=4, threads=1)
    >>> len(result.outcomes)  # the median and FedAvg, each with and without the fault
    4
    """
    require(partitions, f"{option('partitions')} needs at least one name.")
    usable = [
        name
        for name, rule in STRATEGIES.items()
        if not (options.get("epsilon") and rule().needs_accuracy)
        if trusted is not None or not rule().needs_trusted
    ]
    strategies = _expand([*_expand(strategies, usable), "fedavg"], usable)
    faults = [fault for fault in _expand(faults, list(ATTACKS)) if fault != "none"]
    rules = [strategy_named(each) if isinstance(each, str) else each for each in strategies]
    for fault in faults:
        if isinstance(fault, str):
            attack_named(fault)
    rest: dict[str, Any] = dict(options)
    for_faults = {name: rest.pop(name) for name in _FAULT_OPTIONS if name in rest}
    if attackers := for_faults.get("attackers"):
        require(not faulty, f"Give {option('faulty')} or {option('attackers')}, not both.")
        faulty = len(attackers)
    scenarios = _scenarios(_expand(partitions, ["all"]), clients, faulty, bool(faults))
    jurors = rest.pop("jurors", None)
    settings = SimulationSettings.of(**rest)
    trusted_table = None if trusted is None else settings.load_trusted(trusted)
    holdout = settings.validation_share(needed=any(rule.needs_accuracy for rule in rules))

    table, start = settings.load(*data, progress=progress), time.perf_counter()
    given = {name: getattr(settings, name) for name in rest}
    common = {k: v for k, v in given.items() if k not in ("label", "positive", "drop", "keep")}

    def run(cell: _Cell, seed: int) -> Run:
        rule, scenario = rules[cell.strategy], cell.scenario
        own = {"strategy": strategies[cell.strategy], "holdout": holdout, "seed": seed}
        own |= {"partition": scenario.partition, "clients": scenario.clients}
        if rule.uses_jurors:
            own["jurors"] = jurors
        if settings.monotone and any(each.adapts for each in rules):
            own["monotone"] = rule.adapts
        if rule.uses_jurors or rule.needs_trusted:
            own["trusted"] = trusted_table
        if cell.fault is not None:
            own |= for_faults | {"fault": faults[cell.fault], "faulty": scenario.faulty}
        return Run(table, common | own)

    grid = product(scenarios, range(len(rules)), (None, *range(len(faults))))
    cells, numbers = [_Cell(*each) for each in grid], range(seed, seed + seeds)
    distinct = list(dict.fromkeys(cell.as_run for cell in cells))
    runs = [run(cell, number) for cell in distinct for number in numbers]
    results = run_all(runs, resume=resume, threads=threads, scheduler=scheduler, progress=progress)
    by_cell = {cell: results[i * seeds : (i + 1) * seeds] for i, cell in enumerate(distinct)}
    names, fault_names = _distinct_names(strategies), _distinct_names(faults)

    def labels(cell: _Cell) -> dict[str, Any]:
        return {
            "strategy": names[cell.strategy],
            "partition": cell.scenario.partition,
            "fault": None if cell.fault is None else fault_names[cell.fault],
            "clients": len(by_cell[cell.as_run][0].clients),
            "faulty": cell.scenario.faulty,
        }

    def outcome_of(cell: _Cell) -> Outcome:
        baseline = _Cell(cell.scenario, strategies.index("fedavg"), None)
        return replace(outcome(by_cell[cell.as_run], by_cell[baseline.as_run]), **labels(cell))

    notes = [f"Every strategy held out {holdout:.0%} of each client's rows."] if holdout else []
    used = {
        "holdout": holdout,
        "rounds": settings.rounds,
        "clients": _one_or_all(len(result.clients) for result in results),
        "faulty": _one_or_all(scenario.faulty for scenario in scenarios),
        "jurors": next(filter(None, (each.settings.get("jurors") for each in results)), None),
    }
    return StrategyComparison(
        sources=table.sources,
        notes=(*table.notes, *notes),
        settings=given | for_faults | used,
        seeds=tuple(numbers),
        outcomes=tuple(map(outcome_of, cells)),
        seconds=time.perf_counter() - start,
        runs=tuple(
            ComparedRun(
                **labels(cell),
                seed=number,
                metrics=result.metrics,
                backdoor_success=result.backdoor_success,
                seconds=result.train_seconds,
            )
            for cell in distinct
            for number, result in zip(numbers, by_cell[cell], strict=True)
        ),
    )


class _Scenario(NamedTuple):
    partition: str
    clients: int | None
    faulty: int


class _Cell(NamedTuple):
    """The strategy and the fault are places in their lists."""

    scenario: _Scenario
    strategy: int
    fault: int | None

    @property
    def as_run(self) -> Self:
        """Without a fault, one run serves every number of faulty clients."""
        sound = self.scenario._replace(faulty=0)
        return self._replace(scenario=sound) if self.fault is None else self


def _scenarios(
    partitions: Sequence[str], clients: _Numbers, faulty: _Numbers, has_faults: bool
) -> list[_Scenario]:
    """Every combination, but those that would leave no honest client."""
    for partition in partitions:
        partition_named(partition)
    sizes, attackers = (
        [each] if isinstance(each, int) else each or () for each in (clients, faulty)
    )
    require(
        sizes or attackers or not (has_faults and any(map(is_natural, partitions))),
        f"With a partition by table or column, give the number of {option('faulty')} clients.",
    )
    scenarios = [
        _Scenario(partition, size or None, count)
        for partition, size in product(partitions, dict.fromkeys(sizes or [0]))
        for count in dict.fromkeys(attackers or [minority(size or USUAL_CLIENTS, FAULTY_SHARE)])
        if is_natural(partition) or count < (size or USUAL_CLIENTS)
    ]
    require(scenarios, f"{option('faulty')} must be below the number of clients.")
    require(
        all(each.faulty for each in scenarios) or not has_faults,
        f"Faults need {option('faulty')} above 0, or 3 or more clients.",
    )
    return scenarios


def _one_or_all(numbers: Iterable[int]) -> int | list[int]:
    first, *others = dict.fromkeys(numbers)
    return [first, *others] if others else first


def _expand(given: Any, every: Sequence[str]) -> list[Any]:
    """One choice or several as a list, with "all" spelled out and each name once."""
    chosen: list[Any] = []
    for item in [given] if isinstance(given, str | Strategy | Attack) else given:
        for each in every if item == "all" else [item]:
            if not (isinstance(each, str) and each in chosen):
                chosen.append(each)
    return chosen


def _distinct_names(strategies: Sequence[object]) -> list[str]:
    """Instances of one class are told apart by their parameters, or else by a number."""
    plain = [each if isinstance(each, str) else type(each).__name__ for each in strategies]
    names = [
        repr(each) if plain.count(name) > 1 and is_dataclass(each) else name
        for name, each in zip(plain, strategies, strict=True)
    ]
    seen = Counter(each for each in strategies if isinstance(each, str))
    for index, each in enumerate(strategies):
        if not isinstance(each, str):
            seen[name := names[index]] += 1
            names[index] = name if seen[name] == 1 else f"{name} {seen[name]}"
    return names


def outcome(results: Sequence[SimulateResult], baseline: Sequence[SimulateResult]) -> Outcome:
    """The figures of some seeds' runs, paired with the baseline's."""

    def figures(name: str, runs: Sequence[SimulateResult] = results) -> tuple[float, ...]:
        values = [getattr(run.metrics, name) for run in runs]
        require(
            None not in values,
            f"Too few rows to judge one of the classes. Raise {option('test_share')}.",
        )
        return tuple(values)

    changes = np.subtract(figures("accuracy"), figures("accuracy", baseline))
    backdoors = [run.backdoor_success for run in results if run.backdoor_success is not None]
    shut_out = [low for run in results for low in _shut_out(run)]
    settings = results[0].settings
    return Outcome(
        strategy=str(settings["strategy"]),
        partition=str(settings["partition"]),
        fault=str(settings["fault"]) if "fault" in settings else None,
        accuracy=figures("accuracy"),
        recall=figures("recall"),
        fpr=figures("fpr"),
        change=fmean(changes),
        change_interval=mean_interval(changes.tolist()),
        recall_change=fmean(figures("recall")) - fmean(figures("recall", baseline)),
        backdoor_success=fmean(backdoors) if backdoors else None,
        shut_out=fmean(shut_out) if shut_out else None,
    )


def _shut_out(run: SimulateResult) -> Iterator[bool]:
    """For each honest client in the last round, whether its weight was that low."""
    last, settings = run.rounds[-1], run.settings
    if last.weights and settings["participation"] == 1:
        rows = [client.benign + client.malware for client in run.clients]
        for client, weight, own in zip(run.clients, last.weights, rows, strict=True):
            if not client.fault and client.name not in last.absent:
                yield weight < own / sum(rows) / 4
