"""The examples of docs/tables.md."""

import polars as pl
from manual import commands, examples

from apkjury.tables.load import load_table


def test_the_commands(real_data, run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    apps = {"SEND_SMS": [1, 0] * 30, "NFC": [1, 0, 0] * 20, "verdict": ["bad", "fine"] * 30}
    pl.DataFrame(apps).write_excel("apps.xlsx")
    (block,) = examples("docs/tables.md", "sh")
    assert [run(*arguments).status for arguments in commands(block)] == [0, 0, 0]


def test_the_python(real_data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (block,) = examples("docs/tables.md", "python")
    exec(block, {})
    assert len(load_table("pooled.parquet")) == 3_799 + 4_464
