"""Tables that stay on disk give the same results as tables in memory."""

import importlib
import tempfile
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import msgspec
import numpy as np
import polars as pl
import pytest
from full_disk import files_of_at_most
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from tables.small_limits import small_limits

import apkjury
from apkjury.disk.matrix import DiskMatrix, column_counts, in_memory, map_rows
from apkjury.disk.records import DiskList, external_sort
from apkjury.errors import UserError
from apkjury.tables.load import open_table

ROWS, METHODS = 500, 150


def generated(seed, amounts=False):
    """Apps with shared methods, and activities that only the versions of one package have."""
    rng = np.random.default_rng(seed)
    packages = np.sort(rng.integers(300, size=ROWS))
    labels = (packages % 3 == 0).astype(int)
    rates = rng.random(METHODS) ** 2 * rng.uniform(0.7, 1, (2, METHODS))
    rates[:, :2] = [1, 0]
    shared = (rng.random((ROWS, METHODS)) < rates[labels]).astype(float)
    shared[-20:] = shared[:20]
    if amounts:
        shared[:, 5:9] *= rng.normal(0, 3, (ROWS, 4))
    values = sparse.hstack([sparse.csr_array(shared), sparse.eye_array(300).tocsr()[packages]])
    names = [f"api:Landroid/a/C{i};->m" for i in range(METHODS - 2)]
    names += ["permission:android.permission.SEND_SMS", "permission:com.vendor.BILLING"]
    names += [f"activity:com.app{seed}x{i}.Main" for i in range(300)]
    table = apkjury.table_from(values, np.where(rng.random(ROWS) < 0.05, -1, labels), names)
    extras = {"package": [f"com.app{seed}x{i}" for i in packages], "size": rng.random(ROWS)}
    return replace(table, extras=pl.DataFrame(extras), complete=True, extracted=True)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("large")
    apkjury.write_table(generated(2), folder / "old.parquet")
    with small_limits():
        apkjury.write_table(generated(0), folder / "flags.parquet")
        apkjury.write_table(generated(1, amounts=True), folder / "amounts.parquet")
    return folder


def both_ways(work):
    """What `work` gives with everything in memory, and then with tables on disk."""
    with patch("apkjury.models.boosting.MOST_SPARSE_ENTRIES", 0):
        usual = work()
        with small_limits():
            return usual, work()


def document(result):
    fields = msgspec.to_builtins(result)
    return {name: value for name, value in fields.items() if not name.endswith("seconds")}


def assert_same_run(first, second):
    assert first.detector.features == second.detector.features
    ours, theirs = (run.detector.model.state().arrays for run in (first, second))
    assert all(np.array_equal(ours[name], theirs[name]) for name in ours)
    assert first.detector.threshold == second.detector.threshold
    assert first.detector.card.fingerprints == second.detector.card.fingerprints
    assert np.array_equal(first.split.unseen, second.split.unseen)
    assert document(first.result) == document(second.result)


@pytest.mark.parametrize("name", ["flags", "amounts", "old"])
def test_both_formats_read_back_from_disk(files, name):
    path = files / f"{name}.parquet"
    expected = generated(["flags", "amounts", "old"].index(name), name == "amounts")
    assert pl.read_parquet_metadata(path)["apkjury.format"] == ("1" if name == "old" else "2")
    assert pl.read_parquet(path).height == ROWS
    with small_limits():
        opened, loaded = open_table(path), apkjury.load_table(path)
    assert isinstance(opened.values, DiskMatrix) and isinstance(opened.features, DiskList)
    assert loaded.features == tuple(opened.features) == expected.features
    assert (loaded.values != expected.values).nnz == 0
    assert loaded.extras.equals(expected.extras)


@pytest.mark.parametrize("edit", [pl.DataFrame.reverse, pl.DataFrame.head])
def test_names_cannot_be_shuffled_unnoticed(files, tmp_path, edit):
    metadata = pl.read_parquet_metadata(files / "flags.parquet")
    ours = {key: value for key, value in metadata.items() if key.startswith("apkjury")}
    edit(pl.read_parquet(files / "flags.parquet")).write_parquet(tmp_path / "t", metadata=ours)
    with pytest.raises(UserError, match="damaged"):
        apkjury.load_table(tmp_path / "t")


def test_a_file_of_format_2_opens():
    table = apkjury.load_table(Path(__file__).with_name("format-2.parquet"))
    assert table.names == ["SEND_SMS", "activity:a.b.Main", "size"]
    assert table.values.toarray().tolist() == [[1, 1, 0], [0, 0, 0], [1, 0, 2.5]]
    assert table.labels.tolist() == [1, 0, -1]


@pytest.mark.parametrize(
    ("names", "options"),
    [
        ("flags", {}),
        ("flags", {"model": "blend", "fpr": 0.05, "split": "grouped", "epochs": 2}),
        ("flags", {"model": "svm", "select": "chi-squared", "top": 80, "all_rows": True}),
        ("flags", {"model": "dbn", "select": "cfs", "epochs": 1, "fpr": 0.2}),
        ("old", {"epochs": 1, "fpr": 0.2, "min_rows": 2, "drop": ["*C1*"], "keep": ["size"]}),
        ("amounts", {"model": "blend", "epochs": 2}),
        ("flags old", {"epochs": 1, "sets": ["api-calls"]}),
    ],
)
def test_training_is_the_same_bit_for_bit(files, names, options):
    paths = [files / f"{name}.parquet" for name in names.split()]
    first, second = both_ways(lambda: apkjury.train(*paths, **options))
    assert_same_run(first, second)


