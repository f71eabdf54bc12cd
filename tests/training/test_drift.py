"""Cut-off dates, figures over time, two detectors side by side, and choosing apps to label."""

import pickle
from datetime import date

import numpy as np
import polars as pl
import pytest
from apps.builders import write_app
from apps.detectors import linear_detector
from manual import commands, examples
from scipy.stats import binomtest
from sklearn.metrics import f1_score

import apkjury
from apkjury import UserError


@pytest.fixture(scope="module")
def frame():
    months = np.random.default_rng(0).integers(1, 7, 900)
    return (
        apkjury.synthetic_sample(900)
        .to_polars()
        .with_columns(
            first_seen=pl.Series([f"2020-{month:02}-15" for month in months]),
            market=pl.Series(["Play", "play ", "other"] * 300),
            sha256=pl.Series([f"{row:064x}" for row in range(900)]),
        )
    )


@pytest.fixture(scope="module")
def detectors():
    tables = (apkjury.synthetic_sample(rows, seed=rows) for rows in (600, 150))
    return [apkjury.train(table, epochs=8).detector for table in tables]


@pytest.mark.parametrize("cutoff", ["2020-04-15", "2020-04", date(2020, 3, 16)])
def test_a_cutoff_date_decides_the_test_rows(frame, cutoff):
    run = apkjury.train(frame, split="date", cutoff=cutoff, epochs=1, fpr=0.2)
    later = (frame["first_seen"] >= "2020-04").to_numpy()
    assert np.array_equal(run.split.test, np.flatnonzero(later))
    assert np.array_equal(run.split.train, np.flatnonzero(~later))


@pytest.mark.parametrize(
    ("cutoff", "split", "message"),
    [("2021", "date", "both sides"), ("1/2/2020", "date", "such as"), ("2020", "rows", "needs")],
)
def test_a_wrong_cutoff_is_explained(frame, cutoff, split, message):
    with pytest.raises(UserError, match=message):
        apkjury.train(frame, split=split, cutoff=cutoff)


def test_area_under_time_is_tesseracts(frame, detectors):
    flagged, labels = detectors[0].score(frame) > 0.5, frame["label"].to_numpy()
    months = frame["first_seen"].str.slice(0, 7).to_numpy()
    f1 = [f1_score(labels[months == m], flagged[months == m]) for m in np.unique(months)]
    result = apkjury.evaluate(frame, detectors[0], by="month")
    assert [group.name for group in result.groups] == list(np.unique(months))
    assert [group.metrics.f1 for group in result.groups] == pytest.approx(f1)
    assert result.aut.f1 == pytest.approx(sum(f1[k] + f1[k + 1] for k in range(5)) / 2 / 5)

    gap = apkjury.evaluate(frame.filter(months != "2020-02"), detectors[0], by="month")
    f1[1] = (f1[0] + f1[2]) / 2
    assert gap.aut.f1 == pytest.approx(np.trapezoid(f1) / 5)
    assert apkjury.evaluate(frame, detectors[0], by="year").aut.f1 is None


def test_groups_by_a_column_or_a_feature_add_up(frame, detectors):
    by_market = apkjury.evaluate(frame, detectors[0], by="Market")
    assert [(g.name, g.metrics.rows) for g in by_market.groups] == [("other", 300), ("Play", 600)]
    by_feature = apkjury.evaluate(frame, detectors[0], by=detectors[0].features[0].spelling)
    assert by_market.aut is None and by_feature.metrics == by_market.metrics
    assert sum(g.metrics.confusion.tp for g in by_feature.groups) == by_market.metrics.confusion.tp
    with pytest.raises(UserError, match="no column 'shop'"):
        apkjury.evaluate(frame, detectors[0], by="shop")


def test_two_detectors_side_by_side(frame, detectors, run, tmp_path):
    paths = [tmp_path / name for name in ("apps.csv", "a.safetensors", "b.safetensors")]
    frame.write_csv(paths[0])
    for detector, path in zip(detectors, paths[1:], strict=True):
        detector.save(path)
    command = "evaluate", paths[0], "--detector", paths[1], "--against", paths[2], "--by", "month"
    result = run(*command, "--changed", tmp_path / "changed.csv", "--json").json
    ours, theirs = (detector.score(frame) > 0.5 for detector in detectors)
    labels, changed = frame["label"].to_numpy() == 1, pl.read_csv(tmp_path / "changed.csv")
    assert sorted(changed["row"]) == list(np.flatnonzero(ours != theirs) + 1)
    assert result["against"]["changes"] == {
        "newly missed": (labels & ~ours & theirs).sum(),
        "new false alarm": (~labels & ours & ~theirs).sum(),
        "newly caught": (labels & ours & ~theirs).sum(),
        "false alarm gone": (~labels & ~ours & theirs).sum(),
    }
    expected = binomtest(int(((ours == labels) & (ours != theirs)).sum()), len(changed)).pvalue
    assert result["against"]["p_value"] == pytest.approx(expected)
    shown = run(*command, "--report", tmp_path / "page.html").out
    for text in (shown, (tmp_path / "page.html").read_text()):
        assert "2020-03" in text and result["changed"][0]["id"] in text


