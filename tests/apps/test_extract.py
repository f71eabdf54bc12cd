import hashlib
import shutil
from array import array
from contextlib import suppress

import msgspec
import pytest
import xlsxwriter
from apps.builders import write_app
from apps.detectors import linear_detector
from full_disk import files_of_at_most
from hypothesis import given
from hypothesis import strategies as st
from tables.small_limits import small_limits

from apkjury import simulate, synthetic_sample
from apkjury.apk.reader import read_app
from apkjury.errors import UserError
from apkjury.features.matching import lookup_for
from apkjury.scanning.extract import extract
from apkjury.scanning.journal import Journal
from apkjury.scanning.scan import scan
from apkjury.tables.align import line_up
from apkjury.tables.load import load_table
from apkjury.tables.write import write_table


@pytest.fixture
def apps(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_app(tmp_path / "bad/one.apk", ["android.permission.SEND_SMS"], strings=["chmod"])
    write_app(tmp_path / "bad/two.apk", ["a.b.TWO"], ["a.b.GO"], package="=a.two")
    write_app(tmp_path / "good/three.apk", methods=["Ljava/lang/String;->trim"])
    return tmp_path


def sha256(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


def columns(table, row):
    return {table.features[i].spelling for i in table.values[[row]].indices}


@pytest.mark.parametrize("name", ["apps.csv", "apps.parquet"])
def test_folders_become_a_table_that_loads(run, apps, name):
    (apps / "bad/broken.apk").write_bytes(b"PK\3\4")
    outcome = run("extract", "--malware", "bad", "--benign", "good", "-o", name, "--json")
    assert outcome.status == 3
    assert [failure["path"] for failure in outcome.json["failures"]] == ["bad/broken.apk"]
    assert "The table lacks 1 unreadable file: bad/broken.apk." in outcome.err
    table = load_table(name)
    assert (table.labels.tolist(), table.complete) == ([1, 1, 0], True)
    assert table.extras["package"][1] == "=a.two"
    assert table.extras["sha256"][2] == sha256(apps / "good/three.apk")
    assert columns(table, 0) == {
        "permission:android.permission.SEND_SMS",
        "string:chmod",
        "finding:sends-sms",
    }
    assert columns(table, 2) == {"api:Ljava/lang/String;->trim"}
    assert {path.name for path in apps.iterdir()} == {"bad", "good", name}


def test_copies_are_one_row_and_a_conflict_has_no_label(apps):
    shutil.copy("bad/one.apk", "bad/zcopy.apk")
    shutil.copy("bad/two.apk", "good/two.apk")
    run = extract(".", malware="bad", benign="good")
    assert (run.table.labels.tolist(), run.result.duplicates) == ([1, -1, 0], 2)
    assert any("both malware and benign: bad/two.apk" in note for note in run.result.notes)


@pytest.mark.parametrize(
    "key",
    [
        lambda path: sha256(path).upper(),
        lambda path: f"{sha256(path)}.apk",
        lambda path: path.name,
        lambda path: path.stem,
        lambda path: rf"C:\Samples\{path.parent.name}\{path.name}",
    ],
)
def test_a_sheet_gives_labels_and_further_columns(apps, key):
    three, one = key(apps / "good/three.apk"), key(apps / "bad/one.apk")
    (apps / "sheet.csv").write_text(
        f"n;Sample;Class;rating;category\n1;{three};benign;4,5;Games\n2;{one};malware;1,5;Tools\n"
        "3;elsewhere.apk;malware;2,0;Tools\n"
    )
    notes = extract("bad", "good", labels="sheet.csv", output="apps.csv").result.notes
    table = load_table("apps.csv")
    assert table.labels.tolist() == [1, -1, 0]
    assert table.extras["rating"].to_list() == [1.5, None, 4.5]
    assert table.extras["category"].to_list() == ["Tools", None, "Games"]
    assert all(feature.kind != "other" for feature in table.features)
    assert notes == ("Not in sheet.csv: bad/two.apk.", "No app was read for 1 row of sheet.csv.")


def test_a_name_that_two_apps_share_needs_its_folder(apps):
    (apps / "good/three.apk").rename("good/one.apk")
    (apps / "sheet.csv").write_text("file,label\none.apk,1\ntwo.apk,1\n")
    run = extract("bad", "good", labels="sheet.csv")
    assert run.table.labels.tolist() == [-1, 1, -1]
    assert "good/one.apk" in run.result.notes[0]
    (apps / "sheet.csv").write_text("file,label\nbad/one.apk,1\ngood/one.apk,0\n")
    assert extract("bad", "good", labels="sheet.csv").table.labels.tolist() == [1, -1, 0]


def test_a_name_that_the_sheet_has_in_two_other_folders_is_unclear(apps):
    (apps / "sheet.csv").write_text("file,label\na/one.apk,1\nb/one.apk,1\nc/two.apk,1\n")
    assert extract("bad", labels="sheet.csv").table.labels.tolist() == [-1, 1]


def test_a_row_with_a_hash_labels_no_other_app_of_its_name(apps):
    (apps / "sheet.csv").write_text(
        f"file,SHA-256,label\none.apk,{sha256(apps / 'bad/one.apk')},1\n"
        f"two.apk,{'f' * 64},0\nthree.apk,,0\n"
    )
    assert extract("bad", "good", labels="sheet.csv").table.labels.tolist() == [1, -1, 0]


def test_a_workbooks_numbers_name_files(apps):
    (apps / "bad/one.apk").rename("bad/17.apk")
    with xlsxwriter.Workbook("sheet.xlsx") as book:
        sheet = book.add_worksheet()
        for number, row in enumerate([["March"], [], ["App", "Malware"], [17, True], [3, False]]):
            sheet.write_row(number, 0, row)
    assert extract("bad", labels="sheet.xlsx").table.labels.tolist() == [1, -1]


def test_the_end_of_a_package_name_is_no_suffix(apps):
    (apps / "bad/one.apk").rename("bad/com.shop.fake")
    (apps / "sheet.csv").write_text("file,label\ncom.shop,0\ntwo,1\n")
    assert extract("bad", labels="sheet.csv").table.labels.tolist() == [-1, 1]


def test_accents_match_however_they_are_composed(apps):
    (apps / "bad/one.apk").rename("bad/cafe\u0301.apk")
    (apps / "sheet.csv").write_text("file,label\n./CAF\xc9.apk,1\n", "utf-8")
    assert extract("bad", labels="sheet.csv").table.labels.tolist() == [1, -1]


def test_an_interrupted_run_keeps_its_work(apps):
    def interrupt(task, done, total, detail=""):
        if done == 2:
            raise KeyboardInterrupt

    folders = {"malware": "bad", "benign": "good", "threads": 1}
    with pytest.raises(KeyboardInterrupt):
        extract(**folders, output="apps.csv", progress=interrupt)
    assert not (apps / "apps.csv").exists()
    with (apps / "apps.csv.resume").open("ab") as journal:
        journal.write(b'{"stamp":["half')
    write_app(apps / "bad/two.apk", ["a.b.CHANGED"])
    assert extract(**folders, output="apps.csv").result.resumed == 1
    extract(**folders, output="fresh.csv")
    assert (apps / "apps.csv").read_bytes() == (apps / "fresh.csv").read_bytes()
    assert not (apps / "apps.csv.resume").exists()


@given(st.lists(st.sets(st.sampled_from("ABCDEF"), min_size=1), min_size=1), st.floats(0, 1))
def test_a_journal_cut_anywhere_keeps_its_whole_rows(tmp_path_factory, permission_sets, share):
    folder = tmp_path_factory.mktemp("journal")
    app = read_app(write_app(folder / "a.apk"), lookup_for())
    with suppress(KeyboardInterrupt), Journal(folder / "t", "") as journal:
        for number, letters in enumerate(permission_sets):
            names = [f"a.{letter}" for letter in letters]
            journal.add(number, msgspec.structs.replace(app, permissions=names))
        raise KeyboardInterrupt
    content = (folder / "t.resume").read_bytes()
    content = content[: round(share * len(content))]
    (folder / "t.resume").write_bytes(content)
    with Journal(folder / "t", "") as journal:
        names = [name[-1] for name in journal.names()]
        rows = map(journal.row, journal.places.values())
        kept = [{names[i] for i in array("i", row.columns)} for row in rows]
    assert kept == permission_sets[: max(0, content.count(b"\n") - 1)]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("-o t.csv", "Name apps"),
        ("gone -o t.csv", "no file or folder gone"),
        ("bad -o t.doc", "name it .csv"),
        ("bad -o gone/t.csv", "Cannot write"),
        ("bad -o mine.csv", "in the way"),
        ("bad --labels sheet.csv -o sheet.csv", "an input"),
        ("bad --labels sheet.csv -o t.csv", "none of its columns"),
        ("bad --labels sheet.csv --label kind -o t.csv", "no column 'kind'"),
        ("bad --label kind -o t.csv", "need --labels"),
        ("--malware bad --benign . -o t.csv", "both --malware and --benign"),
        ("--malware empty --benign good -o t.csv", "in empty, which --malware"),
        ("--malware bad --benign good --benign empty -o t.csv", "in empty, which --benign"),
        ("--malware texts --benign good -o t.csv", "in texts, which --malware"),
        ("sheet.csv -o t.csv", "No app could be read"),
    ],
)
def test_mistakes(run, apps, arguments, cause):
    (apps / "empty").mkdir()
    (apps / "texts").mkdir()
    for name in ("sheet.csv", "mine.csv.resume", "texts/readme"):
        (apps / name).write_text("file,label\nother.apk,1\n")
    outcome = run("extract", *arguments.split())
    assert outcome.status == 2
    assert cause in outcome.err
    assert (apps / "sheet.csv").read_text() == (apps / "mine.csv.resume").read_text()


