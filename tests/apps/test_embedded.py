"""Apps, code and other files inside an app."""

import gzip
import hashlib
import io
import random
import struct
import zipfile
import zlib

import pytest
from apps.builders import archive, dex, entries

import apkjury
from apkjury.apk import limits
from apkjury.apk.dex import Lookup
from apkjury.apk.reader import read_app

SMS = "android.permission.SEND_SMS"
EXEC = "Ljava/lang/Runtime;->exec"
LOAD = "Ljava/lang/System;->load"
INNER = archive(entries([SMS], methods=[EXEC], package="org.example.inner"))
NOISE = random.Random(0).randbytes(20_000)


def carrier(files, **options):
    return archive(entries(["a.OWN"], methods=[LOAD]) | files, **options)


def zipped(content, levels):
    for _ in range(levels):
        content = archive({"z": content})
    return content


def paths(app):
    return [payload.path for payload in app.payloads_as_run()]


@pytest.mark.parametrize("method", [0, 8, 99])
def test_an_app_inside_is_read_as_it_is_by_itself_whatever_its_name(read, method):
    app = read(carrier({"res/a.png": INNER}, bend={"res/a.png": {"method": method}}))
    (payload,) = app.payloads
    alone = read(INNER)
    alone.path = "res/a.png"
    assert payload == alone
    assert (app.permissions, app.apis) == (["a.OWN"], [LOAD])


def test_embedded_code_runs_with_the_manifest_of_the_app_that_holds_it(read):
    inner = archive(entries([SMS], package="a.inner") | {"x.jar": archive({"c": dex([LOAD])})})
    app = read(carrier({"a": dex([EXEC]), "b.zip": archive({"d/e": inner})}))
    assert [(each.path, each.permissions, each.apis) for each in app.payloads_as_run()] == [
        ("a", ["a.OWN"], [EXEC, LOAD]),
        ("b.zip!/d/e", [SMS], []),
        ("b.zip!/d/e!/x.jar!/c", [SMS], [LOAD]),
    ]
    assert app.payloads[0].sha256 == hashlib.sha256(dex([EXEC])).hexdigest()


def test_gzip_does_not_hide_a_payload(read, monkeypatch):
    content = carrier({"a": gzip.compress(dex([EXEC])), "b": gzip.compress(INNER)})
    code, app = read(content).payloads
    assert (code.apis, app.permissions) == ([EXEC], [SMS])
    monkeypatch.setattr(limits, "GZIP_BYTES", 1000)
    large = carrier({"a": gzip.compress(dex([EXEC]) + bytes(5000))})
    assert read(large).embedded["unread"] == ["a"]


IMAGE = b"\xff\xd8\xff\xe0" + NOISE


@pytest.mark.parametrize("method", [0, 8])
@pytest.mark.parametrize(
    ("before", "after"),
    [
        (IMAGE[:300], b""),
        (IMAGE, b""),
        (IMAGE, NOISE * 4),
        (IMAGE.ljust(limits.MB - len(INNER) + 20, b"x"), b""),  # across two pieces
        (b"\3\0\x08\0\x08\0\0\0", b"PK\5\6" * 9),
    ],
    ids=["small", "appended", "in the middle", "large", "after XML, before decoys"],
)
def test_an_app_at_an_offset_of_another_file_is_read(read, before, after, method):
    name = "assets/a.jpg"
    app = read(carrier({name: before + INNER + after}, bend={name: {"method": method}}))
    alone = read(INNER)
    alone.path = name
    assert (app.payloads, app.embedded) == ([alone], {"archive": [name]})


def test_each_archive_in_an_image_is_read_once(read):
    outer = archive({"b": INNER}, bend={"b": {"method": 0}})
    app = read(carrier({"a.jpg": IMAGE + INNER + outer, "plain.jpg": IMAGE + b"PK\5\6"}))
    assert paths(app) == ["a.jpg!/b", f"a.jpg@{len(IMAGE)}"]
    assert app.embedded.keys() == {"archive"} and "plain.jpg" not in str(app.notes)


def test_a_file_that_is_too_large_to_search_gets_a_note(read, monkeypatch):
    monkeypatch.setattr(limits, "CARRIER_BYTES", 30_000)
    app = read(carrier({"large.jpg": IMAGE * 2 + INNER, "small.jpg": IMAGE + INNER}))
    assert paths(app) == ["small.jpg"] and "large.jpg" in str(app.notes)


def test_empty_deflate_blocks_do_not_hide_a_payload(read):
    code = dex([EXEC])
    stream = b"\0\0\0\xff\xff" * 400 + zlib.compress(code, wbits=-15)
    truth = {"a": {"method": 8, "size": len(code), "crc": zlib.crc32(code)}}
    content = carrier({"a": stream}, bend={"a": {"method": 0}}, central=truth, local=truth)
    assert zipfile.ZipFile(io.BytesIO(content)).read("a") == code
    assert paths(read(content)) == ["a"]


def test_a_broken_manifest_does_not_hide_the_code_beside_it(read):
    app = read(
        carrier({"a": archive({"AndroidManifest.xml": b"\3\0", "classes.dex": dex([EXEC])})})
    )
    assert (paths(app), app.embedded["unread"]) == (["a!/classes.dex"], ["a"])