def test_a_label_option_costs_no_second_read(frame, tmp_path):
    frame.rename({"label": "truth"}).write_csv(tmp_path / "apps.csv")
    detector = apkjury.train(
        frame[:300].rename({"label": "truth"}), label="truth", epochs=1
    ).detector
    once, steps = [], []
    apkjury.evaluate(
        tmp_path / "apps.csv", detector, label="truth", progress=lambda *a: once.append(a)
    )
    apkjury.evaluate(tmp_path / "apps.csv", detector, progress=lambda *a: steps.append(a))
    assert steps == once != []


@pytest.mark.parametrize("own", [True, False])
def test_rows_read_alike_as_a_list_and_as_a_frame(frame, detectors, own):
    result = apkjury.predict(frame, detectors[0] if own else None)
    rows, table = list(result.rows), result.to_polars()
    assert table.rows(named=True) == [row.to_row() for row in rows]
    assert result.rows[-1] == rows[-1] and result.rows[5:1:-2] == rows[5:1:-2]
    assert result.rows[:0] == [] and pickle.loads(pickle.dumps(result)) == result
    if own:
        assert [row.reasons for row in rows] == detectors[0].explain(frame)


@pytest.mark.parametrize("copies", [1, 3])
def test_reasons_are_the_same_when_found_with_the_scores(frame, detectors, copies):
    rows = pl.concat([frame] * copies)
    lazy, eager = (apkjury.predict(rows, detectors[0], explain=each) for each in (False, True))
    assert list(eager.rows) == list(lazy.rows)
    assert eager.to_polars().rows(named=True) == [row.to_row() for row in lazy.rows]


@pytest.mark.parametrize("weight", [0.125, -0.005, 0.015, -0.0003, 0.0, 99.999, -250.0])
def test_a_frame_words_any_size_as_a_reason_does(weight):
    detector = linear_detector({"a": weight, "b": -0.5}, bias=-1)
    result = apkjury.predict(pl.DataFrame({"a": [1, 1, 0, 0], "b": [1, 0, 1, 0]}), detector)
    assert result.to_polars().rows(named=True) == [row.to_row() for row in result.rows]


def test_a_table_without_rows_gives_an_empty_frame(detectors):
    table = apkjury.synthetic_sample(50)
    full, empty = (apkjury.predict(t, detectors[0]) for t in (table, table.take(np.arange(0))))
    assert empty.to_polars().schema == full.to_polars().schema and empty.to_polars().is_empty()


def test_apps_to_label_have_no_label_twin_or_shared_package(frame, detectors):
    copies = pl.concat([frame[:200]] * 3).with_row_index("place")
    copies = copies.with_columns(
        label=pl.when(pl.col("place") % 200 < 50).then("label"),
        package=pl.format("org.example.a{}", pl.col("place") % 200 // 2),
    ).drop("place")
    picks = apkjury.predict(copies, detectors[0], to_label=30).rows
    apps = [(pick.row - 1) % 200 for pick in picks]
    assert len({app // 2 for app in apps}) == 30 and min(apps) >= 50
    scores = detectors[0].score(frame[50:200])
    assert picks[0].score == scores[np.abs(scores - 0.5).argmin()]
    chosen = apkjury.similar(frame[apps], in_=frame[apps], neighbours=2).apps
    assert max(app.neighbours[-1].similarity for app in chosen) < 0.97
    assert len(apkjury.predict(copies, detectors[0], to_label=500).rows) <= 75


def test_a_new_cluster_is_picked_although_the_detector_is_sure(frame, detectors, run, tmp_path):
    surest = frame[[int(detectors[0].score(frame).argmin())] * 100]
    new = {f"service:com.pack.s{n}": np.random.default_rng(n).random(100) < 0.95 for n in range(20)}
    mixed = pl.concat([frame, surest.with_columns(**new)], how="diagonal").drop("label")
    mixed.fill_null(False).write_csv(tmp_path / "apps.csv")
    detectors[0].save(tmp_path / "d.safetensors")
    options = "--detector", tmp_path / "d.safetensors", "--to-label", 40, "-o", tmp_path / "p.csv"
    assert "40 rows to label" in run("predict", tmp_path / "apps.csv", *options).out
    picks = pl.read_csv(tmp_path / "p.csv")
    assert 1 <= (picks["row"] > 900).sum() <= 3 and picks["label"].is_null().all()


def test_the_guide_leads_from_apps_to_an_updated_detector(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = ["CAMERA", "NFC", "VIBRATE", "INTERNET", "READ_SMS", "SEND_SMS"]
    for number in range(1, 41):
        own = [f"android.permission.{name}" for i, name in enumerate(names) if number >> i & 1]
        write_app(tmp_path / "downloads" / f"{number}.apk", own, package=f"org.example.a{number}")
    table = apkjury.extract("downloads", output="unlabelled.parquet").table
    rows = table.to_polars().with_columns(
        label="permission:android.permission.CAMERA",
        date=pl.Series(["2024-01-09", "2024-02-09"] * 20),
    )
    rows.write_parquet("recent.parquet")
    apkjury.train(rows, epochs=1).detector.save("old.safetensors")
    truth = dict(rows.select("sha256", "label").iter_rows())
    for line in commands(examples("docs/drift.md", "sh")[0]):
        if line[0] == "extract":
            sheet = pl.read_csv("to-label.csv")
            sheet.with_columns(label=sheet["id"].replace_strict(truth)).write_csv("to-label.csv")
        outcome = run(*line)
        assert outcome.status == 0, outcome.err
    assert apkjury.evaluate(rows, "new.safetensors").metrics.accuracy > 0.9