@pytest.mark.parametrize("name", ["apps.csv", "apps.parquet"])
def test_awkward_names_score_alike_in_a_table_and_a_scan(apps, name):
    awkward = ["SEND_SMS", "a.b.c", "a.b.C", " a.b.c ", 'x,"y"\n.Z', "\u0130.\xdf", ":a", "a.b."]
    for index, permission in enumerate(awkward):
        write_app(apps / f"odd/{index}.apk", [permission], [permission])
    extract("odd", "bad", output=name)
    table = load_table(name, labelled=False)
    own = {feature.spelling: 0.1 * (i + 1) for i, feature in enumerate(table.features)}
    for weights in (own, {"SEND_SMS": 1, "Intent::C": 2, "Permission :: ": 3}):
        detector = linear_detector(weights, bias=-1)
        scores = detector.score(line_up(table, detector.features).values).tolist()
        assert [app.score for app in scan("odd", "bad", detector=detector).apps] == scores
    assert scores[0] == scores[len(awkward)] != scores[-1]


def test_a_run_that_fills_the_disk_goes_on_later(apps):
    (apps / "apps.csv").write_text("earlier")
    with files_of_at_most(500), pytest.raises(UserError, match=r"Cannot write apps\.csv\.resume"):
        extract("bad", "good", output="apps.csv", threads=1)
    assert (apps / "apps.csv").read_text() == "earlier"
    result = extract("bad", "good", output="apps.csv", threads=1).result
    assert (result.rows, result.resumed) == (3, 1)


