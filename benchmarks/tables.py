"""Loading tables, beside pandas and Polars.

python benchmarks/tables.py              the registry's tables, and 100,000 generated rows
python benchmarks/tables.py --rows 1000000
"""

import argparse
import gzip
import shutil
import sys
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from measure import best_seconds, print_table, run_process

LOAD = "from apkjury.tables.load import load_table; load_table({!r})"
PANDAS = "import pandas; pandas.read_{}({!r})"
CELLS_AT_ONCE = 1 << 24


def generated_rows(
    rows: int, features: int, density: float, seed: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Blocks of 0/1 rows and their labels. A fifth of a row's features mark its class."""
    random = np.random.default_rng(seed)
    step, telling = max(1, CELLS_AT_ONCE // features), max(1, features // 20)
    for first in range(0, rows, step):
        labels = random.integers(2, size=min(step, rows - first), dtype=np.uint8)
        columns = random.integers(features, size=(len(labels), max(5, round(features * density))))
        own = columns[:, ::5]
        own[:] = own % telling + telling * labels[:, None].astype(int)
        block = np.zeros((len(labels), features), np.uint8)
        np.put_along_axis(block, columns, 1, axis=1)
        yield block, labels


def write_large_table(
    path: Path, rows: int, features: int = 2000, density: float = 0.02, seed: int = 0
) -> Path:
    """Write a labelled, learnable table of distinct rows as .csv or as wide .parquet.

    Parquet takes a byte of memory for each cell, so call this from a process of its own before
    measuring another's peak.
    """
    names = [f"com.example.permission.P{index}" for index in range(features)] + ["class"]
    blocks = (np.column_stack(pair) for pair in generated_rows(rows, features, density, seed))
    if path.suffix == ".parquet":
        import polars as pl

        frames = [pl.from_numpy(block, names, orient="row") for block in blocks]
        pl.concat(frames, rechunk=False).write_parquet(path, compression="snappy")
        return path
    with path.open("wb") as file:
        file.write(",".join(names).encode() + b"\n")
        for block in blocks:
            text = block.astype("<u2") + np.uint16(ord("0") + (ord(",") << 8))
            text.view(np.uint8)[:, -1] = ord("\n")
            file.write(text.data)
    return path


def generate(path: Path, rows: int, features: int) -> Path:
    if not path.exists():
        call = f"write_large_table(Path({str(path)!r}), {rows}, {features})"
        here = str(Path(__file__).parent)
        python(f"import sys; sys.path.insert(0, {here!r}); from tables import *; {call}")
    return path


def gzipped(plain: Path) -> Path:
    path = plain.with_suffix(".csv.gz")
    if not path.exists():
        with plain.open("rb") as source, gzip.open(path, "wb", 1) as target:
            shutil.copyfileobj(source, target)
    return path


def python(code: str):
    return run_process([sys.executable, "-c", code])


def large_tables(folder: Path, rows: int) -> Iterator[tuple[object, ...]]:
    plain = generate(folder / f"tall-{rows}.csv", rows, 2000)
    files = [
        (plain, rows, 2000),
        (gzipped(plain), rows, 2000),
        (generate(plain.with_suffix(".parquet"), rows, 2000), rows, 2000),
        (generate(folder / "wide.csv", 1000, 50_000), 1000, 50_000),
        (generate(folder / "wide.parquet", 1000, 50_000), 1000, 50_000),
    ]
    for path, height, width in files:
        ours = python(LOAD.format(str(path)))
        # pandas holds 8 bytes a cell, twice over.
        fits = path.suffix == ".csv" and height * width <= 2e8
        peer = python(PANDAS.format("csv", str(path))) if fits else None
        yield (
            f"{height:,} x {width:,}, {''.join(path.suffixes)}",
            f"{ours.seconds:.2f}",
            f"{ours.peak_mb:.0f}",
            f"{peer.seconds:.2f}" if peer else "-",
            f"{peer.peak_mb:.0f}" if peer else "-",
        )


def public_tables(folder: Path) -> Iterator[tuple[object, ...]]:
    import pandas as pd
    import polars as pl

    from apkjury.tables.download import fetch
    from apkjury.tables.load import load_table
    from apkjury.tables.registry import REGISTRY

    for name, dataset in REGISTRY.items():
        paths = [unpacked(fetch(file), folder) for file in dataset.files]
        readers = (
            lambda path: load_table(path),
            lambda path: pd.read_csv(path, na_values="?"),
            lambda path: pl.read_csv(path, null_values="?"),
        )
        calls = [best_seconds(lambda r=read, p=paths: list(map(r, p))) for read in readers]
        scripts = [
            LOAD.format(name),
            "; ".join(LOAD.format(str(path)) for path in paths),
            "; ".join(PANDAS.format("csv", str(path)) for path in paths),
        ]
        whole = [min(python(script).seconds for _ in range(2)) for script in scripts]
        yield name, *(f"{seconds:.3f}" for seconds in calls), *(f"{s:.2f}" for s in whole)


def unpacked(path: Path, folder: Path) -> Path:
    """The peers cannot choose among an archive's files."""
    if path.suffix != ".zip":
        return path
    with zipfile.ZipFile(path) as archive:
        return Path(archive.extract(max(archive.infolist(), key=lambda m: m.file_size), folder))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000, help="generated rows; 0 for none")
    parser.add_argument("--folder", help="keep the generated files here, and reuse them")
    options = parser.parse_args()
    rows = options.rows
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.folder or scratch
        # First, while this process is small: a child's peak memory is at least its parent's.
        if rows:
            columns = ("Table", "apkjury, s", "apkjury, MB", "pandas, s", "pandas, MB")
            print_table(
                "Generated tables, whole process", columns, large_tables(Path(folder), rows)
            )
        calls = ("apkjury call", "pandas call", "Polars call")
        processes = ("apkjury process, name", "apkjury process, file", "pandas process")
        columns = ("Table", *calls, *processes)
        print_table("Public tables, seconds", columns, public_tables(Path(scratch)))


if __name__ == "__main__":
    main()
