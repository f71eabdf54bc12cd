"""Whole federations through the Python functions: real sockets, and a thread for each member."""

import dataclasses

import numpy as np
import pytest
from deploy.intruders import Caller
from deploy.staging import PATIENCE, SMALL, assert_same_detector, until
from versions import coin_toss_versions

import apkjury
from apkjury import (
    Merged,
    Strategy,
    UserError,
    load_detector,
    load_table,
    simulate,
    train,
    write_table,
)
from apkjury.deploy import flower, invite, protocol, revoke, serve
from apkjury.deploy.ledger import Ledger
from apkjury.federation.coordinator import Coordinator
from apkjury.federation.messages import Train, Update
from apkjury.training.statistics import FeatureStatistics

ALL = {"a": {}, "b": {}, "c": {}}


class FirstSiteOnly(Strategy):
    def merge(self, replies, state):
        return Merged(replies.updates[0])


def crash_in_round(monkeypatch, number):
    """Once, after the sites have answered and before the checkpoint."""
    honest = Coordinator.run_round

    def crashing(self, state):
        state = honest(self, state)
        if len(state.rounds) == number:
            monkeypatch.setattr(Coordinator, "run_round", honest)
            raise KeyboardInterrupt
        return state

    monkeypatch.setattr(Coordinator, "run_round", crashing)


@pytest.mark.parametrize(
    "options",
    [
        {"strategy": "dw-fedavg", "participation": 0.7},
        {"strategy": "median", "model": "dbn"},
        {"strategy": "fedprox", "model": "svm", "hidden": None, "select": "cfs"},
        {"strategy": "jury", "trusted": "c", "threshold": 0.3, "min_rows": 30},
        {"strategy": FirstSiteOnly()},
        {},
    ],
    ids=["dw-fedavg", "dbn", "svm", "trusted", "own strategy", "defaults"],
)
def test_other_strategies_models_and_selection_equal_the_simulation(stage, options):
    options = options | {"trusted": stage.tables.get(options.get("trusted"))}
    stage.found()
    run, joined = stage.run({site: {"share_pairs": True} for site in "abc"}, **options)
    jurors = {"jurors": run.result.settings.get("jurors")}
    assert jurors == {"jurors": "counts"} or "strategy" in options
    expected = simulate(*stage.tables.values(), partition="tables", **SMALL | options | jurors)
    assert_same_detector(run.detector, expected.detector)
    assert_same_detector(joined[1].detector, expected.detector)


def test_a_detector_gives_the_features_and_sites_line_up_by_name(stage):
    table = load_table(stage.tables["b"])
    train(table.keep(np.arange(40)), hidden=(8,), epochs=1).detector.save(stage.output)
    stage.found("ab")
    shuffled = table.keep(np.random.default_rng(0).permutation(len(table.features)))
    run, _ = stage.run({"a": {}, "b": {"table": shuffled}}, features=stage.output)
    again, _ = stage.run({"a": {}, "b": {}}, features=load_detector(stage.output))
    assert run.detector.features == table.features[:40]
    assert_same_detector(run.detector, again.detector)


def test_a_site_that_covers_too_little_or_withholds_consent_is_told_before_training(stage, said):
    stage.found("ab", jurors=True)
    served, first = stage.serve(min_coverage=0.5), stage.join("a", juror=True)
    narrow = load_table(stage.tables["b"]).keep(np.arange(10))
    with pytest.raises(UserError, match=r"has 13% of the federation's 78 features.*asks for 50%"):
        stage.join("b", narrow, juror=True).result(PATIENCE)
    with pytest.raises(UserError, match="join with `juror=True`"):
        stage.join("b").result(PATIENCE)
    until(lambda: "b cannot take part: it has not agreed to be a juror." in said(), said)
    assert "b cannot take part: its table covers too few of the features." in said()
    assert "Round" not in said()
    stage.join("b", juror=True)
    assert served.result(PATIENCE).result.rounds[0].merged == 2
    assert first.result(PATIENCE).result.updates == 3


def test_a_dead_site_is_named_and_waited_for_once(stage, said):
    stage.found()
    served, _, _ = stage.serve(deadline=3, rounds=4), stage.join("a"), stage.join("b")
    until(lambda: "Listening" in said())
    dying = Caller(stage.invitation("c"))
    dying.enter()
    dying.fleet.push(dying.take(), protocol.encode_answer(some_statistics()))
    result = served.result(PATIENCE).result
    assert said().count("c did not answer in 3 s; going on without it.") == 1
    assert all("c" in record.absent for record in result.rounds)
    assert "c did not receive the detector; send it the file." in result.notes


