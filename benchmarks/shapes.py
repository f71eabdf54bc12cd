"""Generated tables of many shapes, each in a usual size and ten times that."""

import sys
from dataclasses import dataclass
from pathlib import Path

from measure import WORK, run_process


@dataclass(frozen=True)
class Shape:
    name: str
    rows: int
    columns: int
    density: float | None  # of 0/1 cells; None for decimal numbers

    def __str__(self) -> str:
        return f"{self.name}, {self.rows:,} x {self.columns:,}"

    def file(self, suffix: str = "csv") -> Path:
        """The table, with its labels in `class`. Another process writes it, to keep ours small."""
        path = WORK / f"{self.name}-{self.rows}x{self.columns}.{suffix}"
        if not path.exists():
            run_process([sys.executable, __file__, SHAPES.index(self), path])
        return path


SHAPES = (
    Shape("tiny", 200, 30, 0.2),
    Shape("usual", 15_000, 200, 0.15),
    Shape("usual", 150_000, 200, 0.15),
    Shape("wide", 1_000, 5_000, 0.01),
    Shape("wide", 1_000, 50_000, 0.01),
    Shape("tall", 100_000, 25, 0.2),
    Shape("tall", 1_000_000, 25, 0.2),
    Shape("dense", 5_000, 500, 0.6),
    Shape("dense", 50_000, 500, 0.6),
    Shape("numeric", 10_000, 100, None),
    Shape("numeric", 100_000, 100, None),
)


def _write(shape: Shape, path: Path) -> None:
    import numpy as np
    import polars as pl

    rng = np.random.default_rng(0)
    labels = rng.random(shape.rows) < 0.4
    values = rng.random((shape.rows, shape.columns), np.float32)
    values[labels, ::5] **= 2  # every fifth column says something about the class
    values = (values < shape.density).astype(np.uint8) if shape.density else values.round(4)
    frame = pl.DataFrame(values, [f"feature_{number}" for number in range(shape.columns)])
    frame = frame.with_columns(pl.Series("class", labels.astype(np.uint8)))
    draft = path.with_name(f"{path.name}.part")
    (frame.write_parquet if path.suffix == ".parquet" else frame.write_csv)(draft)
    draft.replace(path)


if __name__ == "__main__":
    _write(SHAPES[int(sys.argv[1])], Path(sys.argv[2]))
