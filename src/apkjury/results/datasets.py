"""The list of public tables."""

from apkjury.results.document import Record, Result


class DatasetEntry(Record):
    name: str
    rows: int
    features: int
    benign: int
    malware: int
    credit: str
    terms: str
    caveat: str
    urls: tuple[str, ...]
    downloaded: bool


class Datasets(Result, kw_only=True):
    datasets: tuple[DatasetEntry, ...]
    folder: str
    """Where downloads go."""
