import csv
import io
import random
import zipfile
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from apkjury.features.matching import providers
from apkjury.features.meaning import describe, readable_from_app
from apkjury.features.names import identify

KINDS = {
    "Android_Malware_Dataset_for_Machine_Learning.zip": {
        "permission": 115, "intent": 24, "api": 32, "string": 44,
    },
    "malgenome.csv": {"permission": 114, "intent": 26, "api": 31, "string": 44},
    "TUANDROMD.csv": {"permission": 214, "api": 27},
    "kronodroid_real_device.csv.zip": {"syscall": 131, "permission": 146, "other": 9},
    "md46k_permissions.csv.zip": {"permission": 1316},
    "motodroid_intents.csv.zip": {"intent": 208},
    "training.csv": {"permission": 86},
    "mh100-10k-instances-balanced.csv": {"permission": 14, "intent": 6, "api": 180},
}  # fmt: skip


def header(folder, name):
    content = (folder / name).read_bytes()
    if name.endswith(".zip"):
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            content = archive.read(max(archive.infolist(), key=lambda entry: entry.file_size))
    columns = next(csv.reader([content.partition(b"\n")[0].decode()]))
    return [column for column in columns if column not in ("class", "Label", "Result", "index")]


def keys(*columns):
    return [feature.key for feature in identify(columns)]


@pytest.mark.parametrize("name", KINDS)
def test_public_headers(real_data, name):
    columns = header(real_data, name)
    features = identify(columns)
    assert Counter(feature.kind for feature in features) == KINDS[name]
    assert len({feature.key for feature in features}) == len(columns)
    assert [feature.spelling for feature in features] == [column.strip() for column in columns]
    assert providers(features, features, complete=False) == [[i] for i in range(len(columns))]


@pytest.mark.parametrize("name", [*KINDS, "Test-set-2019.csv"])
def test_order_subsets_case_and_spaces_change_nothing(real_data, name):
    columns = header(real_data, name)
    clean = keys(*columns)
    for change in (str.lower, str.upper, str.title, " {}\xa0".format):
        assert keys(*map(change, columns)) == clean
    chance = random.Random(0)
    for size in (len(columns), 30, 5, 1, 1, 1):
        kept = chance.sample(range(len(columns)), size)
        assert keys(*(columns[i] for i in kept)) == [clean[i] for i in kept]


def test_both_copies_of_tuandromd_agree(real_data):
    mended = keys(*header(real_data, "TUANDROMD.csv"))
    assert mended == keys(*header(real_data, "dataset1.zip"))
    assert ("permission", "DIAGNOSTIC") in mended
    assert ("api", "landroid/location/locationmanager;->getlastknownlocation") in mended


@pytest.mark.parametrize(
    "spellings",
    [
        ["SEND_SMS", "Permission :: SEND_SMS", "android.permission.SEND_SMS", "send_sms"],
        ["android.intent.action.BOOT_COMPLETED", "Intent::BOOT_COMPLETED", "BOOT_COMPLETED"],
        ["/system/bin", ".system.bin", "string:/system/bin"],
        [
            "Landroid/view/Window;->setType",
            "APICall::Landroid/view/Window.setType()",
            "api_call::android/view/Window;->setType",
            "Landroid/view/Window;->setType(I)V",
            "android.view.Window.setType",
        ],
    ],
)
def test_spellings_of_one_feature(spellings):
    assert len({keys(spelling)[0] for spelling in spellings}) == 1


def test_collisions_stay_apart():
    assert keys("mount", "transact")[0] == ("string", "mount")
    assert keys("mount", "execve")[0] == ("syscall", "mount")
    assert keys("read") == [("syscall", "read")]
    assert keys("READ") == [("permission", "READ")]
    assert keys("Permission :: REBOOT") != keys("Intent :: REBOOT")
    assert keys("com.htc.launcher.permission.READ_SETTINGS") != keys("READ_SETTINGS")


def test_two_spellings_in_one_table_stay_apart_in_any_order():
    columns = ["SEND_SMS", "android.permission.SEND_SMS"]
    assert len(set(keys(*columns))) == 2
    assert keys(*columns) == keys(*reversed(columns))[::-1]


@pytest.mark.parametrize(
    "name", ["f1", "size", "SIZE", "V1", "Flow.duration", "message", "a.b.c", "ratio/day.max", ""]
)
def test_unknown_columns_are_never_looked_for_in_apps(name):
    feature = identify([name, "transact", "SEND_SMS"])[0]
    assert feature.kind == "other"
    assert not readable_from_app(feature)


@given(
    st.lists(st.text("aA :./;->L()_\t", max_size=12) | st.sampled_from(["mount", "api:", "READ"]))
)
def test_any_header_gives_distinct_features_that_line_up_with_themselves(columns):
    features = identify(columns)
    assert len({feature.key for feature in features}) == len(columns)
    assert providers(features, features, complete=False) == [[i] for i in range(len(columns))]
    assert all(map(describe, features))


@pytest.mark.parametrize(
    ("column", "words"),
    [
        ("Permission :: SEND_SMS", "requests the permission SEND_SMS (to send text messages)"),
        ("Ljava/lang/Runtime;->exec", "refers to the method java.lang.Runtime.exec"),
        ("Ljava.lang.Class.cast", "refers to the method java.lang.Class.cast"),
        (".system.bin", 'has the text "/system/bin" in its code'),
        ("service:com.shop.Sync", "declares the service com.shop.Sync"),
    ],
)
def test_features_in_words(column, words):
    assert describe(identify([column])[0]) == words
