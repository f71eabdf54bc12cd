"""The generated inputs of `workflows.py`. Each maker writes one file or folder of a given size."""

import hashlib
import json
import random
import sys
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import polars as pl
from large_tables import write_generated_table
from measure import HERE

import apkjury
from apkjury.apk.platform import protection_levels

sys.path.append(str(HERE.parent / "tests" / "apps"))
from builders import element, write_app

PERMISSIONS = [name for name in protection_levels() if name.startswith("android.permission.")]
FEATURES = 1_000
chance = random.Random(0)


def digest(text):
    return hashlib.sha256(str(text).encode()).hexdigest()


def method(number):
    return f"Landroid/area{number % 40}/Class{number // 8};->call{number}"


def rules(path, count):
    """Each has a text, a method and a pattern of its own, as rules for single families have."""
    with path.open("w") as file:
        for n in range(count):
            asks = f"permission:{chance.choice(PERMISSIONS)}"
            signs = [f"string:com.bank{n}.mobile", f"api:{method(n)}", f"service:*.Sync{n}"]
            file.write(
                f'[family-{n}]\ntitle = "Family {n}"\nseverity = "medium"\nall = {[asks]}\n'
                f"any = {signs}\nfires_on = {[asks, signs[0]]}\nquiet_on = {[asks]}\n"
            )


def hashes(path, count):
    path.write_text("".join(f"{digest(n)}\n" for n in range(count)))


def stix(path, count):
    objects = [{"type": "malware", "id": f"malware--{n}", "name": f"F{n}"} for n in range(100)]
    for n in range(count):
        pattern = f"[file:hashes.'SHA-256'='{digest(n)}']" if n % 2 else f"[app:id='com.bad{n}']"
        link = {"source_ref": f"indicator--{n}", "target_ref": f"malware--{n % 100}"}
        objects += [{"type": "indicator", "id": f"indicator--{n}", "pattern": pattern}]
        objects += [{"type": "relationship", **link}]
    path.write_text(json.dumps({"type": "bundle", "objects": objects}))


def app(path, services, first=0):
    """It has an intent, a URL and ten methods for each service."""
    own = range(first, first + services)
    filters = {n: element("intent-filter", element("action", name=f"org.shop.A{n}")) for n in own}
    more = [element("application", *(element("service", filters[n], name=f".S{n}") for n in own))]
    methods = map(method, range(10 * own.start, 10 * own.stop))
    urls = [f"https://host{n}.example.org/page" for n in own]
    write_app(path, PERMISSIONS[first % 7 :: 20], (), methods, urls, more=more)


def next_app(path, services):
    app(path, services, first=services // 2)


def small_apps(folder, count, first=0):
    for n in range(first, first + count):
        methods, asked = map(method, chance.sample(range(9000), 200)), chance.sample(PERMISSIONS, 9)
        more = [element("application", element("service", name=".Sync"))]
        write_app(folder / f"{n}.apk", asked, (), methods, package=f"org.shop.a{n}", more=more)


def strace(folder, lines, number=0):
    calls = 'openat(AT_FDCWD, "/data/app/base.apk", O_RDONLY)', "futex(0x7b, FUTEX_WAKE, 1)"
    log = (f"{4000 + n % 30} 12:00:01.{n:06} {calls[n % 2]} = 0\n" for n in range(lines))
    folder.mkdir(exist_ok=True)
    (folder / f"org.shop.a{number}.strace").write_text("".join(log))


def traces(folder, apps):
    for number in range(apps):
        strace(folder, 200, number)


def _rows(count, seed=0):
    """Apps of 100 families over four years, with about 40 of the features each."""
    kinds, rng = np.random.default_rng(0), np.random.default_rng([1, seed])
    rates = kinds.beta(0.4, 14, FEATURES) * kinds.lognormal(0, 0.8, (100, FEATURES))
    family = rng.integers(100, size=count)
    values = rng.random((count, FEATURES), np.float32) < rates.astype(np.float32)[family]
    labels = ((family < 40) ^ (rng.random(count) < 0.03)).astype(np.int8)
    days = np.datetime64("2020-01-01") + rng.integers(1461, size=count)
    ids = [digest((seed, n)) for n in range(count)]
    extras = {"sha256": ids, "family": [f"family{n}" for n in family], "date": days}
    names = [f"permission:{name}" for name in PERMISSIONS[:300]]
    names += [f"api:{method(n)}" for n in range(FEATURES - 300)]
    return values.astype(np.int8), labels, names, extras


def table(path, count, seed=0):
    values, labels, names, extras = _rows(count, seed)
    frame = pl.DataFrame(values, names, orient="row").hstack(pl.DataFrame(extras))
    apkjury.write_table(apkjury.table_from(frame.with_columns(label=labels)), path)


def other_table(path, count):
    table(path, count, seed=1)


def detector(path, count):
    rows = apkjury.table_from(*_rows(count, seed=2)[:3])
    apkjury.train(rows, model="blend").detector.save(path)


def _listed(count):
    values, labels, names, _ = _rows(count)
    return zip(map(np.flatnonzero, values), labels.tolist(), strict=True), np.array(names)


def libsvm(path, count):
    lines = (f"{y} {' '.join(f'{n + 1}:1' for n in x)}\n" for x, y in _listed(count)[0])
    path.write_text("".join(lines))


def records(path, count):
    rows, names = _listed(count)
    path.write_text(json.dumps([dict.fromkeys(names[x], 1) | {"label": y} for x, y in rows]))


def matrix(path, count):
    values, labels, *_ = _rows(count)
    np.savez_compressed(path, X=values, y=labels)


def drebin_folder(folder, count):
    rows, names = _listed(count)
    for n, (x, y) in enumerate(rows):
        (own := folder / ("benign", "malware")[y]).mkdir(parents=True, exist_ok=True)
        (own / digest(n)).write_text("\n".join(names[x]).replace(":", "::"))


def extracted(path, count):
    small_apps(folder := path.with_name("apps"), count, first=10**6)
    apkjury.extract(folder, output=path)


def real_size(path, count):
    """Apps of 5,000 methods, in 50 families."""
    write_generated_table(count, path)
    apps, families = apkjury.load_table(path), [f"family{n % 50}" for n in range(count)]
    extras = apps.extras.with_columns(family=pl.Series(families))
    apkjury.write_table(replace(apps, extras=extras), path)


def federation(folder, runs):
    """20 sites, and 1,000 lines of the audit log for each run."""
    from apkjury import deploy
    from apkjury.deploy.audit import AUDIT_FILE, AuditLog
    from apkjury.deploy.history import History
    from apkjury.results.federation import RunRecord

    deploy.init(folder, address="127.0.0.1:9443")
    sites, log = tuple(f"site{n}" for n in range(20)), AuditLog(folder / AUDIT_FILE)
    for site in sites:
        deploy.invite(folder, site, folder / f"{site}.invite")
    for run in range(runs):
        now = datetime.now(UTC)
        History(folder).save(RunRecord(f"run{run}", now, 20, 20, "finished", now, trainers=sites))
        for line in range(1000):
            log.record("reply", site=sites[line % 20], round=line // 50, sha256=digest(line))


if __name__ == "__main__":
    maker, size, target = sys.argv[1:]
    globals()[maker](Path(target), int(size))
