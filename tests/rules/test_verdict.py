"""The verdict: the detector with the rules, payloads, the lists, the formats and tables."""

import csv
import hashlib
import json
import os
import random
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jsonschema
import numpy as np
import pytest
from apps.builders import archive, dex
from apps.detectors import linear_detector
from rules.inert import BANKER, ids, inert

import apkjury
from apkjury import Scanner, UserError, scan
from apkjury.detector_header import BUNDLED
from apkjury.results.findings import SEVERITIES

NOTES = ["permission:INTERNET"]
OVERLAY = ["permission:SYSTEM_ALERT_WINDOW"]
READER = ["guard:BIND_ACCESSIBILITY_SERVICE"]
SPECIAL = [*READER, "guard:BIND_NOTIFICATION_LISTENER_SERVICE", "guard:BIND_DEVICE_ADMIN"]
LADDER = [inert(facts) for facts in (NOTES, READER, SPECIAL, BANKER)]


def flags(result):
    assert all((a.score > result.threshold) == (a.verdict == "suspicious") for a in result)
    return [app.verdict == "suspicious" for app in result]


def digest(content, name="sha256"):
    return hashlib.new(name, content).hexdigest()


def test_findings_rank_apps_and_the_worst_flag_them(scanner):
    result = scanner.scan(LADDER)
    assert flags(result) == [False, False, True, True]
    assert result.ranked() == result.apps[::-1]
    notes, *_, banker = result
    assert notes.score == notes.model_score and banker.model_score < result.threshold
    assert banker.reasons[0].feature == "finding:accessibility-with-sms"
    assert any("org.example.inert.Service0" in each for each in banker.findings[0].evidence)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"fail_on": "low"}, [True] * 4),  # None is signed.
        ({"fail_on": "medium"}, [False, True, True, True]),
        ({"fail_on": "critical"}, [False, False, False, True]),
        ({"threshold": 0.955}, [False, False, False, True]),
        ({"threshold": 0.9999, "fail_on": "high"}, [False, False, True, True]),
        ({"detector": BUNDLED}, [False] * 4),
        ({"detector": BUNDLED, "fail_on": "high"}, [False, False, True, True]),
    ],
)
def test_the_policy_says_which_findings_decide(options, expected):
    result = scan(LADDER, threads=1, **options)
    assert flags(result) == expected
    assert ids(result[3])[0] == "accessibility-with-sms"


def test_a_wrong_severity_lists_the_right_ones(run):
    outcome = run("scan", "a.apk", "--fail-on", "severe")
    assert outcome.status == 2 and ", ".join(SEVERITIES) in outcome.err


def test_a_flagged_payload_flags_its_carrier_at_any_depth(scanner):
    banker = inert([*BANKER, "package:org.example.payload"])
    carriers = [
        inert(NOTES, {"assets/font.ttf": inner})
        for inner in (banker, archive({"b.apk": inert([], {"res/raw/c": banker})}), inert(READER))
    ]
    result = scanner.scan(carriers)
    assert flags(result) == [True, True, False]
    finding = result[0].findings[0]
    assert finding.id == "flagged-payload"
    assert all(part in finding.evidence[0] for part in ("assets/font.ttf", digest(banker)))
    assert [ids(apkjury.inspect(each)) for each in carriers] == [ids(app) for app in result]


def test_an_own_detector_judges_payloads_too():
    detector = linear_detector({"SEND_SMS": 6, "Runtime.exec": 6}, bias=-3)
    code = dex(["Ljava/lang/Runtime;->exec"])
    inners = inert(["permission:SEND_SMS"]), code, inert(BANKER)
    result = scan([inert([], {"assets/a": inner}) for inner in inners], detector=detector)
    assert flags(result) == [True, True, False]


def test_embedded_code_runs_with_its_carriers_powers(scanner):
    code = dex(["Landroid/app/admin/DevicePolicyManager;->wipeData"])
    (app,) = scanner.scan(inert(["guard:BIND_DEVICE_ADMIN"], {"assets/a.bin": code}))
    (finding,) = [each for each in app.findings if each.id == "locks-or-wipes"]
    assert finding.evidence[0] == "dex:assets/a.bin" and app.verdict == "unflagged"


def test_an_allowed_hash_is_unflagged_and_keeps_its_findings(here):
    Path("allow.txt").write_text(f"# ours\n{digest(LADDER[3]).upper()}  release.apk\n")
    carrier = inert([], {"assets/a.apk": LADDER[3]})
    result = scan(LADDER[2:], carrier, allow="allow.txt")
    assert flags(result) == [True, False, False]
    assert result[1].allowed and ids(result[1]) and "line 2" in result[1].notes[0]


