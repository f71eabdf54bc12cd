"""A whole `inspect` with call sites, beside Androguard with cross-references and Quark.

Each tool runs once for each app, as a process of its own. Quark's own rules need a download, so it
gets the three small rules below, which spares it most of its usual work. `small` takes the apps
with up to 7 MB of DEX code, `large` the others, and `one` a single app of about that size.
"""

import json
import os
import zipfile
from pathlib import Path

from measure import APKJURY, HERE, PEERS, WORK, print_table, run_parts, run_process
from real_apps import cache_folder, fetch

from apkjury.rules.ruleset import load_rules
from apkjury.scanning.inspection import sensitive_methods

STRING = "Ljava/lang/String;"
QUARK_RULES = {
    "Runs a command": (
        ("Ljava/lang/Runtime;", "getRuntime", "()Ljava/lang/Runtime;"),
        ("Ljava/lang/Runtime;", "exec", f"({STRING})Ljava/lang/Process;"),
    ),
    "Loads a class": (
        ("Ljava/lang/Class;", "getClassLoader", "()Ljava/lang/ClassLoader;"),
        ("Ljava/lang/ClassLoader;", "loadClass", f"({STRING})Ljava/lang/Class;"),
    ),
    "Switches Wi-Fi": (
        ("Landroid/content/Context;", "getSystemService", f"({STRING})Ljava/lang/Object;"),
        ("Landroid/net/wifi/WifiManager;", "setWifiEnabled", "(Z)Z"),
    ),
}


def quark_rules() -> Path:
    folder = WORK / "quark-rules"
    folder.mkdir(exist_ok=True)
    for number, (crime, methods) in enumerate(QUARK_RULES.items()):
        api = [dict(zip(("class", "method", "descriptor"), each, strict=True)) for each in methods]
        rule = {"crime": crime, "permission": [], "api": api, "score": 1, "label": []}
        (folder / f"{number}.json").write_text(json.dumps(rule))
    return folder


def code_mb(app: Path) -> float:
    with zipfile.ZipFile(app) as archive:
        return sum(e.file_size for e in archive.infolist() if e.filename.endswith(".dex")) / 2**20


def one() -> None:
    compare([app for app in fetch(cache_folder()) if "ApiDemos" in app.name])


def small() -> None:
    compare([app for app in fetch(cache_folder()) if 0 < code_mb(app) <= 7])


def large() -> None:
    compare([app for app in fetch(cache_folder()) if code_mb(app) > 7])


def compare(apps: list[Path]) -> None:
    methods = WORK / "rule-methods.json"
    methods.write_text(json.dumps([*load_rules().methods, *sensitive_methods()]))
    home = os.environ | {"HOME": str(WORK)}  # Quark makes a folder there.
    quark = [Path(PEERS).with_name("quark"), "-s", "-r", quark_rules(), "-a"]
    totals = [0.0, 0.0, 0.0]

    def cells(ours: float, androguard: float, quark: float) -> list[str]:
        peers = (f"{seconds:.1f} s ({seconds / ours:.0f}x)" for seconds in (androguard, quark))
        return [f"{ours:.2f} s", *peers]

    def rows():
        for app in sorted(apps, key=code_mb):
            runs = (
                run_process([*APKJURY, "inspect", app, "--json"]),
                run_process([PEERS, HERE / "peers/androguard_xrefs.py", methods, app]),
                run_process([*quark, app], home),
            )
            found = {(c["method"], c["caller"]) for c in json.loads(runs[0].output)["calls"]}
            theirs = set(map(tuple, json.loads(runs[1].output)["calls"]))
            for place, run in enumerate(runs):
                totals[place] += run.cpu_seconds
            seconds = cells(*(run.cpu_seconds for run in runs))
            calls = f"{len(found)}, {len(theirs)}, {len(theirs - found)}"
            yield app.stem, f"{code_mb(app):.1f}", *seconds, calls
        yield "All", f"{sum(map(code_mb, apps)):.1f}", *cells(*totals), ""

    tools = ("apkjury", "Androguard", "Quark")
    columns = ("App", "DEX MB", *tools, "Calls: ours, Androguard's, only its")
    print_table("CPU time of a whole inspect", columns, rows())


if __name__ == "__main__":
    run_parts(one, small, large)