@pytest.mark.parametrize(
    ("name", "options"),
    [("flags", {"fpr": 0.05}), ("amounts", {"labelled": 0.5}), ("flags", {"secure": True})],
)
def test_a_simulation_is_the_same(files, name, options):
    path = files / f"{name}.parquet"
    first, second = both_ways(lambda: apkjury.simulate(path, clients=3, rounds=2, **options))
    assert first.detector.features == second.detector.features
    assert np.array_equal(*(run.detector.model.network.parameters for run in (first, second)))
    assert first.result.metrics == second.result.metrics


def test_test_rows_and_single_packages_choose_no_feature(files, tmp_path):
    with small_limits():
        run = apkjury.train(files / "flags.parquet", epochs=1, fpr=0.2)
        table = generated(0)
        cells = table.values.toarray()
        cells[run.split.test] = table.labels[run.split.test, None]  # Now every column tells there.
        apkjury.write_table(replace(table, values=sparse.csr_array(cells)), tmp_path / "t.parquet")
        assert (
            apkjury.train(tmp_path / "t.parquet", epochs=1, fpr=0.2).detector.features
            == run.detector.features
        )
    assert not any(feature.kind == "component" for feature in run.detector.features)


@pytest.mark.parametrize("method", ["info-gain", "cfs"])
def test_selection_is_the_same(files, method):
    first, second = both_ways(lambda: apkjury.select(files / "flags.parquet", method=method))
    assert document(first.result) == document(second.result)
    assert (first.table.values != second.table.values).nnz == 0


@pytest.mark.parametrize("is_own", [True, False])
def test_scoring_is_the_same(files, is_own):
    path, detector = files / "flags.parquet", None
    if is_own:
        table = generated(2)
        names = [*table.names[: METHODS - 1], "BILLING"]  # which stands for any vendor's
        table = apkjury.table_from(table.values[:, :METHODS], table.labels, names)
        detector = apkjury.train(table, epochs=2).detector
    first, second = both_ways(lambda: document(apkjury.evaluate(path, detector)))
    assert first == second
    for options in ({}, {"to_label": 5}):
        first, second = both_ways(
            lambda o=options: apkjury.predict(path, detector, **o).to_polars()
        )
        assert first.equals(second)


cells = st.sampled_from([0, 0, 1, 1, -2.5, 1e30])


@given(st.lists(st.lists(cells, min_size=5, max_size=5), min_size=1, max_size=30), st.data())
def test_a_matrix_on_disk_is_indexed_like_an_array(rows, data):
    dense, places = np.array(rows, np.float32), np.array([0, 1, 70, 9000, 3_000_000])
    narrow = sparse.csr_array(dense)
    wide = (narrow.data, places.astype(np.int32)[narrow.indices], narrow.indptr)
    chosen = np.array(data.draw(st.lists(st.integers(0, len(rows) - 1))), int)
    columns = data.draw(st.lists(st.integers(0, 4)))
    with small_limits(cells=8):
        stored = DiskMatrix.of([sparse.csr_array(wide, (len(rows), 3_000_001))], 3_000_001)
        picked = in_memory(stored[chosen][:, places[columns]])
        assert np.array_equal(picked.toarray(), dense[chosen][:, columns])
        stored, groups = DiskMatrix.of([narrow], 5), np.arange(len(rows)) % 3
        assert np.array_equal(
            stored.ranges(column_counts(stored)), [dense.min(axis=0), dense.max(axis=0)]
        )
        having = sum(dense[groups == group].any(axis=0) for group in range(3))
        assert np.array_equal(stored.count_groups(groups), having)


def test_the_parts_of_a_table_on_disk_do_not_add_up_in_memory():
    values = generated(0).values
    with small_limits(cells=values.nnz // 3):
        stored = DiskMatrix.of([values], values.shape[1])
        parts = [map_rows(lambda rows, _: rows * 2, stored[i::9], stored.width) for i in range(9)]
    assert {part.file for part in parts} == {stored.file}
    assert all((in_memory(part) != values[i::9] * 2).nnz == 0 for i, part in enumerate(parts))


@given(st.lists(st.tuples(st.text(max_size=2), st.integers(0, 9)), max_size=60))
def test_sorting_on_disk(records):
    with patch("apkjury.disk.records.MOST_IN_MEMORY", 7):
        assert list(external_sort(records, tuple[str, int])) == sorted(records)


def test_too_little_memory_or_disk_is_a_clear_error(files, monkeypatch):
    memory = importlib.import_module("apkjury.memory")
    with small_limits():
        with (
            files_of_at_most(500),
            pytest.raises(UserError, match=f"{tempfile.gettempdir()}.*TMPDIR"),
        ):
            apkjury.train(files / "flags.parquet")
        monkeypatch.setattr(memory, "NOT_WORTH_ASKING", 0)
        monkeypatch.setattr(memory, "free_memory", lambda: 50_000)
        with pytest.raises(UserError, match="GB of memory"):
            apkjury.load_table(files / "flags.parquet")
