"""Members that differ: in their classes, in their features, and in the model that they train."""

import numpy as np
import pytest
from scipy.special import expit

import apkjury
from apkjury import UserError, simulate
from apkjury.federation.profile import profile_of
from apkjury.models.registry import MODELS

SAMPLE = apkjury.synthetic_sample(3000)


def vendor_and_stores(table, clients, rng):
    benign = np.flatnonzero(table.labels == 0)
    return {"vendor": np.flatnonzero(table.labels), "north": benign[::2], "south": benign[1::2]}


def test_one_class_at_each_client_is_as_good_as_pooled_rows():
    result = simulate(SAMPLE, partition=vendor_and_stores, hidden=(32,), baselines=True).result
    assert result.metrics.f1 > result.pooled.f1 - 0.02
    assert all(c.alone is None and c.personal == c.federated for c in result.clients)


def with_mixed_sites(share, sites, strays):
    """A vendor and two stores, of whose rows `strays` are of the other class, and mixed sites."""

    def partition(table, clients, rng):
        mixed = rng.random(len(table)) < share
        at_vendor = (table.labels == 1) ^ (rng.random(len(table)) < strays)
        stores = np.flatnonzero(~at_vendor & ~mixed)
        others = np.array_split(np.flatnonzero(mixed), sites)
        return np.flatnonzero(at_vendor & ~mixed), stores[::2], stores[1::2], *others

    return partition


def test_a_large_site_with_both_classes_does_not_spoil_a_federation_of_one_class_sites():
    result = simulate(SAMPLE, partition=with_mixed_sites(0.4, 1, 0), hidden=(16,)).result
    assert result.settings["jurors"] == "none" and result.metrics.accuracy > 0.9


def test_skewed_clients_that_can_learn_locally_keep_their_jurors():
    result = simulate(SAMPLE, partition=with_mixed_sites(0.15, 3, 0.015), hidden=(16,)).result
    assert result.settings["jurors"] == "clients" and result.metrics.accuracy > 0.9


def test_summed_gradients_survive_a_class_that_is_sometimes_away():
    result = simulate(SAMPLE, partition=vendor_and_stores, hidden=(16,), dropout=0.3).result
    assert any("vendor" in record.absent for record in result.rounds)
    assert result.metrics.accuracy > 0.9


def test_a_detector_that_flags_nothing_is_never_saved(run, tmp_path):
    with pytest.raises(UserError, match=r"flags 0 of [\d,]+ malware"):
        simulate(SAMPLE, partition=vendor_and_stores, strategy="median", hidden=(8,), rounds=5)
    output = tmp_path / "detector"
    attack = "--strategy", "fedavg", "--faulty", "9", "--fault", "hide-malware", "--rounds", "5"
    outcome = run("simulate", *attack, "--hidden", "8", "-o", output)
    assert outcome.status == 2 and not output.exists()


def unlike_tables():
    """Three sites whose features barely overlap, and whose shares of malware differ."""
    tables = []
    for site, keep_one_in in enumerate((1, 1, 5)):
        table = apkjury.synthetic_sample(1500, site)
        rows = np.flatnonzero((table.labels == 0) | (np.arange(1500) % keep_one_in == 0))
        names = [name if i % 6 == 0 else f"s{site}_{i}" for i, name in enumerate(table.names)]
        tables.append(apkjury.table_from(table.values[rows], table.labels[rows], names))
    return tables


@pytest.mark.parametrize("jurors", ["clients", "counts"])
def test_honest_unlike_sites_keep_their_weight_and_can_score_their_tables(jurors):
    tables = unlike_tables()
    run = simulate(*tables, partition="tables", jurors=jurors, hidden=(16,), rounds=8, rate=0.01)
    assert not any(record.discounted for record in run.result.rounds)
    assert all(apkjury.evaluate(table, run.detector).metrics.auc > 0.93 for table in tables)


def test_a_site_of_flags_among_sites_of_counts_is_not_shut_out():
    tables = [apkjury.synthetic_sample(1500, site) for site in range(3)]
    for site, table in enumerate(tables[:2]):
        counts = np.random.default_rng(site).integers(1, 50, table.values.shape)
        tables[site] = apkjury.table_from(
            table.values.toarray() * counts, table.labels, table.names
        )
    run = simulate(*tables, partition="tables", hidden=(16,), rounds=8, rate=0.01)
    assert not any(run.result.dropped_rounds())
    assert all(apkjury.evaluate(table, run.detector).metrics.auc > 0.93 for table in tables)


def test_small_sites_gain_from_the_personal_detector():
    result = simulate(SAMPLE, clients=12, hidden=(16,), rate=0.01, baselines=True).result
    alone, personal = np.mean([(c.alone.f1, c.personal.f1) for c in result.clients], axis=0)
    assert personal > alone + 0.01


@pytest.fixture
def logistic():
    class Logistic(apkjury.FederatedModel):
        steps = 1

        @classmethod
        def initial(cls, features, rng):
            return np.zeros(features + 1)

        def score(self, rows):
            return rows @ self.parameters[:-1] + self.parameters[-1]

        def train(self, rows, labels, rng):
            for _ in range(self.steps):
                errors = expit(self.score(rows)) - labels
                self.parameters -= 0.5 * np.append(errors @ rows, errors.sum()) / len(labels)
            return self.parameters

    yield Logistic
    del MODELS[Logistic.kind]


def test_a_model_of_ones_own_under_fedavg_is_pooled_gradient_descent(logistic, tmp_path):
    options = {"model": logistic, "partition": "size:1", "min_packages": 1}
    run = simulate(SAMPLE, strategy="fedavg", **options)
    pooled = apkjury.train(SAMPLE, model="Logistic")
    assert run.detector.model.parameters == pytest.approx(
        pooled.detector.model.parameters, abs=1e-5
    )

    run.detector.save(tmp_path / "detector")
    loaded, rows = apkjury.load_detector(tmp_path / "detector"), SAMPLE.values[:5]
    assert loaded.score(rows) == pytest.approx(run.detector.score(rows))
    effects = loaded.model.explain(rows)[1]
    assert effects == pytest.approx(rows.toarray() * loaded.model.parameters[:-1], abs=1e-5)


def test_a_model_of_ones_own_can_be_summed_securely(logistic):
    options = {"model": logistic, "strategy": "fedavg", "clients": 3, "rounds": 3}
    plain, secure = (simulate(SAMPLE, secure=each, **options).detector for each in (False, True))
    assert secure.model.parameters == pytest.approx(plain.model.parameters, abs=1e-5)


def test_the_jury_judges_a_model_of_ones_own(logistic):
    logistic.steps = 30
    result = simulate(SAMPLE, model=logistic, faulty=3, fault="label-flip", baselines=True).result
    assert set(result.rounds[-1].discounted) == {c.name for c in result.clients if c.fault}
    assert result.metrics.accuracy > 0.9 and result.pooled.accuracy > 0.85
    with pytest.raises(UserError, match="trains itself"):
        simulate(SAMPLE, model=logistic, epsilon=3)


def test_unlabelled_rows_show_that_a_feature_is_common_if_most_clients_have_them():
    def uncommon(clients_with_unlabelled):
        rows, fired = np.tile([15, 15, 0], (5, 1)), np.zeros((5, 3, 2), np.int64)
        fired[:, :2, 0] = 10
        rows[:clients_with_unlabelled, 2], fired[:clients_with_unlabelled, 2] = 1000, (600, 200)
        return profile_of(rows, fired, np.ones((5, 2), bool)).uncommon.tolist()

    assert (uncommon(2), uncommon(5)) == ([1], [])