def test_without_a_quorum_the_round_waits_for_a_site_to_come_back(stage, said):
    stage.found("ab")
    served, _ = stage.serve(deadline=2), stage.join("a")
    until(lambda: "Listening" in said())
    Caller(stage.invitation("b")).enter()
    until(lambda: "Too few sites for a quorum. Waiting for b." in said(), said)
    stage.join("b")
    assert [record.merged for record in served.result(PATIENCE).result.rounds] == [2, 2, 2]


def test_a_given_quorum_starts_without_the_rest_and_revoking_ends_the_wait(stage, said):
    stage.found()
    run, _ = stage.run({"a": {}, "b": {}}, quorum=2, deadline=1)
    assert "c took no part in training." in run.result.notes

    served, _, _ = stage.serve(), stage.join("a"), stage.join("b")
    until(lambda: said().count("(2 of 3 connected)") >= 2)
    revoke(stage.folder, "c")
    assert served.result(PATIENCE).result.rounds[-1].merged == 2


def some_statistics(width=78):
    fired = np.zeros((3, width), np.int64)
    return FeatureStatistics(np.array([50, 50, 0]), fired, *np.float32([[0] * width, [1] * width]))


def test_unusable_replies_are_rejected_and_a_site_s_text_stays_text(stage, said):
    stage.found()
    served, _, _ = stage.serve(rounds=4, strategy="fedavg"), stage.join("a"), stage.join("b")
    until(lambda: "Listening" in said())
    rogue = Caller(stage.invitation("c"))
    rogue.enter()
    rogue.fleet.push(rogue.take(), protocol.encode_answer(some_statistics()))
    size = 79 * 8 + 9
    updates = [
        protocol.encode_answer(Update(np.full(size, np.nan, np.float32), 1)),
        protocol.encode_answer(Update(np.zeros(size + 1, np.float32), 1)),
        b"\xc1 no MessagePack",
        protocol.encode(protocol.Declined("\x1b[2J\nRound 9 of 9" + "!" * 999)),
    ]
    while updates:
        message = rogue.take()
        trains = isinstance(
            protocol.decode(flower.content_of(message), protocol.Instruction), Train
        )
        rogue.fleet.push(message, updates.pop(0) if trains else b"")
    rogue.fleet.deactivate()
    rounds = served.result(PATIENCE).result.rounds
    assert [record.merged for record in rounds] == [2] * 4
    assert "not finite" in rounds[0].rejected["c"]
    assert all("wrong shape" in record.rejected["c"] for record in rounds[1:3])
    assert "c declined a request:  [2J Round 9 of 9!" in said()
    assert "!" * 201 not in said()


def test_an_unfinished_run_is_resumed_only_with_the_same_options(stage, monkeypatch, said):
    stage.found("a")
    crash_in_round(monkeypatch, 2)
    served, joined = stage.serve(), stage.join("a")
    assert isinstance(served.exception(PATIENCE), KeyboardInterrupt)
    assert (stage.folder / "checkpoint").stat().st_mode & 0o077 == 0
    narrow = load_table(stage.tables["a"]).keep(np.arange(70))
    with pytest.raises(UserError, match=r"with `seed=0`, other `features`\. .* `restart=True`"):
        serve(stage.folder, features=narrow, seed=1, **SMALL)
    run = stage.serve(seed=1, restart=True).result(PATIENCE)
    assert "Resuming" not in said()
    assert_same_detector(joined.result(PATIENCE).detector, run.detector)


def test_a_resumed_run_keeps_its_jurors(stage, monkeypatch):
    stage.found("a")
    crash_in_round(monkeypatch, 2)
    served, _ = stage.serve(jurors="none"), stage.join("a")
    assert isinstance(served.exception(PATIENCE), KeyboardInterrupt)
    assert stage.serve().result(PATIENCE).result.settings["jurors"] == "none"


def test_one_private_site_among_others(stage):
    stage.found(jurors=True)
    sites = {site: {"juror": True, "share_pairs": True} for site in "abc"}
    sites["b"]["epsilon"] = 4.0
    run, joined = stage.run(sites, select="cfs", fpr=0.1, hidden=None)
    result = run.result
    assert [record.merged for record in result.rounds] == [3, 3, 3]
    assert (result.sites["b"].privacy.epsilon, result.sites["b"].coverage) == (4, None)
    assert (result.metrics.rows, result.privacy) == (160, None)
    assert joined[1].result.sends[0] == "noisy counts of rows and features"


