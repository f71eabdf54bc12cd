"""`similar`: neighbours, shared features and family names, for tables and apps."""

import json

import numpy as np
import polars as pl
import pytest
from apps.builders import write_app
from hypothesis import given
from hypothesis import strategies as st

import apkjury
from apkjury import SimilarityIndex, UserError, similar
from apkjury.similarity import families

COMMON = ["INTERNET", "WAKE_LOCK"]
MARKS = {
    "Banker": ["SEND_SMS", "READ_SMS", "RECEIVE_SMS", "SYSTEM_ALERT_WINDOW"],
    "Spy": ["CAMERA", "RECORD_AUDIO", "READ_CONTACTS", "READ_CALL_LOG"],
    "Locker": ["DISABLE_KEYGUARD", "GET_TASKS", "SET_WALLPAPER", "VIBRATE"],
}


def in_full(names):
    return [f"android.permission.{name}" for name in names]


def record(names, **more):
    return {"features": [f"permission:{name}" for name in in_full(names)], **more}


def write(path, records):
    path.write_text("".join(json.dumps(each) + "\n" for each in records))
    return path


@pytest.fixture
def known(tmp_path):
    records = [
        record([*COMMON, *marks[:gap], *marks[gap + 1 :]], family=family, sha256=f"{family}{gap}")
        for family, marks in MARKS.items()
        for gap in range(4)
    ]
    records += [record([*COMMON, "NFC", "BLUETOOTH"], label="benign", sha256="good")]
    return write(tmp_path / "known.jsonl", records)


@pytest.mark.parametrize("fitted_at_once", [0, 4000])
def test_families_are_named_in_order_and_strangers_are_not(
    known, tmp_path, run, monkeypatch, fitted_at_once
):
    monkeypatch.setattr(families, "MOST_FITTED_AT_ONCE", fitted_at_once)
    stranger = ["INTERNET", "BODY_SENSORS", "READ_CALENDAR", "WRITE_CALENDAR", "USE_SIP"]
    asked = [MARKS["Spy"], stranger, COMMON + MARKS["Banker"], [], [*COMMON, "NFC"]]
    path = write(tmp_path / "asked.jsonl", map(record, asked))
    apps = run("similar", path, "--in", known, "--json").json["apps"]
    assert [app["family"] for app in apps] == ["Spy", None, "Banker", None, None]
    nearest = apps[0]["neighbours"][0]
    assert nearest["id"].startswith("Spy") and nearest["shared_count"] == 3
    assert set(nearest["shared"]) < set(record(MARKS["Spy"])["features"])
    assert apps[3]["neighbours"] == [] and apps[4]["neighbours"][0]["label"] == "benign"


def test_a_family_of_near_copies_claims_less_than_a_varied_one():
    def family(first, shared):
        """Each app has 40 features. It has so many of them in common with the rest."""
        own = first + 40 + np.arange(8 * (40 - shared)).reshape(8, -1)
        return [[*range(first, first + shared), *each] for each in own]

    def table(apps):
        values = np.array([np.isin(np.arange(1000), app) for app in apps])
        return pl.DataFrame(values.astype(int), [f"f{n}" for n in range(1000)])

    known = table(family(0, 39) + family(400, 16))
    known = known.with_columns(family=pl.Series(["tight"] * 8 + ["varied"] * 8))
    asked = table([[*range(first, first + 16), *range(900, 920)] for first in (0, 400)])
    tight, varied = similar(asked, in_=known).apps
    assert tight.neighbours[0].similarity > 0.33 and varied.neighbours[0].similarity > 0.33
    assert (tight.family, varied.family) == (None, "varied")


