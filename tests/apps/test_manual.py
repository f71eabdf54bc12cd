"""The examples of docs/scanning.md run as they are printed."""

import re
import shlex
from pathlib import Path

import pytest
import xlsxwriter
from apps.builders import write_app

PAGE = (Path(__file__).parents[2] / "docs/scanning.md").read_text()


def examples(language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGE, re.DOTALL | re.MULTILINE)


@pytest.fixture(autouse=True)
def folders(tmp_path, monkeypatch):
    """Malware sends text messages, and benign apps take pictures."""
    monkeypatch.chdir(tmp_path)
    rows = [("file", "label")]
    for number in range(30):
        folder, permission = [("store", "CAMERA"), ("samples", "SEND_SMS")][number % 2]
        for parent in (folder, "apps", *["downloads"] * (number < 2)):
            path = tmp_path / parent / f"app{number}.apk"
            write_app(path, [f"android.permission.{permission}"], package=f"org.example.a{number}")
        rows.append((path.name, ["benign", "malware"][number % 2]))
    Path("labels.csv").write_text("\n".join(map(",".join, rows)))
    with xlsxwriter.Workbook("labels.xlsx") as book:
        sheet = book.add_worksheet()
        for number, row in enumerate(rows):
            sheet.write_row(number, 0, row)


def test_from_apps_to_verdicts_by_command(run):
    (example,) = [each for each in examples("sh") if "apkjury extract" in each]
    outcomes = [run(*shlex.split(line)[1:]) for line in example.splitlines()]
    assert [outcome.status for outcome in outcomes] == [0, 0, 0, 1]
    assert "1 suspicious, 1 unflagged" in outcomes[-1].out


def test_from_apps_to_verdicts_in_python(capsys):
    (example,) = examples("python")
    exec(example, {})
    lines = capsys.readouterr().out.splitlines()
    assert [line.split()[1] for line in lines] == ["unflagged", "suspicious"]
