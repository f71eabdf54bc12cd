"""Where the registry's files are kept, and fetching the ones that are not there yet."""

import os
from pathlib import Path

from platformdirs import user_cache_path

from apkjury.errors import UserError, require
from apkjury.files import sha256_of
from apkjury.progress import Progress, log, silent
from apkjury.results.datasets import DatasetEntry, Datasets
from apkjury.tables.registry import REGISTRY, DataFile

BASE_URL = "https://raw.githubusercontent.com/"


def _folders() -> list[Path]:
    chosen = os.environ.get("APKJURY_DATA")
    return [*([Path(chosen).expanduser()] if chosen else []), user_cache_path("apkjury")]


def _download_folder() -> Path:
    """`APKJURY_DATA`, unless that is unset or read-only."""
    first, cache = _folders()[0], _folders()[-1]
    return cache if first.exists() and not os.access(first, os.W_OK) else first


def local_path(file: DataFile) -> Path:
    """Where the file is, or else where it would be downloaded to."""
    present = (folder / file.name for folder in _folders() if (folder / file.name).is_file())
    return next(present, _download_folder() / file.name)


def fetch(file: DataFile, progress: Progress = silent) -> Path:
    """The file on this machine, with its checksum verified."""
    path = local_path(file)
    if not path.exists():
        _download(file, path, progress)
    # Left to Pooch, a user's own file of the same name would be overwritten.
    require(
        sha256_of(path) == file.sha256,
        f"{path} is not the published file: its SHA-256 should be {file.sha256}. Move it away, "
        "and the right one will be downloaded.",
    )
    return path


def _download(file: DataFile, path: Path, progress: Progress) -> None:
    import pooch  # slow to import, and needed once

    url = BASE_URL + file.location
    log.info("Downloading %s to %s", file.name, path.parent)
    pooch.get_logger().setLevel("WARNING")
    bar = _Bar(f"Downloading {file.name}", progress)
    downloader = pooch.HTTPDownloader(progressbar=bar, chunk_size=1 << 16, timeout=30)
    try:
        pooch.retrieve(url, f"sha256:{file.sha256}", path.name, path.parent, downloader=downloader)
    except (OSError, ValueError) as error:
        cause = "its checksum was wrong"
        if isinstance(error, OSError):
            cause = error.strerror or type(error).__name__
        raise UserError(
            f"Cannot download {file.name} ({cause}). Get it from {url} and save it as {path}, or "
            "set APKJURY_DATA to a folder that holds it."
        ) from error


class _Bar:
    """What Pooch expects of a progress bar."""

    def __init__(self, task: str, progress: Progress) -> None:
        self.total, self._done = 0, 0
        self._task, self._progress = task, progress

    def update(self, size: int) -> None:
        self._done = min(self._done + size, self.total) if self.total else self._done + size
        self._progress(self._task, self._done, self.total or None)

    def reset(self) -> None:
        """Pooch calls this just before its last update; the bar should not jump back."""

    def close(self) -> None:
        pass


def list_datasets() -> Datasets:
    """The tables that load by name, with their credit and terms. Nothing is downloaded."""
    entries = tuple(
        DatasetEntry(
            name=dataset.name,
            rows=dataset.benign + dataset.malware,
            features=dataset.features,
            benign=dataset.benign,
            malware=dataset.malware,
            credit=dataset.credit,
            terms=dataset.terms,
            caveat=dataset.caveat,
            urls=tuple(BASE_URL + file.location for file in dataset.files),
            downloaded=all(local_path(file).exists() for file in dataset.files),
        )
        for dataset in REGISTRY.values()
    )
    return Datasets(datasets=entries, folder=str(_download_folder()))
