"""What a simulation sets beside the federation's figures."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import msgspec
import numpy as np

from apkjury.arrays import MALWARE, Ints
from apkjury.cores import available_cores
from apkjury.detector.detector import Detector
from apkjury.errors import UserError
from apkjury.federation.faults import with_trigger
from apkjury.federation.settings import SimulationSettings
from apkjury.metrics import Tally, measure
from apkjury.progress import Progress, silent
from apkjury.results.federation import ClientRecord
from apkjury.results.metrics import Metrics
from apkjury.tables.table import Table
from apkjury.training.run import own_scores
from apkjury.training.train import learn


def with_baselines(
    records: Sequence[ClientRecord],
    federated: Detector,
    table: Table,
    shards: Mapping[str, Ints],
    test: Table,
    own_tests: Mapping[str, Ints] | None,
    settings: SimulationSettings,
    progress: Progress,
) -> tuple[tuple[ClientRecord, ...], Metrics | None]:
    """Each client alone and in the federation, and all rows pooled; without faults or noise.

    A client is measured on its own test rows where the partition has such, else on all.
    """
    # An epoch count is per round; one site gets as many in all as a client did.
    epochs = settings.epochs and settings.epochs * settings.rounds
    at_one_site = msgspec.structs.replace(settings, epochs=epochs)

    def figures(detector: Detector, rows: Table) -> Metrics:
        tally = Tally.of(own_scores(rows, detector), rows.labels)
        return measure(tally, detector.threshold, settings.malware_share)

    def alone(training: Table, rows: Table) -> Metrics | None:
        try:
            return figures(learn(training, at_one_site, silent)[0], rows)
        except UserError:  # one class only, or too few rows
            return None

    def complete(record: ClientRecord) -> ClientRecord:
        rows = test if own_tests is None else test.take(own_tests.get(record.name, np.arange(0)))
        own = alone(table.take(shards[record.name]), rows)
        return msgspec.structs.replace(record, alone=own, federated=figures(federated, rows))

    completed = []
    with ThreadPoolExecutor(settings.threads or available_cores()) as pool:
        pooled = pool.submit(alone, table, test)
        for record in pool.map(complete, records):
            completed.append(record)
            progress("Baselines", len(completed), len(records))
    return tuple(completed), pooled.result()


def backdoor_success(detector: Detector, test: Table, trigger: int) -> float | None:
    """The share of detected test malware that goes unflagged once it has the trigger."""
    caught = (own_scores(test, detector) > detector.threshold) & (test.labels == MALWARE)
    if not caught.any():
        return None
    malware = test.take(np.flatnonzero(caught))
    marked = with_trigger(malware.values, np.arange(len(malware)), trigger)
    scores = own_scores(replace(malware, values=marked), detector)
    return float((scores <= detector.threshold).mean())
