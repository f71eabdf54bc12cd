"""Training and scoring as one would write them with Polars and scikit-learn.

python usual_training.py train TABLE MODEL FEATURES EPOCHS    the default recipe's network and steps
python usual_training.py evaluate|predict TABLE MODEL         `predict` gives no reasons
"""

import pickle
import sys
from pathlib import Path

import numpy as np
import polars as pl

JOB, TABLE, MODEL, *SIZES = sys.argv[1:]
frame = pl.read_csv(TABLE)
x, y = frame.drop("class").to_numpy().astype(np.float32), frame["class"].to_numpy()


def report(model, x, y):
    from sklearn import metrics

    scores = model.predict_proba(x)[:, 1]
    print(metrics.confusion_matrix(y, scores > 0.5), metrics.roc_auc_score(y, scores))


def train():
    from sklearn.feature_selection import SelectKBest, chi2
    from sklearn.model_selection import train_test_split
    from sklearn.neural_network import MLPClassifier
    from sklearn.pipeline import make_pipeline

    features, epochs = map(int, SIZES)
    network = MLPClassifier((128, 32), batch_size=64, max_iter=epochs, n_iter_no_change=epochs)
    pruning = [SelectKBest(chi2, k=features)] if features < x.shape[1] else []
    x_train, x_test, y_train, y_test = train_test_split(x, y, test_size=0.2, random_state=0)
    model = make_pipeline(*pruning, network).fit(x_train, y_train)
    Path(MODEL).write_bytes(pickle.dumps(model))
    report(model, x_test, y_test)


if JOB == "train":
    train()
elif JOB == "evaluate":
    report(pickle.loads(Path(MODEL).read_bytes()), x, y)
else:
    scores = pickle.loads(Path(MODEL).read_bytes()).predict_proba(x)[:, 1]
    pl.DataFrame({"score": scores, "suspicious": scores > 0.5}).write_csv(f"{MODEL}.csv")