@pytest.mark.parametrize("line", ["org.example.inert", digest(b"", "sha1"), digest(b"")[1:]])
def test_an_allow_list_takes_nothing_that_can_be_forged(here, line):
    Path("allow.txt").write_text(f"{digest(b'')}\n{line}\n")
    with pytest.raises(UserError, match=r"allow\.txt, line 2"):
        scan(LADDER[0], allow="allow.txt")


def test_only_a_verified_private_key_allows_an_app(here, scanner, real_apps):
    signed = [app for app in scanner.scan(sorted(real_apps.glob("*.apk"))) if app.signers]
    private, public = (
        next(app for app in signed if bool(app.signature.certificates[0].test_key) == is_public)
        for is_public in (False, True)
    )
    fingerprints = (bytes.fromhex(app.signers[0]).hex(":").upper() for app in (private, public))
    Path("allow.txt").write_text("".join(f"SHA256: {each}\n" for each in fingerprints))
    changed = bytearray(Path(private.path).read_bytes())
    changed[10:14] = b"1234"  # the time in the first local header
    apps = private.path, public.path, changed
    result = scan(apps, allow="allow.txt", fail_on="low")
    assert [app.allowed for app in result] == [True, False, bool(result[2].signers)]
    Path("bad.txt").write_text(private.signature.certificates[0].sha1)
    assert flags(scan(private.path, allow="allow.txt", indicators="bad.txt")) == [True]


def test_indicators_match_hashes_packages_payloads_and_unreadable_files(here):
    apps = [inert([f"package:org.example.a{number}"]) for number in range(6)]
    broken = apps[5][:-30]
    lines = [
        "indicator,comment",
        f'"{digest(apps[0]).upper()}", "from a feed"',
        digest(apps[1], "md5"),
        f"{digest(apps[2], 'sha1')}  # a comment",
        "package:org.example.a3",
        "https://example.com/a.apk",
        digest(broken),
    ]
    Path("iocs.csv").write_bytes("\r\n".join(lines).encode("utf-16"))
    carrier = inert([], {"assets/a": apps[0]})
    result = scan(apps[:5], carrier, broken, indicators="iocs.csv", detector=BUNDLED)
    assert flags(result) == [True] * 4 + [False, True, True]
    assert result[3].findings[0].evidence == ("package:org.example.a3 (iocs.csv, line 5)",)
    assert result[6].error and any("1 line of iocs.csv" in note for note in result.notes)


def test_stix_as_mvt_has_it(here):
    apps = [inert([f"package:org.example.a{number}"]) for number in range(5)]
    patterns = [
        "[app:id='org.example.a0']",
        f"[file:hashes.'SHA-256' = '{digest(apps[1])}'] OR [domain-name:value='example.com']",
        "[app:id='org.example.a2']",
        "[app:id='org.example.a3' AND file:name='b.apk']",
        "[app:id!='org.example.a4']",
        "[domain-name:value='example.com']",
    ]
    objects = [
        {"type": "indicator", "id": f"indicator--{n}", "pattern": pattern, "revoked": n == 2}
        for n, pattern in enumerate(patterns)
    ]
    objects += [
        {"type": "malware", "id": "malware--1", "name": "ExampleSpy"},
        {"type": "relationship", "source_ref": "indicator--0", "target_ref": "malware--1"},
    ]
    Path("a.stix2").write_text(json.dumps({"type": "bundle", "objects": objects}))
    result = scan(apps, indicators=["a.stix2"])
    assert flags(result) == [True, True, False, False, False]
    assert "ExampleSpy" in result[0].findings[0].evidence[0]
    assert any("1 domain-name" in note for note in result.notes)
    Path("a.stix2").write_text("// exported today\n" + Path("a.stix2").read_text())
    with pytest.raises(apkjury.UserError, match="not a STIX"):
        scan(apps, indicators=["a.stix2"])


@pytest.mark.parametrize("text", ["", '{"a": 1}', "{", "hello\nworld", digest(b"")[1:], "a\0b"])
def test_a_file_that_is_no_list_is_refused(here, text):
    Path("iocs").write_text(text)
    with pytest.raises(UserError, match="iocs"):
        Scanner(indicators="iocs", threads=1)


@pytest.fixture
def folder(here):
    for number, content in enumerate(LADDER):
        Path(f"{number}.apk").write_bytes(content)
    return here


