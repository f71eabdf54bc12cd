"""The list of features that every site receives. It must not name the coordinator's apps."""

import os
from collections.abc import Sequence
from itertools import compress
from pathlib import Path
from typing import TypeAlias

import numpy as np

from apkjury.arrays import Bools
from apkjury.detector import Detector, load_detector
from apkjury.errors import require
from apkjury.features.feature import Feature
from apkjury.federation.settings import FederationSettings
from apkjury.progress import Progress, log
from apkjury.tables.load import TableLike, load_table
from apkjury.tables.rarity import is_private_name, nameable, package_numbers, packages_having
from apkjury.tables.settings import MIN_PACKAGES
from apkjury.text import counted, option

FeatureSource: TypeAlias = TableLike | Detector


def as_sources(given: FeatureSource | Sequence[TableLike]) -> list[FeatureSource]:
    return [given] if isinstance(given, str) or not isinstance(given, Sequence) else list(given)


def feature_list(
    sources: Sequence[FeatureSource],
    start: Detector | None,
    settings: FederationSettings,
    progress: Progress,
) -> tuple[tuple[Feature, ...], bool]:
    """The features, and whether they are those of extracted apps.

    Those of `start`, the detector that the run goes on from, are among them.
    """
    require(sources or start, f"Give {option('features')}, the list that the sites will use.")
    listed, extracted = _of_sources(sources, settings, progress) if sources else ((), False)
    known = {feature.key for feature in listed}
    added = [each for each in _features_of(start) if each.key not in known] if start else []
    return (*listed, *added), extracted


def _of_sources(
    sources: Sequence[FeatureSource], settings: FederationSettings, progress: Progress
) -> tuple[tuple[Feature, ...], bool]:
    tables: list[TableLike] = []
    for source in sources:
        if not isinstance(source, str | os.PathLike | Detector):
            tables.append(source)
        elif isinstance(source, Detector) or _is_safetensors(Path(source)):
            require(
                len(sources) == 1,
                f"{option('features')} takes one detector, or any number of tables.",
            )
            require(
                not (settings.drop or settings.keep),
                f"{option('drop')} and {option('keep')} apply to a table, not to a detector.",
            )
            return _features_of(load_detector(source)), False
        else:
            tables.append(source)
    table = load_table(
        *tables,
        label=settings.label,
        positive=settings.positive,
        drop=settings.drop,
        keep=settings.keep,
        labelled=False,
        progress=progress,
    )
    require(
        not (settings.epsilon and table.extracted),
        f"With {option('epsilon')}, an extracted table's list of columns would reveal its apps. "
        f"Give a public table or detector as {option('features')}.",
    )
    least = max(settings.min_packages or 0, MIN_PACKAGES)
    shown = nameable(table, least)
    if table.extracted:
        shown &= packages_having(table.values, package_numbers(table)) >= least
    return _only(table.features, shown, f"fewer than {least} packages have them"), table.extracted


def _features_of(detector: Detector) -> tuple[Feature, ...]:
    """Older detectors, and those trained without the rule, may name the classes of a single app."""
    card = detector.card
    if card.is_published or card.min_packages >= MIN_PACKAGES:
        return detector.features
    shown = np.array([not is_private_name(feature) for feature in detector.features])
    why = "this detector does not say how many packages have them; a new `train` would"
    return _only(detector.features, shown, why)


def _only(features: Sequence[Feature], shown: Bools, why: str) -> tuple[Feature, ...]:
    """Every site gets the list, so it must not name what a few of the coordinator's apps have."""
    require(shown.any(), f"The {option('features')} could all reveal single apps: {why}.")
    if hidden := int((~shown).sum()):
        log.info(
            f"Note: Left out {counted(hidden, 'feature')} of {option('features')}. Their names "
            f"could reveal apps to the sites: {why}."
        )
    return tuple(compress(features, shown))


def _is_safetensors(path: Path) -> bool:
    """Such a file begins with the length of its JSON header, in eight bytes."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(10)[4:] == b'\0\0\0\0{"'