def test_the_deepest_allowed_payload_is_read(read):
    app = read(carrier({"a": zipped(INNER, limits.EMBEDDED_DEPTH - 1)}))
    assert len(paths(app)) == 1
    assert "unread" not in app.embedded


UNREAD = {
    "levels": zipped(INNER, limits.EMBEDDED_DEPTH),
    "password": archive({"x": NOISE}, bend={"x": {"flags": 1, "method": 0}}),
    "damaged": dex([EXEC])[:150],
    "damaged gzip": gzip.compress(INNER, mtime=0)[:-60],
    "cut short": INNER[:-30],
}


@pytest.mark.parametrize("cause", UNREAD)
@pytest.mark.parametrize("inside_an_app", [False, True])
def test_what_stays_unread_is_named_with_its_cause(read, cause, inside_an_app):
    content = carrier({"a": UNREAD[cause]})
    app = read(carrier({"b": content}) if inside_an_app else content)
    (name,) = app.embedded["unread"]
    assert name.startswith("b!/a" if inside_an_app else "a")
    assert any(cause in note and name in note for note in app.notes)


@pytest.mark.parametrize(
    ("limit", "value"),
    [("PAYLOADS", 2), ("EMBEDDED_ARCHIVES", 2), ("EMBEDDED_BYTES", 3000), ("ENTRIES", 9)],
)
def test_decoys_cannot_push_a_payload_past_a_limit_in_silence(read, monkeypatch, limit, value):
    monkeypatch.setattr(limits, limit, value)
    names = list("abcdef")
    app = read(carrier(dict.fromkeys(names, INNER)))
    assert paths(app)
    assert "f" in app.embedded["unread"]
    assert {name[0] for name in paths(app) + app.embedded["unread"]} == set(names)


def test_a_bomb_is_not_inflated_and_later_payloads_are_still_read(read):
    app = read(carrier({"a": INNER, "b": INNER}, central={"a": {"size": 0xFFFF0000}}))
    assert (paths(app), app.embedded["unread"]) == (["b"], ["a"])


def test_files_that_look_encrypted_are_listed_with_their_hashes():
    files = {
        "assets/font.ttf": NOISE,
        "assets/payload.apk": NOISE,
        "assets/fake.png": b"\x89PNG" + NOISE,
        "assets/real.png": b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + NOISE,
        "assets/text": NOISE.hex().encode(),
        "assets/key": NOISE[:256],
        "lib/x86/a.so": b"\x7fELF" + bytes(100),
    }
    app = apkjury.inspect(carrier(files))
    assert app.embedded == {
        "blob": ["assets/fake.png", "assets/font.ttf", "assets/payload.apk"],
        "native": ["lib/x86/a.so"],
    }
    assert len(app.embedded_files) == 4
    for file in app.embedded_files:
        assert file.sha256 == hashlib.sha256(files[file.name]).hexdigest()
        assert (file.entropy > 7.9) == (file.kind == "blob")


def test_no_change_to_a_payload_makes_its_carrier_unreadable(tmp_path):
    generator, path = random.Random(1), tmp_path / "a.apk"
    stored = {name: {"method": 0} for name in ("AndroidManifest.xml", "classes.dex")}
    payloads = archive(entries([SMS], ["a.GO"], [EXEC]), bend=stored), dex([EXEC], ["http://a.b"])
    lookup = Lookup(indirect=True, details=True, calls=frozenset([EXEC]))
    for _ in range(300):
        content = bytearray(generator.choice(payloads))
        for _ in range(generator.randint(1, 6)):
            place = generator.randrange(4, len(content) - 4)
            struct.pack_into("<H", content, place, generator.choice([0, 1, 0xFF, 0xFFFF]))
        path.write_bytes(carrier({"a": bytes(content)}))
        app = read_app(path, lookup)
        assert app.permissions == ["a.OWN"]
        assert "a" in app.embedded.get("dex", []) + app.embedded.get("archive", [])


@pytest.mark.parametrize("levels", [0, 2])
def test_a_payload_that_the_bundled_detector_flags_flags_its_carrier(levels):
    names = ["SEND_SMS", "READ_SMS", "RECEIVE_SMS", "WRITE_SMS", "READ_PHONE_STATE", "INTERNET"]
    names += ["RECEIVE_BOOT_COMPLETED", "INSTALL_PACKAGES", "GET_TASKS", "READ_LOGS"]
    names += ["MOUNT_UNMOUNT_FILESYSTEMS"]
    payload = archive(entries([f"android.permission.{name}" for name in names], package="a.inner"))
    hidden = zipped(payload, levels)
    scan = apkjury.scan(payload, carrier({}), carrier({"assets/font": hidden}))
    assert [app.verdict for app in scan] == ["suspicious", "unflagged", "suspicious"]
    assert "assets/font" in scan[2].findings[0].evidence[0]


def test_embedded_code_can_flag_its_carrier(detector):
    own = entries([SMS, "android.permission.INTERNET"])
    scan = apkjury.scan(
        archive(own), archive(own | {"a": dex([EXEC])}), detector=detector, threshold=0.8
    )
    assert [app.verdict for app in scan] == ["unflagged", "suspicious"]


def test_a_scan_shows_a_limit_as_a_finding():
    (verdict,) = apkjury.scan(carrier({"assets/deep": UNREAD["levels"]}))
    assert any("assets/deep" in fact for each in verdict.findings for fact in each.evidence)
