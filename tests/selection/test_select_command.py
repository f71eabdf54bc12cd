import numpy as np
import pytest

import apkjury
from apkjury.selection.methods import METHODS, RANKERS
from apkjury.tables.load import load_table
from apkjury.training.selecting import select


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
    assert np.array_equal(less.labels, whole.labels)
    assert less.extras.drop("apkjury_selection").equals(whole.extras)


@pytest.fixture(scope="module")
def coin_tosses():
    """On all of these rows, the best 100 columns would give an accuracy above 80%."""
    rng = np.random.default_rng(0)
    return apkjury.table_from(rng.random((400, 4000)) < 0.3, rng.integers(2, size=400))


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_reduced_table_of_coin_tosses_trains_no_better_than_chance(coin_tosses, tmp_path, suffix):
    apkjury.write_table(select(coin_tosses, top=100).table, path := tmp_path / f"less.{suffix}")
    run = apkjury.train(path, model="svm", seed=7, test_share=0.5)
    assert run.result.metrics.rows == 80 and run.result.metrics.accuracy < 0.65


def test_no_test_row_helped_to_choose(coin_tosses):
    less = select(select(coin_tosses, top=100).table, top=50, seed=1).table
    (held,) = (less.extras["apkjury_selection"] == "held out").to_numpy().nonzero()
    hidden = coin_tosses.labels.copy()
    hidden[held] = -1
    again = apkjury.table_from(coin_tosses.values, hidden)
    assert select(select(again, top=100, test_share=0).table, top=50, test_share=0).table.names == (
        less.names
    )
    for split in ("random", "grouped"):
        sides = apkjury.train(less, model="svm", split=split, seed=2).split
        assert set(sides.test) <= set(held) and not set(sides.test) & set(sides.train)
    options = {"selectors": ["info-gain"], "classifiers": ["mlp"], "folds": 2, "epochs": 1}
    assert apkjury.compare_selectors(less, **options).groups[0].rows == len(held)


def test_a_choice_on_all_rows_is_named_in_training(coin_tosses):
    result = apkjury.train(select(coin_tosses, top=100, test_share=0).table, model="svm").result
    assert result.metrics.accuracy > 0.75 and "too good" in " ".join(result.notes)


def test_mistakes_lose_nothing(run, apps):
    before = apps.read_bytes()
    for options in (["-o", apps], ["--method", "magic"], ["--top", "few"], ["--sets", "nil"]):
        outcome = run("select", apps, *options)
        assert outcome.status == 2 and outcome.err.startswith("Error: ")
    assert apps.read_bytes() == before


def test_the_function_takes_the_command_s_options(run, apps):
    command = run("select", apps, "--label", "class", "--drop", "SEND_SMS", "--json").json
    result = select(apps, label="class", drop=["SEND_SMS"], test_share=0).result
    assert "SEND_SMS" not in result.scores
    assert result.scores == command["scores"]
    assert select(apps, sets="costs-money").result.settings["sets"] == ["costs-money"]
