"""The sizes past which a table is refused. docs/tables.md states them."""

MAX_TEXT_BYTES = 32 << 30
"""CSV, TSV and ARFF, once inflated."""
MAX_PACKED_BYTES = 2 << 30
"""What must be inflated into memory: a workbook, or a Parquet file inside an archive."""
MAX_SHEET_CELLS = 100_000_000
MAX_LINE = 64 << 20
MAX_ROWS = 100_000_000
MAX_COLUMNS = 2_000_000
MAX_NONZEROS = 2**31 - 1
