import json
import os
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import settings

from apkjury.cli.main import main

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30)
settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """CI supplies every table and program, so there a skip is a failure."""
    report = yield
    if report.skipped and os.environ.get("APKJURY_NO_SKIPS") and not hasattr(report, "wasxfail"):
        report.outcome, report.longrepr = "failed", f"Skips are not allowed: {report.longrepr}"
    return report


@pytest.fixture(scope="session")
def real_data():
    """The folder of public tables. With it, registry names load without a download."""
    folder = Path(os.environ.get("APKJURY_DATA", ""))
    if not (folder / "malgenome.csv").exists():
        pytest.skip("needs the public tables in the folder that APKJURY_DATA names")
    return folder


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.out, self.err
        return json.loads(self.out)


@pytest.fixture
def run(capsys):
    """Run a command in this process, as `run("train", table, "--json")`."""

    def command(*arguments):
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        return Outcome(stop.value.code or 0, *capsys.readouterr())

    return command
