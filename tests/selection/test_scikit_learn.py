import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

from apkjury.selection import transformers
from apkjury.selection.methods import METHODS, select_columns
from apkjury.tables.sample import synthetic_sample
from apkjury.training.estimators import DBNClassifier, MLPClassifier

SELECTORS = {
    each.method: each
    for each in vars(transformers).values()
    if isinstance(each, type) and hasattr(each, "method")
}
NETWORKS = [model(hidden=(16,), epochs=40) for model in (MLPClassifier, DBNClassifier)]


@pytest.fixture(scope="module")
def sample():
    table = synthetic_sample(rows=900)
    names = [feature.spelling for feature in table.features]
    return pd.DataFrame(table.values.toarray(), columns=names), table.labels


@pytest.mark.parametrize("estimator", [*(SELECTORS[m]() for m in METHODS), *NETWORKS], ids=repr)
def test_estimator_checks(estimator):
    results = check_estimator(estimator, on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 40


@pytest.mark.parametrize("method", METHODS)
def test_every_input_form_gives_the_cores_choice(sample, method):
    frame, labels = sample
    expected = select_columns(frame.to_numpy(), labels, method).columns
    for values in (sparse.csc_matrix(frame), pl.DataFrame(frame.to_dict("list")), frame):
        selector = SELECTORS[method]().fit(values, np.array(["benign", "malware"])[labels])
        assert selector.get_support(indices=True).tolist() == expected
    assert selector.get_feature_names_out().tolist() == frame.columns[expected].tolist()


@pytest.mark.parametrize("model", [MLPClassifier, DBNClassifier])
def test_a_pipeline_learns(sample, model):
    frame, labels = sample
    pipeline = make_pipeline(transformers.InfoGainSelector(top=30), model())
    accuracy = pipeline.fit(frame[::2], labels[::2]).score(frame[1::2], labels[1::2])
    assert accuracy > 0.85 > max(labels.mean(), 1 - labels.mean())


def test_unlabelled_rows_act_through_pretraining_only(sample):
    frame, labels = sample
    few = pd.concat([frame[:60], frame.max().to_frame().T, frame.min().to_frame().T])

    def odds(pretrain_epochs, **more):
        model = DBNClassifier(pretrain_epochs=pretrain_epochs, epochs=3)
        return model.fit(few, [*labels[:60], 1, 0], **more).decision_function(frame)

    assert np.array_equal(odds(0), odds(0, unlabelled=frame))
    assert not np.allclose(odds(2), odds(2, unlabelled=frame))


def test_wrong_parameters_are_value_errors(sample):
    for estimator in (transformers.OneRSelector(top=-1), DBNClassifier(epochs=0)):
        with pytest.raises(ValueError, match="1"):
            estimator.fit(*sample)
