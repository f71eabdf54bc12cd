"""Saving a detector from a command: checked before training starts, written once it has ended."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from apkjury.cli.output import say

if TYPE_CHECKING:
    from apkjury.detector.detector import Detector


def check_output(output: Path | None, data: Iterable[str | Path | None]) -> None:
    from apkjury.files import check_writable
    from apkjury.tables.load import input_paths

    if output:
        check_writable(output, input_paths([item for item in data if item]))


def save(detector: "Detector", output: Path | None) -> None:
    if output:
        detector.save(output)
    say(f"Saved the detector to {output}." if output else "Add -o FILE to save the detector.")
