"""Audit logs, the history of runs, `status`, monitoring, and the manual's systemd units."""

import hashlib
import json
import re
import shlex
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest
from deploy.intruders import Caller
from deploy.staging import PATIENCE, free_address, until
from hypothesis import given
from hypothesis import strategies as st
from manual import ROOT, examples
from prometheus_client.parser import text_string_to_metric_families

from apkjury import UserError, load_table
from apkjury.deploy import audit, invite, protocol, revoke, status
from apkjury.deploy.app_keys import app_keys
from apkjury.deploy.enrolment import load_identity
from apkjury.deploy.growth import GrowingTable
from apkjury.deploy.ledger import Ledger
from apkjury.deploy.rounds import Checkpoint
from apkjury.federation.settings import FederationSettings
from apkjury.files import sha256_of

FORMAT_2 = Path(__file__).with_name("format-2")


def entries(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_both_sides_log_the_same_messages_and_the_detector_s_hash(stage):
    stage.found("ab")
    run, _ = stage.run({"a": {}, "b": {}}, output=stage.output, strategy="fedavg")
    ours, theirs = (
        entries(p) for p in (stage.folder / "audit.jsonl", stage.root / "a.invite.audit.jsonl")
    )

    def messages(log, event):
        names = "run", "request", "round", "model", "detector", "bytes", "sha256"
        own = (each for each in log if each["event"] == event and each.get("site", "a") == "a")
        return [[each.get(name) for name in names] for each in own]

    assert messages(ours, "sent") == messages(theirs, "received")
    assert messages(ours, "received") == messages(theirs, "sent")
    sent = [each for each in theirs if each["event"] == "sent"]
    assert [each["round"] for each in sent if each["request"] == "Train"] == [1, 2, 3]
    assert sent[-1]["detector"] == ours[-1]["detector"] == sha256_of(stage.output)
    assert sent[-2]["model"] == hashlib.sha256(run.detector.model.network.parameters).hexdigest()
    assert (sent[-1]["peer"], sent[-1]["run"]) == (stage.address, run.result.run)
    (connected,) = (e for e in ours if (e["event"], e.get("site")) == ("connected", "a"))
    assert connected["key"] == theirs[0]["key"] == status(stage.invitation("a")).sites[0].key
    assert connected["peer"].startswith("127.0.0.1:")
    manual = (ROOT / "docs/operations.md").read_text()
    assert all(f"`{each['event']}`" in manual for each in ours + theirs)


@given(st.integers(0, 8), st.sampled_from(["edit", "remove", "repeat"]))
def test_any_change_before_the_last_line_breaks_the_chain(tmp_path_factory, number, change):
    log = audit.AuditLog(tmp_path_factory.mktemp("audit") / "log")
    for index in range(10):
        log.record("sent", site=f"line\n{index}")
    assert (audit.check(log.path).entries, audit.check(log.path).broken) == (10, ())
    lines = log.path.read_bytes().splitlines(keepends=True)
    line = lines[number]
    lines[number] = {"edit": line.replace(b"sent", b"left"), "remove": b"", "repeat": 2 * line}[
        change
    ]
    log.path.write_bytes(b"".join(lines))
    assert audit.check(log.path).broken == (number + (1 if change == "remove" else 2),)


def test_several_writers_and_a_torn_line_keep_the_chain(tmp_path):
    path = tmp_path / "log"
    with ThreadPoolExecutor(4) as pool:
        logs = [audit.AuditLog(path) for _ in range(2)]
        list(pool.map(lambda index: logs[index % 2].record("sent"), range(20)))
    with path.open("ab") as file:
        file.write(b'{"time":"20')
    before = path.read_bytes()
    logs[0].record("sent")
    found = audit.check(path)
    assert (found.entries, found.broken, found.unreadable) == (22, (), (21,))
    assert path.read_bytes().startswith(before)


def test_a_site_that_cannot_log_sends_nothing(stage, gateway):
    (stage.root / "a.invite.audit.jsonl").mkdir()
    assert "Cannot write the audit log" in str(stage.join("a").exception(PATIENCE))
    assert gateway.events.empty()


def test_status_follows_sites_and_runs(stage, run):
    stage.found("ab")
    revoke(stage.folder, "b")
    stage.run({"a": {}}, output=stage.output)
    invite(stage.folder, "c", stage.invitation("c"))
    served, _ = stage.serve(), stage.join("a")
    until(lambda: status(stage.folder).runs[-1].connected == ("a",))
    assert "Another `serve`" in str(stage.serve(listen=free_address()).exception(PATIENCE))
    during = run("federation", "status", stage.folder, "--json").json
    assert [site["state"] for site in during["sites"]] == ["enrolled", "revoked", "invited"]
    assert [each["state"] for each in during["runs"]] == ["finished", "gathering"]
    first = during["runs"][0]
    assert (first["trainers"], first["rounds_done"], during["serving"]) == (["a"], 3, True)
    kept = stage.folder / "runs" / f"{first['id']}.safetensors"
    assert first["detector"] == sha256_of(kept) == sha256_of(stage.output)

    revoke(stage.folder, "a"), revoke(stage.folder, "c")
    assert isinstance(served.exception(PATIENCE), UserError)
    shown = run("federation", "status", stage.folder)
    assert (shown.status, "stopped" in shown.out, "not running" in shown.out) == (0, True, True)
    log = stage.folder / "audit.jsonl"
    log.write_text(log.read_text().replace('"revoked"', '"invited"', 1))
    assert run("federation", "status", stage.folder).status == 2


def test_health_and_metrics_show_a_run_that_waits_for_its_quorum(stage, said):
    stage.found("ab")
    port = int(free_address().partition(":")[2])
    served, _ = stage.serve(metrics_port=port, deadline=2), stage.join("a")
    until(lambda: "Listening" in said())

    def get(path, **headers):
        return httpx.get(f"http://127.0.0.1:{port}{path}", headers=headers, timeout=PATIENCE)

    assert (get("/healthz").status_code, get("/healthz").json()["state"]) == (200, "gathering")
    assert get("/").status_code == get("/metrics", host="example.org").status_code == 404
    silent = Caller(stage.invitation("b"))
    assert silent.post("/metrics") == 404
    silent.enter()
    until(lambda: get("/healthz").status_code == 503 and "a joined" in said())
    families = list(text_string_to_metric_families(get("/metrics").text))
    found = {(s.name, *s.labels.values()): s.value for each in families for s in each.samples}
    assert (found["apkjury_healthy",], found["apkjury_rounds_planned",]) == (0, 3)
    assert (
        found["apkjury_site_connected", "a"] == found["apkjury_refused_requests_total", "404"] == 1
    )
    manual = (ROOT / "docs/operations.md").read_text()
    assert all(f"`{name}`" in manual for name, *_ in found)
    stage.join("b")
    served.result(PATIENCE)
    with pytest.raises(httpx.ConnectError):
        get("/healthz")


def test_files_of_format_2_still_open(stage):
    shutil.copytree(FORMAT_2, copy := stage.root / "copy")
    found, site = status(copy / "federation"), status(copy / "throwaway.invite")
    assert [each.state for each in found.sites] == ["enrolled", "revoked"]
    assert found.sites[0].key == site.sites[0].key
    assert [(each.state, each.trainers) for each in found.runs] == [("finished", ("throwaway",))]
    for log in (found.audit, site.audit):
        assert log.entries > 10 and not (log.broken or log.unreadable)
    assert load_identity(copy / "throwaway.invite").enrolment_proof
    ledger = Ledger.load(copy / "throwaway.invite.ledger")
    assert (ledger.complete, ledger.key_kind, len(ledger.current_apps)) == (True, "content", 8 * 60)
    table, settings = load_table(copy / "apps.csv"), FederationSettings(seed=1)
    assert not ledger.is_new(app_keys([table], "content")).any()
    terms = protocol.Terms(0, 1, settings, table.features, 0, "second", continues=True)
    growing = GrowingTable(table, terms, copy / "throwaway.invite.split")
    aside = growing.split(growing.keys, table, settings, 0.2, "test").aside
    assert aside.tolist() == [12, 14, 18, 21, 25, 26, 27, 29, 30, 38, 49, 51]
    checkpoint = Checkpoint.load(copy / "checkpoint")
    assert checkpoint.trainers == set("abc") and len(checkpoint.state.rounds) == 2
    assert checkpoint.state.profile and checkpoint.state.network.parameters.any()


def test_the_systemd_units_are_valid_and_their_commands_run_for_two_weeks(stage, monkeypatch):
    if not shutil.which("systemd-analyze"):
        pytest.skip("needs systemd")
    monkeypatch.chdir(stage.root)
    units = {text.split()[1]: text for text in examples("docs/operations.md", "ini")}
    for name, text in units.items():
        Path(name).write_text(text.replace("/opt/apkjury/bin/apkjury", sys.executable))
    names = [f"./{name}".replace("@.", "@site.") for name in units]
    checked = subprocess.run(["systemd-analyze", "verify", *names], capture_output=True, text=True)
    assert (checked.returncode, "apkjury" in checked.stderr) == (0, False), checked.stderr

    def command(role):
        line = re.search("ExecStart=(.*)", units[f"apkjury-{role}.service"].replace("\\\n", ""))[1]
        line = line.replace("0.0.0.0:9443", stage.address)
        return shlex.split(line.replace(" 9464", f" {free_address().partition(':')[2]}"))[2:]

    stage.folder = stage.root / "fed"
    stage.found(["site"])
    shutil.copy(stage.tables["a"], "features.csv"), shutil.copy(stage.tables["b"], "apps.csv")
    for _ in range(2):
        for each in [stage.command(*command(role)) for role in ("coordinator", "site")]:
            assert each.status() == 0, each.err
    first, second = status("fed").runs
    assert second.started_from == first.detector
    assert second.detector == sha256_of(Path("shared.safetensors"))
