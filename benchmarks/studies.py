"""`select` and `compare selectors` as whole processes, beside pandas and scikit-learn.

scikit-learn's quickest score is its `chi2`, a near relative of ours that cuts no numeric column.
"""

from measure import HERE, PEERS, WORK, Job, print_jobs, run_parts
from shapes import SHAPES

TINY, USUAL, TEN_TIMES = SHAPES[:3]


def peer(shape, job):
    return PEERS, HERE / "peers" / "sklearn_selection.py", shape.file(), job


def select(shape, method, *, has_peer=True):
    arguments = "select", shape.file(), "--method", method
    python = f"apkjury.select({str(shape.file())!r}, method={method!r})"
    return Job(method, str(shape), arguments, python, peer(shape, method) * has_peer)


def select_with_report(shape):
    page = WORK / "report.html"
    arguments = "select", shape.file(), "--method", "chi-squared", "--report", page
    result = f"apkjury.select({str(shape.file())!r}, method='chi-squared').result"
    python = f"apkjury.write_report({result}, {str(page)!r})"
    return Job("chi-squared, --report", str(shape), arguments, python, peer(shape, "report"))


def compare(shape):
    """Both sides fit the same network on all features and after chi-squared, on all cores."""
    flags = "--selector", "chi-squared", "--classifier", "mlp", "--folds", 5, "--epochs", 3
    options = "selectors='chi-squared', classifiers='mlp', folds=5, epochs=3"
    python = f"apkjury.compare_selectors({str(shape.file())!r}, {options})"
    arguments = "compare", "selectors", shape.file(), *flags
    return Job("compare selectors", str(shape), arguments, python, peer(shape, "compare"))


def growth():
    jobs = [select(shape, "chi-squared") for shape in SHAPES]
    jobs += [select(USUAL, "info-gain"), select(TEN_TIMES, "info-gain"), select_with_report(USUAL)]
    jobs += [select(shape, "rough-set", has_peer=False) for shape in (TINY, USUAL, TEN_TIMES)]
    print_jobs("Selecting features", jobs)


def comparisons():
    print_jobs("Comparing selectors", map(compare, (TINY, USUAL, TEN_TIMES, SHAPES[3], SHAPES[9])))


if __name__ == "__main__":
    run_parts(growth, comparisons)
