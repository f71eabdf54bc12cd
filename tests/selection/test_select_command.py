import numpy as np
import pytest

from apkjury.selection.methods import METHODS, RANKERS
from apkjury.selection.selecting import select
from apkjury.tables.load import load_table


@pytest.fixture
def apps(tmp_path):
    """40 malware, then 60 benign apps."""
    lines = ["sha256,SEND_SMS,INTERNET,CAMERA,score,class"]
    for row in range(100):
        malware = row < 40
        cells = int(row < 30 or row >= 94), 1, int(not malware and row % 2), 2 + 3 * (row >= 20)
        lines.append(
            ",".join(map(str, (f"a{row:063}", *cells, "malware" if malware else "benign")))
        )
    (path := tmp_path / "apps.csv").write_text("\n".join(lines).replace("score", "nr_services"))
    return path


@pytest.mark.parametrize("method", METHODS)
def test_the_document(run, apps, method):
    result = run("select", apps, "--method", method, "--json").json
    assert result["selected"] and "INTERNET" not in result["selected"]
    assert len(result["scores"]) == (4 if method in RANKERS else 0)
    assert sum(each["selected"] for each in result["sets"]) == len(result["selected"])
    assert result["select_seconds"] > 0


def test_each_feature_alone(run, apps):
    features = run("select", apps, "--json").json["features"]
    assert {f["name"]: (f["flags"], f["recall"], f["fpr"], f["protection"]) for f in features} == {
        "SEND_SMS": ("present", 0.75, 0.1, "dangerous"),
        "CAMERA": ("absent", 1.0, 0.5, "dangerous"),
        "nr_services": ("up to 3.5", 0.5, 0.0, None),
        "INTERNET": ("never", 0.0, 0.0, "normal"),
    }


def test_views_and_sets(run, apps):
    assert "75.0%" in run("select", apps).out
    assert "Services that cost money" in run("select", apps, "--by-set").out
    assert run("select", apps, "--sets", "hardware-controls", "--json").json["selected"] == [
        "CAMERA"
    ]


def test_the_reduced_table_keeps_rows_labels_and_identifiers(run, apps, tmp_path):
    chosen = run("select", apps, "--top", 2, "-o", tmp_path / "less.csv", "--json").json["selected"]
    whole, less = load_table(apps), load_table(tmp_path / "less.csv")
    columns = [i for i, feature in enumerate(whole.features) if feature.spelling in chosen]
    assert len(columns) == 2 and less.features == whole.keep(columns).features
    assert (less.values != whole.values[:, columns]).nnz == 0
    assert np.array_equal(less.labels, whole.labels) and less.extras.equals(whole.extras)


def test_mistakes_lose_nothing(run, apps):
    before = apps.read_bytes()
    for options in (["-o", apps], ["--method", "magic"], ["--top", "few"], ["--sets", "nil"]):
        outcome = run("select", apps, *options)
        assert outcome.status == 2 and outcome.err.startswith("Error: ")
    assert apps.read_bytes() == before


def test_the_function_takes_the_command_s_options(run, apps):
    command = run("select", apps, "--label", "class", "--drop", "SEND_SMS", "--json").json
    result = select(apps, label="class", drop=["SEND_SMS"]).result
    assert "SEND_SMS" not in result.scores
    assert result.scores == command["scores"]
    assert select(apps, sets="costs-money").result.settings["sets"] == ["costs-money"]
