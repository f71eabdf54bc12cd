"""Selecting features with pandas and scikit-learn: TABLE chi-squared|info-gain|report|compare."""

import io
import sys

import pandas as pd
from sklearn.feature_selection import SelectPercentile, chi2, mutual_info_classif

path, job = sys.argv[1:]
frame = pd.read_csv(path, engine="c" if "wide" in path else "pyarrow")  # the quicker for each
labels = frame.pop("class").to_numpy()
values = frame.to_numpy("float32")


def info_gain(values, labels):
    return mutual_info_classif(values.astype("int8", order="F"), labels, discrete_features=True)


selector = SelectPercentile(info_gain if job == "info-gain" else chi2, percentile=20)
if job == "compare":
    from sklearn.model_selection import cross_val_score
    from sklearn.neural_network import MLPClassifier
    from sklearn.pipeline import make_pipeline

    network = MLPClassifier((128, 32), batch_size=64, learning_rate_init=0.003, max_iter=3)
    for model in (network, make_pipeline(selector, network)):
        print(cross_val_score(model, values, labels, cv=5, n_jobs=-1).mean())
    sys.exit()

scores = pd.Series(selector.fit(values, labels).scores_, frame.columns)
chosen = scores[selector.get_support()].sort_values(ascending=False)
print(chosen.to_string())
if job == "report":
    from matplotlib.figure import Figure

    left, middle, right = (figure := Figure((12, 4))).subplots(1, 3)
    left.scatter(values[labels == 0].mean(axis=0), values[labels == 1].mean(axis=0))
    middle.barh(["Selected", "Left out"], [len(chosen), len(scores) - len(chosen)])
    right.barh(chosen.index[:20], chosen[:20])
    figure.savefig(picture := io.StringIO(), format="svg")
    print(picture.getvalue(), chosen.to_frame().to_html())