def test_no_crash_or_new_run_renews_a_budget(stage, monkeypatch, said):
    stage.found("ab")
    crash_in_round(monkeypatch, 2)
    served, joined = stage.serve(epsilon=8.0), [stage.join("a", epsilon=2.0), stage.join("b")]
    assert isinstance(served.exception(PATIENCE), KeyboardInterrupt)
    result = stage.serve(epsilon=8.0).result(PATIENCE).result
    assert [each.result(PATIENCE).result.record.privacy.epsilon for each in joined] == [2, 8]
    # The repeated round was answered from the ledger, so the last one could still be paid for.
    assert [record.merged for record in result.rounds] == [2, 2, 2]
    assert (result.metrics.rows, result.rounds[0].metrics) == (0, None)
    ledger = stage.root / "a.invite.ledger"
    before = Ledger.load(ledger)
    assert before.spent.rounds == 3

    invite(stage.folder, "c", stage.invitation("c"))
    run, _ = stage.run(ALL, rounds=5, epochs=2)
    assert [record.absent for record in run.result.rounds] == [("a", "b")] * 5
    assert "a declined a request: its privacy budget is spent." in run.result.notes
    assert Ledger.load(ledger).spent == before.spent


def test_sites_that_all_insist_on_privacy_make_a_private_run(stage):
    stage.found("ab")
    run, _ = stage.run({"a": {"epsilon": 3.0}, "b": {"epsilon": 5.0}}, hidden=None)
    assert run.result.rounds[-1].merged == 2
    assert run.result.privacy.epsilon == 5
    assert run.detector.card.metrics is None


def test_a_site_may_turn_private_before_the_run_begins(stage, said):
    stage.found("ab")
    served = stage.serve()
    until(lambda: "Listening" in said())
    Caller(stage.invitation("a")).enter()
    until(lambda: "a joined (" in said())
    stage.join("a", epsilon=3.0)
    until(lambda: "a joined, at epsilon 3" in said())
    stage.join("b", epsilon=3.0)
    result = served.result(PATIENCE).result
    assert result.sites["a"].privacy.epsilon == result.privacy.epsilon == 3


def test_a_moved_or_renewed_invitation_is_no_second_budget(stage):
    stage.found("ab")
    stage.run({"a": {"epsilon": 2.0}, "b": {}})
    ledger = stage.root / "a.invite.ledger"
    revoke(stage.folder, "a")
    invite(stage.folder, "a", stage.invitation("renewed"))
    run, _ = stage.run({"renewed": {"table": stage.tables["a"]}, "b": {}})
    assert "a declined a request: its privacy budget is spent." in run.result.notes
    ledger.unlink()
    with pytest.raises(UserError, match=r"a\.invite\.ledger is gone"):
        stage.join("renewed", stage.tables["a"], epsilon=2.0).result(PATIENCE)


def test_a_site_without_labels_takes_part_as_in_the_simulation(stage):
    table, blank = load_table(stage.tables["c"]), stage.root / "blank.csv"
    write_table(dataclasses.replace(table, labels=np.full_like(table.labels, -1)), blank)
    stage.found()
    options = {"strategy": "fedavg", "rounds": 5, "rate": 0.02}
    run, _ = stage.run(ALL | {"c": {"table": blank}}, **options)
    assert [record.merged for record in run.result.rounds] == [2, 2, 2, 3, 3]
    tables = stage.tables["a"], stage.tables["b"], blank
    expected = simulate(*tables, partition="tables", **SMALL | options)
    assert_same_detector(run.detector, expected.detector)


def test_sites_do_not_see_the_rare_columns_of_an_extracted_table(stage, said):
    table = load_table(stage.tables["a"]).take(np.arange(40))
    extracted = dataclasses.replace(table, extracted=True)
    apps = (table.values != 0).sum(axis=0)
    stage.found("a")
    run, _ = stage.run({"a": {}}, features=extracted, min_rows=1)
    common = tuple(table.features[column] for column in np.flatnonzero(apps >= 5))
    assert run.detector.features == common != table.features
    assert f"Left out {(apps < 5).sum()} features" in said()
    with pytest.raises(UserError, match="would reveal its apps"):
        serve(stage.folder, features=extracted, epsilon=3)


def test_the_trusted_table_is_read_with_the_label_options(stage):
    path = stage.root / "trusted.csv"
    path.write_text(stage.tables["c"].read_text().replace("malware", "2").replace("benign", "1"))
    stage.found("ab")
    run, _ = stage.run({"a": {}, "b": {}}, features=path, trusted=path, positive="2")
    expected, _ = stage.run({"a": {}, "b": {}}, trusted=stage.tables["c"])
    assert_same_detector(run.detector, expected.detector)
    with pytest.raises(UserError, match="no option 'round'"):
        serve(stage.folder, features=path, round=3)


