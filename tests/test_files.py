"""A full disk or a signal leaves earlier files whole."""

import os
import signal
import subprocess
import sys

import pytest
from full_disk import files_of_at_most

import apkjury
from apkjury.files import check_writable

HALTING_MID_WRITE = """
import os, sys
from apkjury.cli.main import main
os.fsync = lambda _: os.kill(os.getpid(), int(sys.argv[1]))
main(sys.argv[2:])
"""


@pytest.fixture
def table(tmp_path):
    apkjury.write_table(apkjury.synthetic_sample(300), tmp_path / "table.csv")
    return tmp_path / "table.csv"


@pytest.mark.parametrize("command", ["train", "simulate"])
@pytest.mark.parametrize(("option", "name"), [("-o", "old.safetensors"), ("--report", "old.html")])
def test_a_full_disk_keeps_the_earlier_file(command, option, name, table, run):
    (old := table.with_name(name)).write_text("earlier")
    assert run(command, table, "--epochs", 1).status == 0  # compiles, which writes files too
    with files_of_at_most(1000):
        outcome = run(command, table, "--epochs", 1, option, old, "--json")
    assert outcome.status == 2 and f"Cannot write {old}" in outcome.err
    assert old.read_text() == "earlier"
    assert sorted(table.parent.iterdir()) == [old, table]
    assert option == "-o" or outcome.json["metrics"]["rows"] == 60


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_while_writing_keeps_the_earlier_file(number, table):
    (old := table.with_name("old [1].safetensors")).write_text("earlier")
    command = [sys.executable, "-c", HALTING_MID_WRITE, str(int(number)), "train", table, "-o", old]
    ended = subprocess.run(command, capture_output=True, text=True)
    assert ended.returncode in (128 + number, -signal.SIGKILL) and "Traceback" not in ended.stderr
    assert old.read_text() == "earlier"

    drafts = list(table.parent.glob(".*"))
    assert len(drafts) == (number == signal.SIGKILL)
    for draft in drafts:
        check_writable(old)
        assert draft.exists()  # it could be another process's
        os.utime(draft, (0, 0))
        check_writable(old)
        assert not draft.exists()


def test_a_closed_pipe_is_no_verdict_and_any_name_can_be_printed(table):
    named = table.rename(table.with_name("таблица.csv"))
    command = [sys.executable, "-m", "apkjury", "train", named, "--epochs", "1"]
    narrow = os.environ | {"PYTHONIOENCODING": "ascii"}
    assert rb"\u0442" in subprocess.run(command, capture_output=True, env=narrow, check=True).stdout

    reading, writing = os.pipe()
    os.close(reading)
    ended = subprocess.run(command, stdout=writing, stderr=subprocess.PIPE, text=True)
    os.close(writing)
    assert ended.returncode == 141 and "Error" not in ended.stderr
