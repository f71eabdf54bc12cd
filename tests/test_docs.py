"""The manual's examples run, and its links lead somewhere."""

import re
import shlex
from pathlib import Path

import pytest

import apkjury

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("name", ["python", "federation", "privacy"])
def test_python_examples_run(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (example,) = blocks(ROOT / "docs" / f"{name}.md", "python")
    names = {}
    exec(example, names)
    assert names["run"].result.metrics.accuracy > 0.7


@pytest.mark.parametrize("name", ["training", "federation"])
def test_commands_on_public_tables_run(name, run, real_data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for line in blocks(ROOT / "docs" / f"{name}.md", "sh")[0].splitlines():
        outcome = run(*shlex.split(line, comments=True)[1:])
        assert outcome.status == 0, outcome.err


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_every_public_name_loads_and_is_documented():
    manual = "".join(page.read_text() for page in PAGES)
    for name in apkjury.__all__:
        assert getattr(apkjury, name).__name__ == name
        assert name in manual
