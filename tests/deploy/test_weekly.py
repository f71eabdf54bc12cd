"""Run after run: going on from a detector, late sites, and tables that grow."""

import dataclasses
import threading
from collections import Counter

import numpy as np
import polars as pl
import pytest
from deploy.staging import PATIENCE, assert_same_detector, until
from hypothesis import given
from hypothesis import strategies as st

from apkjury import (
    UserError,
    load_detector,
    load_table,
    synthetic_sample,
    table_from,
    train,
    write_table,
)
from apkjury.deploy import invite, protocol, serve, status
from apkjury.deploy.growth import GrowingTable
from apkjury.deploy.rounds import Rounds
from apkjury.federation.settings import FederationSettings

SAMPLE = synthetic_sample(400)


class Pause:
    """Holds the coordinator after its first round."""

    def __init__(self):
        self.reached, self.over = threading.Event(), threading.Event()

    def __call__(self, task, done, total, detail=""):
        if (task, done) == ("Rounds", 1):
            self.reached.set()
            assert self.over.wait(PATIENCE)


@pytest.fixture
def arrivals(monkeypatch):
    """The sites whose connections have reached the coordinator, in order."""
    from apkjury.deploy.authentication import Gateway

    honest, sites = Gateway._activate, []

    async def recording(self, site, *rest):
        response = await honest(self, site, *rest)
        sites.append(site)
        return response

    monkeypatch.setattr(Gateway, "_activate", recording)
    return sites


def test_a_run_starts_from_the_scores_of_a_detector_and_adds_features(stage):
    table = load_table(stage.tables["c"])
    old = train(table.keep(np.arange(60, 10, -1)), model="mlp", hidden=(6, 3), epochs=5).detector
    stage.found("a")
    run, _ = stage.run({"a": {}}, from_=old, hidden=None, rounds=1, rate=1e-9, strategy="fedavg")
    assert run.detector.features == table.features
    np.testing.assert_allclose(run.detector.score(table), old.score(table), atol=1e-4)
    only, _ = stage.run({"a": {}}, from_=old, features=(), hidden=None, rounds=1)
    assert only.detector.features == old.features


def _signed(table):
    return table_from(2 * table.values.toarray() - 1, table.labels, table.names)


def test_sites_with_minus_one_for_absent_train_as_if_they_had_zero(stage):
    stage.found("ab")
    plain, _ = stage.run({"a": {}, "b": {}}, rounds=1)
    signed = _signed(load_table(stage.tables["b"]))
    mixed, _ = stage.run({"a": {}, "b": {"table": signed}}, rounds=1)
    assert_same_detector(mixed.detector, plain.detector)


def test_a_run_starts_from_the_scores_of_a_detector_of_minus_one_and_one(stage):
    table = load_table(stage.tables["c"])
    old = train(_signed(table), model="mlp", hidden=(16,), epochs=20).detector
    stage.found("a")
    run, _ = stage.run({"a": {}}, from_=old, hidden=None, rounds=1, rate=1e-9, strategy="fedavg")
    np.testing.assert_allclose(run.detector.score(table), old.score(table), atol=1e-4)


def test_a_run_starts_from_a_network_that_imitates_trees(stage):
    table = load_table(stage.tables["c"])
    trees = train(stage.tables["b"], model="trees").detector
    stage.found("a")
    run, _ = stage.run({"a": {}}, from_=trees, rounds=1, hidden=None, epochs=1, strategy="fedavg")
    assert np.corrcoef(run.detector.score(table), trees.score(table))[0, 1] > 0.9
    assert any("imitates" in note for note in run.result.notes)


def test_a_run_imitates_a_detector_that_hides_its_feature_rates(stage):
    table = load_table(stage.tables["c"])
    old = train(table, model="mlp", hidden=(16,), epochs=20).detector
    old = dataclasses.replace(old, prevalence=np.ones_like(old.prevalence))
    stage.found("a")
    run, _ = stage.run({"a": {}}, from_=old, hidden=(32,), rounds=1, rate=1e-3, epochs=1)
    assert np.corrcoef(run.detector.score(table), old.score(table))[0, 1] > 0.9