@pytest.mark.parametrize("name", ["apps.csv", "apps.parquet"])
def test_a_table_remembers_that_its_columns_tell_of_its_apps(apps, name):
    whole = extract(malware="bad", benign="good", output="whole.csv").table
    write_table(load_table(whole, drop=["kind:string"]), name)
    (apps / "edited.csv").write_text((apps / "whole.csv").read_text().replace("->trim", "->tram"))
    public = synthetic_sample(50)
    for data in ([name], ["edited.csv"], [public, whole]):
        assert not load_table(*data).complete
        with pytest.raises(UserError, match="list of columns"):
            simulate(*data, epsilon=3)
    assert not line_up(whole, public.features).extracted


def assert_same_apps(first, second):
    assert first.features == second.features
    assert first.labels.tolist() == second.labels.tolist()
    assert (first.values != second.values).nnz == 0
    assert first.extras.equals(second.extras)


@pytest.mark.parametrize("name", ["apps.csv", "apps.parquet"])
def test_a_table_that_is_built_on_disk_is_the_same(apps, name):
    for number, spelling in enumerate(["a.b.c", "a.b.C", "a.b.TWO", "a.b.c"]):
        write_app(apps / f"bad/more{number}.apk", [spelling, f"own.P{number}"])
    usual = extract(malware="bad", benign="good", threads=1)
    with small_limits(cells=2, names=2):
        run = extract(malware="bad", benign="good", output=name, threads=1)
    assert_same_apps(run.table, usual.table)
    assert_same_apps(load_table(name), usual.table)
    assert isinstance(run.table.features, tuple)
    assert run.result.features == usual.result.features