def test_sarif_has_a_rule_for_each_finding_as_github_wants_it(run, folder, real_apps):
    log = run("scan", ".", "--format", "sarif").json
    jsonschema.validate(log, json.loads(next(real_apps.glob("*sarif*.json")).read_text()))
    rules, results = log["runs"][0]["tool"]["driver"]["rules"], log["runs"][0]["results"]
    found = [name for app in scan(".") for name in ids(app)]
    assert sorted(r["ruleId"] for r in results) == sorted(found + ["suspicious-app"] * 2)
    for result in results:
        rule, (location,) = rules[result["ruleIndex"]], result["locations"]
        assert rule["id"] == result["ruleId"]
        for key in "shortDescription", "fullDescription", "help":
            assert 0 < len(rule[key]["text"]) <= 1024
        assert 0 < float(rule["properties"]["security-severity"]) <= 10
        assert location["physicalLocation"]["region"]["startLine"] == 1
        assert result["partialFingerprints"]["primaryLocationLineHash"]


def test_every_format_shows_findings_as_text(run, folder):
    Path("4.apk").write_bytes(inert([*BANKER, "package:a.<script>x</script>\x1b[2J"]))
    out = run("scan", ".", "--report", "scan.html").out
    assert out.index("3.apk") < out.index("2.apk") < out.index("1.apk") < out.index("0.apk")
    page = Path("scan.html").read_text()
    assert "T1516" in out and "T1516" in page and "\x1b" not in out and "<script>x" not in page
    rows = list(csv.DictReader(run("scan", ".", "--format", "csv").out.splitlines()))
    assert rows[3]["findings"].startswith("accessibility-with-sms (critical)")


def test_predict_and_evaluate_agree_with_scan(here, scanner):
    rules, chance = scanner.rules.rules.values(), random.Random(0)
    kinds = ("permission:", "intent:", "guard:", "api:", "string:")
    facts = sorted({f for rule in rules for f in rule.fires_on or () if f.startswith(kinds)})
    for number in range(60):
        path = Path(("bad", "good")[number % 2], f"{number:02}.apk")
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(inert(chance.sample(facts, number // 2) + NOTES * (number % 3)))
    table = apkjury.extract(malware="bad", benign="good", output="apps.csv", threads=1).table
    apps, rows = scanner.scan(table.extras["path"].to_list()), apkjury.predict("apps.csv").rows
    assert [row.score for row in rows] == pytest.approx([app.score for app in apps], abs=1e-6)
    assert [[*ids(row)] for row in rows] == [[i for i in ids(a) if i != "unsigned"] for a in apps]
    counts = apkjury.evaluate("apps.csv").metrics.confusion
    assert 10 < counts.tp + counts.fp == sum(flags(apps)) < 50


@pytest.mark.parametrize(
    "names",
    [
        ("Permission :: READ_SMS", "Permission :: INTERNET", "Intent::DEVICE_ADMIN_ENABLED"),
        ("READ_SMS", "INTERNET", "BIND_DEVICE_ADMIN"),
        (
            "permission:android.permission.READ_SMS",
            "permission:android.permission.INTERNET",
            "intent:android.app.action.DEVICE_ADMIN_ENABLED",
        ),
    ],
)
def test_rules_read_the_public_tables_spellings(names):
    values = np.array([[1, 1, 1, 1], [1, 0, 1, 1], [0, 0, 0, 0]])
    table = apkjury.table_from(values, columns=[*names, "FOREGROUND_SERVICE"])
    rows = apkjury.predict(table, linear_detector({"READ_SMS": 1}, bias=-5)).rows
    assert [ids(row)[:1] for row in rows] == [["sms-with-special-access"], ["device-admin"], []]
    assert {row.verdict for row in rows} == {"unflagged"}


def test_a_detector_can_use_findings_but_not_those_of_missing_rules():
    detector = linear_detector({"finding:overlay": 6}, bias=-3)
    assert flags(scan(inert(OVERLAY), inert(NOTES), detector=detector)) == [True, False]
    with pytest.raises(UserError, match="not loaded: theirs"):
        scan(inert(NOTES), detector=linear_detector({"finding:theirs": 1}))


def test_a_scanner_serves_threads_and_follows_the_working_folder(scanner, folder):
    paths = [f"{number % 4}.apk" for number in range(24)]
    with ThreadPoolExecutor(6) as pool:
        results = list(pool.map(scanner.scan, paths))
    assert [result[0].sha256 for result in results] == list(map(digest, LADDER * 6))


def readers():
    children = Path("/proc/self/task").glob("*/children")
    return {int(pid) for path in children for pid in path.read_text().split()}


def test_a_scanner_outlives_its_reader_and_ends_it_when_closed():
    others = readers()
    with Scanner(threads=1) as scanner:
        (reader,) = readers() - others
        os.kill(reader, signal.SIGKILL)
        os.waitid(os.P_PID, reader, os.WEXITED | os.WNOWAIT)
        assert flags(scanner.scan(LADDER[3])) == [True]
    assert readers() == others
    with pytest.raises(UserError, match="closed"):
        scanner.scan(LADDER[0])
