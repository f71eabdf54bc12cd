"""libsvm, JSON, .npz and Drebin's folder."""

import gzip
import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

from apkjury import UserError, line_up, load_table, table_from
from apkjury.tables.dates import row_dates

VALUES, LABELS = np.array([[1, 0, 2.5], [0, 0, 0], [0, 1, 1]]), [1, 0, 0]
NAMES = ["CAMERA", "NFC", "SEND_SMS"]
RECORDS = [{n: v for n, v in zip(NAMES, row.tolist(), strict=True) if v} for row in VALUES]
LIBSVM = "# made by a test\n+1 1:1 3:2.5\n-1\n-1 2:1 3:1 # an app\n"
JSON = json.dumps([row | {"label": y} for row, y in zip(RECORDS, LABELS, strict=True)])


def check(table, names, labels=LABELS):
    assert (table.names, table.labels.tolist()) == (names, labels)
    assert np.array_equal(table.values.toarray(), VALUES)
    assert table.values.data.all() and table.values.indices.dtype == np.int32


@pytest.mark.parametrize("text", [LIBSVM, LIBSVM.replace("-1", "0").encode("utf-16")])
def test_libsvm(saved, text):
    check(load_table(saved(text, "data.train")), ["x1", "x2", "x3"])


def test_a_feature_that_a_file_never_lists_is_0_in_a_pool(saved):
    table = load_table(saved("1 1:1 2:1\n" * 20 + "1 1:1\n" * 20), saved("0 1:1\n" * 30, "b"))
    assert table.names == ["x1", "x2"] and table.known.all()


def test_an_unlisted_feature_is_0_only_if_the_file_lists_others_of_its_group(load):
    names = ["url::b", "x9", "NFC", "call::b", "rating", "android.intent.action.MAIN"]
    table = load('[{"url::a": 1, "x1": 1, "CAMERA": 1, "size": 2, "y": 1}]')
    lined = line_up(table, table_from(np.ones((1, 6)), columns=names).features)
    assert lined.known.tolist() == [[True, True, True, False, False, False]]


@pytest.mark.parametrize("text", [JSON, gzip.compress(JSON[1:-1].replace("}, ", "}\n").encode())])
def test_json_records_and_lines(saved, text):
    check(load_table(saved(text, "features")), NAMES)


def test_json_on_one_line_is_not_held_to_the_limit_of_a_line(load, monkeypatch):
    monkeypatch.setattr("apkjury.tables.streams.MAX_LINE", 100)
    check(load(JSON.replace("}, ", "}," + " " * 600_000)), NAMES)


def test_json_with_lists_of_names_and_an_app_without_a_label(load):
    table = load(
        '[{"features": ["NFC"], "y": 1, "family": "Joker", "n": NaN}, {"has": {"CAMERA": true}}]'
    )
    assert table.to_polars().rows() == [("Joker", 1, 0, 1), (None, None, 1, 0)]


def test_the_three_files_of_tesseract(saved):
    path = saved(json.dumps([row | {"sha256": "ab"} for row in RECORDS]), "apg-X.json")
    saved(json.dumps(LABELS), "apg-y.json")
    meta = {"sha256": "ab", "dex_date": "2017-03-04T10:00:00", "apk_size": 5, "markets": ["play"]}
    saved(json.dumps([meta | {"pkg_name": name} for name in "abc"]), "apg-meta.json")
    check(table := load_table(path), NAMES)
    assert str(row_dates(table)[0]) == "2017-03-04" and table.packages.to_list() == [*"abc"]
    saved("[1, 1, 0]", "apg-y.json")
    assert load_table(path).sources[0].sha256 != table.sources[0].sha256
    saved("[1, 0]", "apg-y.json")
    with pytest.raises(UserError, match=r"apg-y\.json.*3 rows"):
        load_table(path)


@pytest.mark.parametrize("form", [sparse.csr_matrix, sparse.csc_array, sparse.coo_array])
def test_a_scipy_matrix_beside_its_metadata(tmp_path, form):
    sparse.save_npz(tmp_path / "2013_X_train.npz", form(VALUES))
    np.savez(tmp_path / "2013_meta_train.npz", y=LABELS, vt_count=[9, 0, 0], hash=[*"abc"])
    check(load_table(tmp_path / "2013_X_train.npz"), ["x0", "x1", "x2"])


def test_numpy_arrays_and_never_a_pickle(tmp_path):
    others = {"y_mal_family": ["joker"], "odd": np.array([{}] * 3), "feature_names": NAMES}
    np.savez(tmp_path / "t.npz", X_train=VALUES, y_train=[7, 0, 0], **others)
    check(table := load_table(tmp_path / "t.npz", positive=">=1"), NAMES)
    assert "pickled arrays odd" in table.notes[0]


def test_a_matrix_whose_indices_are_out_of_range(tmp_path):
    parts = {"data": [1.0], "indices": [99], "indptr": [0, 1]}
    np.savez(tmp_path / "t.npz", format=b"csr", shape=(1, 2), **parts)
    with pytest.raises(UserError, match="npz"):
        load_table(tmp_path / "t.npz", labelled=False)


@pytest.mark.parametrize("folders", [["all"] * 3, ["malware", "benign", "benign"]])
def test_a_folder_with_a_file_for_each_app(tmp_path, folders):
    lists = ["permission::android.permission.NFC\r\nurl::a.example\r\n", "", "url::a.example\n"]
    for folder, name, text in zip(folders, "abc", lists, strict=True):
        (tmp_path / "vectors" / folder).mkdir(parents=True, exist_ok=True)
        (tmp_path / "vectors" / folder / (name * 64)).write_text(text)
    if "all" in folders:
        (tmp_path / "sha256_family.csv").write_text(f"sha256,family\n{'A' * 64},Plankton\n")
    table = load_table(tmp_path / "vectors")
    rows = table.to_polars().sort("file").select("label", *table.names).rows()
    assert rows == [(1, 1, 1), (0, 0, 0), (0, 0, 1)]
    assert table.features[0].kind == "permission"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1 2:1 1:1\n", "libsvm"),
        ("1 1:1\n1 2000000000:1\n", "limit"),
        ("1 1:1e99\n", "too large"),
        (JSON[:-9], "JSON"),
        ("[0, 1]", "JSON"),
        (f"// a comment\n{JSON}", "JSON"),
        ('{"NFC": {"0": 1}}', "JSON"),
        ("[" * 100_000, "JSON"),
    ],
    ids=range(8),
)
def test_faults_name_their_cause(load, text, message):
    with pytest.raises(UserError, match=message):
        load(text)


@settings(max_examples=60)
@given(st.sampled_from([LIBSVM, JSON]), st.integers(0, 99), st.text('[]{}":, \n-019a', max_size=3))
def test_damaged_vectors_load_or_are_refused(tmp_path_factory, text, place, inserted):
    path = tmp_path_factory.getbasetemp() / "damaged"
    path.write_text(text[:place] + inserted + text[place + 1 :])
    try:
        table = load_table(path, labelled=False)
    except UserError as error:
        assert str(error).startswith(str(path))
    else:
        assert table.values.shape == (len(table.labels), len(table.features))