def test_a_late_third_site_does_not_hide_the_feature_rates_of_two(stage, arrivals):
    stage.found("ab")
    served, _, _ = stage.serve(progress=(pause := Pause())), stage.join("a"), stage.join("b")
    assert pause.reached.wait(PATIENCE)
    invite(stage.folder, "c", stage.invitation("c"))
    stage.join("c")
    until(lambda: "c" in arrivals)
    pause.over.set()
    run = served.result(PATIENCE)
    assert run.result.trainers == tuple("abc") and np.isin(run.detector.prevalence, (0, 1)).all()


def test_a_secure_run_makes_an_earlier_detector_monotone(stage):
    # The earlier detector relies on uncommon features that only benign apps have.
    rng = np.random.default_rng(0)
    marks = (rng.random((len(SAMPLE), 60)) < 0.1) * (SAMPLE.labels == 0)[:, None]
    names = [*SAMPLE.names[:30], *(f"mark{number}" for number in range(60))]
    table = table_from(np.hstack([SAMPLE.values[:, :30].toarray(), marks]), SAMPLE.labels, names)
    old = train(table, model="mlp", hidden=(16, 8), epochs=100).detector
    stage.found()
    options = {"from_": old, "features": (), "hidden": None, "secure": True, "monotone": True}
    run, joined = stage.run({site: {"table": table} for site in "abc"}, **options)
    assert not any(each.failure for each in run.result.rounds)
    assert run.detector.card.settings["monotone"]
    assert "monotone" not in joined[0].personal.card.settings


def test_a_secure_run_goes_on_from_a_blend_and_takes_a_late_site(stage, arrivals):
    table = load_table(stage.tables["c"])
    blend = train(table, model="blend", hidden=(8,), epochs=5).detector
    stage.found()
    options = {"secure": True, "from_": blend, "features": (), "hidden": None, "rate": 1e-9}
    served = stage.serve(**options, strategy="fedavg", progress=(pause := Pause()))
    for site in "abc":
        stage.join(site, secure=True)
    assert pause.reached.wait(PATIENCE)
    invite(stage.folder, "d", stage.invitation("d"))
    late = stage.join("d", table, secure=True)
    until(lambda: "d" in arrivals)
    pause.over.set()
    run = served.result(PATIENCE)
    assert [record.merged for record in run.result.rounds][::2] == [3, 4]
    assert late.result(PATIENCE).result.trained
    network = dataclasses.replace(blend, model=blend.model.network)
    np.testing.assert_allclose(run.detector.score(table), network.score(table), atol=1e-3)


def test_a_late_private_site_spends_one_round_of_its_budget_in_each_round(stage, arrivals):
    stage.found("a")
    served, _ = stage.serve(strategy="gradients", progress=(pause := Pause())), stage.join("a")
    assert pause.reached.wait(PATIENCE)
    invite(stage.folder, "b", stage.invitation("b"))
    stage.join("b", epsilon=4.0)
    until(lambda: "b" in arrivals)
    pause.over.set()
    assert [record.merged for record in served.result(PATIENCE).result.rounds] == [1, 2, 2]


def test_sites_are_told_of_a_run_that_diverged_and_it_is_not_resumed(stage):
    stage.found("a")
    for member in (stage.serve(rate=1e9, optimizer="sgd", strategy="fedavg"), stage.join("a")):
        assert "diverged" in str(member.exception(PATIENCE))
    assert not (stage.folder / "checkpoint").exists()


def test_a_private_run_whose_noisy_histogram_shows_a_collapse_fails(stage, monkeypatch):
    # No detector can reach this share, so the outcome does not depend on the noise.
    monkeypatch.setattr("apkjury.federation.coordinator.NOISY_COLLAPSED_SHARE", 100.0)
    stage.found("a")
    for member in (stage.serve(epsilon=8.0), stage.join("a")):
        assert "Training failed" in str(member.exception(PATIENCE))


def test_sites_are_told_of_a_failed_run_and_it_is_not_resumed(stage):
    stage.found("a")
    served, joined = stage.serve(threshold=0.99999), stage.join("a")
    assert "Training failed" in str(served.exception(PATIENCE))
    assert "Training failed" in str(joined.exception(PATIENCE))
    assert stage.run({"a": {}})[0].result.trainers == ("a",)
    assert [each.state for each in status(stage.folder).runs] == ["abandoned", "finished"]