def test_apps_keep_their_order_with_copies_errors_and_tables_between(known, tmp_path, run):
    spy = write_app(tmp_path / "no-suffix", in_full(MARKS["Spy"]))
    write_app(tmp_path / "folder" / "a.apk", in_full(MARKS["Locker"]), package="org.example.a")
    (tmp_path / "broken.apk").write_bytes(b"not an app")
    (tmp_path / "copy.apk").write_bytes(spy.read_bytes())
    one = write(tmp_path / "one.jsonl", [record(MARKS["Banker"])])
    given = spy, tmp_path / "broken.apk", tmp_path / "copy.apk", one, tmp_path / "folder"
    outcome = run("similar", *given, "--in", known, "--json")
    assert [a["family"] for a in outcome.json["apps"]] == ["Spy", None, "Spy", "Banker", "Locker"]
    assert outcome.json["apps"][1]["error"] and outcome.status == 2
    assert similar(spy.read_bytes(), in_=known).apps[0].family == "Spy"


def test_renamed_classes_are_recognised_by_their_words(tmp_path):
    def app(package, *classes, **more):
        return {"features": [f"service:{package}.{name}" for name in classes], **more}

    records = [app("com.aa", "Overlay", "Inject", family="A"), app("com.bb", "Miner", family="B")]
    asked = write(tmp_path / "asked.jsonl", [app("net.zq", "Overlay", "Inject")])
    assert similar(asked, in_=write(tmp_path / "known.jsonl", records)).apps[0].family == "A"


def test_an_exact_copy_of_an_unusual_member_gets_its_family():
    rng = np.random.default_rng(0)
    values = rng.random((400, 40)) < np.repeat(np.eye(2), 20, 1).repeat(200, 0) * 0.8
    values[0] = values[-1] ^ (np.arange(40) % 7 == 0)
    frame = pl.DataFrame(values.astype(int), [f"f{n}" for n in range(40)])
    frame = frame.with_columns(
        MalFamily=pl.Series(["a b", "A\N{NO-BREAK SPACE}B "] * 100 + ["b"] * 199 + ["unknown"])
    )
    result = similar(frame[:1], in_=frame)
    assert (result.apps[0].family, result.families) == ("a b", 2)


@given(st.integers(0, 1000))
def test_similarity_is_a_weighted_cosine_whatever_the_batch_or_column_order(seed):
    rng = np.random.default_rng(seed)
    values, names = rng.random((30, 12)) < rng.random(12), np.array([f"f{n}" for n in range(12)])
    values[:, 0] = True
    weights = np.sqrt(np.log(101 / (1 + 100 * values.mean(0))) + 0.1)
    vectors = values * weights * np.where(values.sum(0) > 1, 1, 0.5)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    index, order = (
        SimilarityIndex(apkjury.table_from(values, None, names.tolist())),
        rng.permutation(12),
    )
    for rows in (values, values[:1]):
        asked = apkjury.table_from(rows[:, order], None, names[order].tolist())
        found = similar(asked, in_=index, neighbours=4).apps[0].neighbours
        expected = np.sort(vectors @ vectors[0])[::-1][:4]
        assert [each.similarity for each in found] == pytest.approx(expected, abs=1e-4)


def test_the_terminal_and_the_page_show_the_family_as_text(known, tmp_path, run):
    known.write_text(known.read_text().replace("Spy", "<b>Spy"))
    for count in (1, 7):
        asked, page = (
            write(tmp_path / "a.jsonl", [record(MARKS["Spy"])] * count),
            tmp_path / "a.html",
        )
        assert "<b>Spy" in run("similar", asked, "--in", known, "--report", page).out
        assert "&lt;b&gt;Spy" in page.read_text() and "<b>Spy" not in page.read_text()


def test_mistakes_are_explained(known):
    table = apkjury.table_from([[1, 0], [0, 1]])
    with pytest.raises(UserError, match="no feature in common"):
        similar(table, in_=known)
    with pytest.raises(UserError, match="no column 'kin'"):
        similar(known, in_=known, family_column="kin")
    with pytest.raises(UserError, match="at least one"):
        similar(in_=known)