def test_a_site_keeps_all_versions_of_a_package_on_one_side(stage):
    table = coin_toss_versions(stage.root)
    stage.found("a")
    options = {"features": table, "hidden": None, "epochs": 10, "strategy": "fedavg"}
    leaky, _ = stage.run({"a": {"table": table}}, split="rows", **options)
    run, _ = stage.run({"a": {"table": table}}, **options)
    assert leaky.result.metrics.accuracy > 0.9
    assert run.result.metrics.accuracy < 0.7


@pytest.mark.parametrize(("traced", "secure"), [("ab", False), ("ab", True), ("abc", True)])
def test_traces_are_left_out_unless_every_site_has_them(stage, traced, secure):
    plain = apkjury.synthetic_sample(200)
    cells = np.column_stack([plain.values.toarray(), np.arange(len(plain)) % 9 > 0])
    table = apkjury.table_from(cells, plain.labels, [*plain.names, "syscall:futex"])
    stage.found("abc")
    sites = {name: {"table": table if name in traced else plain} for name in "abc"}
    run, _ = stage.run(sites, features=table, strategy="fedavg", secure=secure)
    assert any(each.kind == "syscall" for each in run.detector.features) == (traced == "abc")
    assert run.detector.card.metrics and run.detector.prevalence.min() < 1
    if not secure:
        assert "too rare at c, so" in run.result.notes[0]
        again, _ = stage.run(sites, features=table, from_=train(table, epochs=1).detector)
        assert again.detector.features == table.features and "stay" in again.result.notes[0]


def test_sites_with_different_findings_keep_them(stage):
    plain, names = apkjury.synthetic_sample(200), ["finding:one", "finding:other"]
    sites = {}
    for site, has in {"a": [1, 0], "b": [0, 1]}.items():
        cells = np.hstack([plain.values.toarray(), np.outer(np.arange(200) % 4 == 0, has)])
        sites[site] = {"table": apkjury.table_from(cells, plain.labels, [*plain.names, *names])}
    stage.found("ab")
    run, _ = stage.run(sites, features=[own["table"] for own in sites.values()], rounds=1)
    assert sum(each.kind == "finding" for each in run.detector.features) == 2


def test_the_detector_of_two_sites_has_no_number_to_subtract_ones_own_from(stage):
    stage.found("ab")
    tables = {name: apkjury.synthetic_sample(200, seed=seed) for seed, name in enumerate("ab")}
    run, _ = stage.run({name: {"table": t} for name, t in tables.items()}, features=tables["a"])
    card = run.detector.card
    assert run.result.metrics.rows and card.metrics is None and card.sources[0].rows == 0
    assert np.isin(run.detector.prevalence, (0, 1)).all()
    assert apkjury.evaluate(tables["b"], run.detector).coverage > 0.9


def test_a_third_site_without_test_rows_does_not_hide_the_figures_of_two(stage):
    stage.found()
    table = load_table(stage.tables["c"])
    unlabelled = dataclasses.replace(table, labels=np.full_like(table.labels, -1))
    run, _ = stage.run(ALL | {"c": {"table": unlabelled}}, rounds=5, rate=0.01)
    assert run.result.trainers == tuple("abc") and run.result.metrics.rows
    assert run.detector.card.metrics is None


def test_a_site_of_flags_beside_sites_of_counts_keeps_its_weight(stage):
    stage.found("abc")
    tables = {name: apkjury.synthetic_sample(400, seed=seed) for seed, name in enumerate("abc")}
    for name in "ab":
        cells = tables[name].values.toarray()
        cells *= np.random.default_rng(0).integers(1, 50, cells.shape)
        tables[name] = apkjury.table_from(cells, tables[name].labels, tables[name].names)
    run, _ = stage.run({name: {"table": t} for name, t in tables.items()}, features=tables["c"])
    assert run.detector.high.max() == 1 and not any(each.discounted for each in run.result.rounds)
    assert "only 0 and 1 at c." in run.result.notes[0]


def test_a_site_of_flags_leaves_the_counts_of_a_kind_that_it_lacks(stage):
    stage.found()
    flags = apkjury.synthetic_sample(400)
    is_api = np.array([each.kind == "api" for each in flags.features])
    cells = flags.values.toarray() * np.random.default_rng(0).integers(1, 50, flags.values.shape)
    counts = apkjury.table_from(cells, flags.labels, flags.names)
    tables = {"a": counts, "b": counts, "c": flags.keep(np.flatnonzero(~is_api))}
    run, _ = stage.run({name: {"table": t} for name, t in tables.items()}, features=flags, rounds=1)
    assert run.detector.high[~is_api].max() == 1 and run.detector.high[is_api].min() > 1