def test_each_week_goes_on_from_the_latest_run(stage):
    stage.found("ab")
    with pytest.raises(UserError, match="Give `features`"):
        serve(stage.folder, from_="latest")
    sites, options = {"a": {}, "b": {}}, {"from_": "latest", "rounds": 1, "strategy": "fedavg"}
    runs = [stage.run(sites, **options)[0] for _ in range(3)]
    assert runs[0].result.metrics.auc < runs[2].result.metrics.auc
    first, second, third = status(stage.folder).runs
    assert [each.started_from for each in (first, second, third)] == [
        None,
        first.detector,
        second.detector,
    ]
    assert runs[2].detector.card.settings["from"] == second.detector


def test_a_run_that_replaced_its_own_start_is_resumed(stage, monkeypatch):
    stage.found("a")
    stage.run({"a": {}}, output=stage.output)
    options, honest = {"from_": stage.output, "output": stage.output}, Rounds.deliver
    monkeypatch.setattr(Rounds, "deliver", lambda *_: 1 / 0)
    served, joined = stage.serve(**options), stage.join("a")
    assert isinstance(served.exception(PATIENCE), ZeroDivisionError)
    with pytest.raises(UserError, match="another `from_`"):
        stage.serve().result(PATIENCE)
    monkeypatch.setattr(Rounds, "deliver", honest)
    run = stage.serve(**options).result(PATIENCE)
    assert joined.result(PATIENCE).detector.card == run.detector.card
    assert load_detector(stage.output).card == run.detector.card


@pytest.mark.parametrize("jurors", [False, True])
def test_sites_that_join_late_train_from_the_next_round(stage, arrivals, jurors):
    stage.found("ab", jurors=jurors)
    served = stage.serve(quorum=1, deadline=5, progress=(pause := Pause()))
    stage.join("a", juror=jurors)
    assert pause.reached.wait(PATIENCE)
    invite(stage.folder, "c", stage.invitation("c"))
    late = [stage.join(site, juror=jurors) for site in "bc"]
    until(lambda: set(arrivals) == set("abc"))
    pause.over.set()
    result = served.result(PATIENCE).result
    assert [record.merged for record in result.rounds] == [1, 3, 3]
    assert [len(record.weights) for record in result.rounds] == [3, 3, 3]
    assert min(result.rounds[-1].weights) > 0.1
    assert (result.trainers, result.training_rows) == (("a", "b", "c"), 960)
    assert [each.result(PATIENCE).result.updates for each in late] == [2, 2]
    assert not any("declined" in note for note in result.notes)


def test_a_late_site_is_private_where_all_the_others_chose_to_be(stage, arrivals):
    stage.found("a")
    served, _ = stage.serve(progress=(pause := Pause())), stage.join("a", epsilon=4.0)
    assert pause.reached.wait(PATIENCE)
    invite(stage.folder, "b", stage.invitation("b"))
    stage.join("b")
    until(lambda: "b" in arrivals)
    pause.over.set()
    result = served.result(PATIENCE).result
    assert (result.trainers, result.sites["b"].privacy) == (("a", "b"), result.privacy)


def test_a_site_comes_back_with_a_longer_table_in_the_middle_of_a_run(stage, arrivals):
    stage.found("ab")
    table, pause = load_table(stage.tables["a"]), Pause()
    served = stage.serve(progress=pause)
    stage.join("a", table.take(np.arange(200))), stage.join("b")
    assert pause.reached.wait(PATIENCE)
    stage.join("a", table)
    until(lambda: arrivals.count("a") == 2)
    pause.over.set()
    result = served.result(PATIENCE).result
    assert [(record.merged, record.rejected) for record in result.rounds] == [(2, {})] * 3
    assert result.training_rows == pytest.approx(640, abs=2)
    assert any(note.startswith("a has 3") for note in result.notes)


