"""The fastest peer: apk-info reads the archive and manifest, and LIEF the code, on all cores.

    python lief_apps.py inspect TEXTS.json APK
    python lief_apps.py extract TEXTS.json PATH TABLE.parquet
    python lief_apps.py scan TEXTS.json PATH
    python lief_apps.py scan-permissions TEXTS.json PATH

A scan's model is a sum of weights, which flatters it: it imports nothing and gives no reasons.
"""

import hashlib
import json
import re
import sys
import tempfile
from multiprocessing import Pool
from pathlib import Path

from apk_info import APK

JOB, TEXTS, PATH = sys.argv[1], json.loads(Path(sys.argv[2]).read_text()), Path(sys.argv[3])
EXTERNAL = 0xFFFFFFFF
WEIGHTS = {"android.permission.SEND_SMS": 2.0, "Ljava/lang/Runtime;->exec": 1.0}
if JOB != "scan-permissions":
    import lief

    lief.logging.disable()


def read(path):
    with path.open("rb") as file:
        sha256 = hashlib.file_digest(file, "sha256").hexdigest()
    apk = APK(path)
    found = apk.get_permissions()
    if JOB != "scan-permissions":
        for tag in ("uses-feature", "action", "category", "activity", "service", "receiver"):
            found.update(apk.get_all_attribute_values(tag, "name"))
        found |= code_features(apk)
    facts = {"path": str(path), "sha256": sha256, "package": apk.get_package_name()}
    if JOB != "extract":
        facts["signers"] = list(map(repr, apk.get_signatures()))
    if JOB.startswith("scan"):
        return facts | {"score": sum(WEIGHTS.get(name, 0) for name in found)}
    return facts | {"features": sorted(found)}


def code_features(apk):
    found = set()
    for name in filter(re.compile(r"classes\d*\.dex").fullmatch, apk.namelist()):
        with tempfile.NamedTemporaryFile(buffering=0) as file:  # twice as fast as from memory
            file.write(apk.read(name)[0])
            dex = lief.DEX.parse(file.name)
        for owner in dex.classes:
            if owner.index == EXTERNAL and owner.fullname.startswith(("Landroid/", "Ljava")):
                found.update(f"{owner.fullname}->{method.name}" for method in owner.methods)
        pool = "\0".join(map(str, dex.strings))
        found.update(text for text in TEXTS if text in pool)
    return found


if __name__ == "__main__":
    if PATH.is_dir():
        with Pool() as pool:
            apps = pool.map(read, sorted(PATH.glob("*.apk")))
    else:
        apps = [read(PATH)]
    if JOB == "extract":
        import polars as pl

        pl.DataFrame(apps).write_parquet(sys.argv[4])
    else:
        print(json.dumps(apps))