@pytest.mark.parametrize("limits", [{}, {"cells": 2, "names": 2}])
def test_appending_reads_only_new_apps_and_equals_a_fresh_table(apps, limits):
    first_counts = []

    def watch(task, done, total, detail=""):
        first_counts.append((done, total))

    (apps / "sheet.csv").write_text("file,label,Shop\none,1,x\ntwo,1,y\nthree,0,\nfour,0,z\n")
    given = {"labels": "sheet.csv", "threads": 1}
    with small_limits(**limits):
        extract("bad", output="apps.parquet", append=True, **given)
        write_app(apps / "good/four.apk", ["a.b.two", "a.b.A"])
        run = extract("bad", "good", output="apps.parquet", append=True, progress=watch, **given)
    assert first_counts[0] == (2, 4)
    assert run.result.notes == ("Added 2 apps to the 2 that the table had.",)
    assert_same_apps(load_table("apps.parquet"), extract("bad", "good", **given).table)


def test_appending_keeps_old_rows_and_takes_new_labels(run, apps):
    (apps / "sheet.csv").write_text("file,label,shop\none,1,x\ntwo,1,y\n")
    extract("bad", labels="sheet.csv", output="apps.parquet")
    (apps / "bad/two.apk").rename("good/two.apk")
    shutil.rmtree("bad")
    outcome = run("extract", "--benign", "good", "-o", "apps.parquet", "--append")
    table = load_table("apps.parquet")
    assert table.labels.tolist() == [1, 0, 0]
    assert table.extras["shop"].to_list() == ["x", "y", None]
    assert "Changed the label of: bad/two.apk" in outcome.err
    write_app(apps / "good/three.apk", ["a.b.UPDATED"])
    table = extract("good", output="apps.parquet", append=True).table
    assert table.labels.tolist() == [1, 0, 0, -1]
    assert columns(table, 3) == {"permission:a.b.UPDATED"}


def test_an_interrupted_append_leaves_the_table_and_resumes(apps):
    def interrupt(task, done, total, detail=""):
        if done == 2:
            with pytest.raises(UserError, match="Another `extract`"):
                extract("good", output="apps.parquet", append=True)
            raise KeyboardInterrupt

    extract("good", output="apps.parquet")
    before = (apps / "apps.parquet").read_bytes()
    with pytest.raises(KeyboardInterrupt):
        extract("good", "bad", output="apps.parquet", append=True, progress=interrupt)
    with files_of_at_most(1500), pytest.raises(UserError, match=r"apps\.parquet: File too large"):
        extract("good", "bad", output="apps.parquet", append=True)
    assert (apps / "apps.parquet").read_bytes() == before
    result = extract("good", "bad", output="apps.parquet", append=True).result
    assert (result.rows, result.resumed) == (3, 2)


def test_appending_refuses_tables_whose_rows_would_not_match(apps):
    write_table(extract("bad").table, "copy.parquet")
    extract("bad", output="apps.parquet")
    (apps / "own.toml").write_text(
        '[own]\ntitle = "Own"\nseverity = "low"\nall = ["permission:NFC"]\n'
    )
    for output, rules, cause in (
        ("apps.csv", (), "needs a .parquet"),
        ("copy.parquet", (), "does not say which files"),
        ("apps.parquet", "own.toml", "other rules"),
    ):
        with pytest.raises(UserError, match=cause):
            extract("good", output=output, append=True, rules=rules)


def test_apps_that_are_appended_without_traces_have_unknown_ones(apps):
    (apps / "logs").mkdir()
    (apps / f"logs/{sha256(apps / 'bad/one.apk')}.strace").write_text('open("a", O_RDONLY) = 3\n')
    extract("bad", traces="logs", output="apps.parquet")
    extract("good", output="apps.parquet", append=True)
    table, fresh = load_table("apps.parquet", labelled=False), extract("bad", "good", traces="logs")
    assert_same_apps(table, fresh.table)
    assert table.to_polars()["syscall:open"].to_list() == [1, None, None]


def test_one_apps_odd_spelling_does_not_name_the_column(tmp_path):
    for number, name in enumerate(["ANDROID.PERMISSION.CAMERA", "android.permission.CAMERA"]):
        write_app(tmp_path / f"{number}.apk", [name])
    assert "permission:android.permission.CAMERA" in extract(tmp_path).table.names