def test_a_site_that_sent_nothing_is_told_and_is_no_trainer(stage, run):
    table = load_table(stage.tables["b"])
    blank = dataclasses.replace(table, labels=np.full_like(table.labels, -1))
    write_table(blank, stage.root / "blank.csv")  # it would first learn in round 4
    stage.found("ab")
    served, trainer = stage.serve(), stage.join("a")
    idle = run("federation", "join", stage.invitation("b"), stage.root / "blank.csv", "--json")
    assert (idle.status, idle.json["trained"], idle.json["updates"]) == (2, False, 0)
    assert "not counted among the trainers" in idle.err
    result = served.result(PATIENCE).result
    assert (result.trainers, result.sources[0].name) == (("a",), "1 site")
    assert trainer.result(PATIENCE).result.trained


def sides(table, path, split, run, seed=0, continues=True):
    """The numbers of the apps that a site trains on, and tests on."""
    settings = FederationSettings(split=split, seed=seed)
    terms = protocol.Terms(0, 1, settings, table.features, 0, run, continues)
    growing = GrowingTable(table, terms, path)
    table = table.take(growing.rows)
    found = growing.split(growing.keys, table, settings, 0.2, "test")
    growing.save()
    return [set(table.extras["number"].gather(rows)) for rows in (found.kept, found.aside)]


def numbered(columns):
    numbers = np.arange(len(SAMPLE))
    extras = {
        "number": numbers,
        "sha256": [f"{each:064x}" for each in numbers],
        "package": [f"org.example.app{each % 150}" for each in numbers],
        "date": [np.datetime_as_string(np.datetime64("2020-01-01") + each) for each in numbers],
    }
    return dataclasses.replace(SAMPLE, extras=pl.DataFrame(extras).select("number", *columns))


@given(
    st.sampled_from(["random", "rows", "grouped", "date"]),
    st.sampled_from([(), ("sha256",), ("sha256", "package")]),
    st.integers(100, 300),
)
def test_no_app_that_was_trained_on_is_ever_tested_on(tmp_path_factory, split, columns, size):
    table, path = numbered(("date", *columns)), tmp_path_factory.mktemp("site") / "split"
    trained, tested = sides(table.take(np.arange(size)), path, split, "first")
    assert sides(table.take(np.arange(size)), path, split, "first") == [trained, tested]
    columns_reversed = table.keep(np.arange(len(table.features))[::-1])
    shuffled = columns_reversed.take(np.random.default_rng(size).permutation(len(table)))
    now_trained, now_tested = sides(shuffled, path, split, "second", seed=1)
    # Without hashes, identical rows stand in for each other.
    rows = [hash(each.tobytes()) for each in table.values.toarray()]
    distinct = {n for n in range(len(rows)) if columns or rows.count(rows[n]) == 1}
    assert not trained & now_tested & distinct
    assert len(now_trained) > len(trained)
    if split in ("random", "rows"):
        assert len(now_tested) > len(tested)


@pytest.mark.parametrize("continues", [False, True])
@pytest.mark.parametrize("columns", [(), ("sha256",)])
def test_no_two_runs_differ_by_only_a_few_apps(tmp_path, continues, columns):
    table, path, used = numbered(columns), tmp_path / "split", []
    weeks = [(0, 200), (0, 201), (1, 201), (1, 201), (2, 203), (2, 260)]
    for run, ends in enumerate(weeks):
        found = sides(table.take(np.arange(*ends)), path, "random", str(run), 0, continues)
        used.append(set.union(*found))
    # Without hashes, identical rows stand in for each other, which changes nothing that is sent.
    rows = range(len(table)) if columns else [each.tobytes() for each in table.values.toarray()]
    held = [Counter(rows[number] for number in each) for each in used]
    changes = [((one - other) + (other - one)).total() for one in held for other in held]
    assert all(change == 0 or change >= 25 for change in changes)
    assert used[0] == used[1] and used[2] == used[3] and used[-1] == set(range(2, 260))


def test_a_few_new_apps_wait_for_more(tmp_path):
    table, path = numbered(["sha256"]), tmp_path / "split"
    before = sides(table.take(np.arange(200)), path, "random", "first")
    assert sides(table.take(np.arange(224)), path, "random", "second") == before
    assert set.union(*sides(table.take(np.arange(225)), path, "random", "third")) == set(range(225))
