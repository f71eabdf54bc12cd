"""Read a table's numbers into a float32 matrix.

python read_table.py polars|pandas|polars-blocks FILE...
"""

import sys


def with_polars(path):
    import polars as pl
    import polars.selectors as cs

    if path.endswith(".csv"):
        frame = pl.read_csv(path, null_values="?")
    else:
        frame = pl.read_excel(path) if path.endswith(".xlsx") else pl.read_parquet(path)
    return frame.select(cs.numeric().cast(pl.Float32)).to_numpy()


def with_pandas(path):
    import pandas as pd

    if path.endswith(".csv"):
        frame = pd.read_csv(path, na_values="?")
    elif path.endswith(".xlsx"):
        frame = pd.read_excel(path, engine="calamine")
    else:
        frame = pd.read_parquet(path)
    return frame.select_dtypes("number").to_numpy("float32")


def with_polars_by_blocks(path):
    """A sparse matrix, without the whole frame in memory."""
    import polars as pl
    from scipy import sparse

    with open(path, "rb") as file:  # noqa: PTH123
        schema = dict.fromkeys(file.readline().decode().strip().split(","), pl.Float32)
        blocks = iter(lambda: file.read(16 << 20) + file.readline(), b"")
        frames = (pl.read_csv(block, has_header=False, schema=schema) for block in blocks)
        return sparse.vstack([sparse.csr_array(frame.to_numpy()) for frame in frames])


if __name__ == "__main__":
    read = {"polars": with_polars, "pandas": with_pandas, "polars-blocks": with_polars_by_blocks}
    for path in sys.argv[2:]:
        read[sys.argv[1]](path)
