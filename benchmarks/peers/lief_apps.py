"""The fastest peer: apk-info reads the archive and manifest, and LIEF the code, on all cores.

    python lief_apps.py inspect LOOKUP.json APK
    python lief_apps.py extract LOOKUP.json PATH TABLE.parquet
    python lief_apps.py scan LOOKUP.json PATH

It reads the facts that apkjury reads for the same job. LOOKUP has the texts and the classes that
apkjury looks for, and says whether inherited methods count. In three ways it does less, for lack of
a library: it reads certificates but verifies no signature, applies no rules, and scores by a sum of
weights with no reasons.
"""

import hashlib
import json
import re
import sys
import tempfile
from multiprocessing import Pool
from pathlib import Path

import lief
from apk_info import APK

JOB, LOOKUP, PATH = sys.argv[1], json.loads(Path(sys.argv[2]).read_text()), Path(sys.argv[3])
FRAMEWORK, CLASSES = tuple(LOOKUP["framework"]), tuple(LOOKUP["classes"])
DEX = re.compile(r"classes\d*\.dex")
EXTERNAL = 0xFFFFFFFF
NAMED = ("uses-feature", "action", "category", "activity", "service", "receiver", "provider")
PAYLOADS = (b"dex\n", b"PK\3\4", b"\x7fELF")
WEIGHTS = {"android.permission.SEND_SMS": 2.0, "Ljava/lang/Runtime;->exec": 1.0}
lief.logging.disable()


def read(path):
    sha256 = hashlib.sha256()
    with path.open("rb", 0) as file:
        while piece := file.read(1 << 18):
            sha256.update(piece)
    apk = APK(path)
    names = apk.namelist()
    code = list(filter(DEX.fullmatch, names))
    found = {*apk.get_permissions(), *code_features(apk, code)}
    for tag in NAMED:
        found.update(apk.get_all_attribute_values(tag, "name"))
    for tag in ("service", "receiver"):  # the guards and flags that rules name
        found.update(f"guard:{name}" for name in apk.get_all_attribute_values(tag, "permission"))
    found.add(f"debuggable:{apk.get_application_debuggable()}")
    facts = {"path": str(path), "sha256": sha256.hexdigest(), "package": apk.get_package_name()}
    if JOB != "extract":
        others = set(names) - {*code, "AndroidManifest.xml", "resources.arsc"}
        facts |= {
            "label": apk.get_application_label(),
            "version": apk.get_version_name(),
            "target_sdk": apk.get_target_sdk_version(),
            "signers": [
                c.sha256_fingerprint for s in apk.get_signatures() for c in certificates(s)
            ],
            "embedded": [n for n in others if n[-1] != "/" and apk.read(n)[0][:4] in PAYLOADS],
        }
    if JOB == "scan":
        return facts | {"score": sum(WEIGHTS[name] for name in WEIGHTS.keys() & found)}
    return facts | {"features": sorted(found)}


def certificates(signature):
    return getattr(signature, "certificates", ())


def code_features(apk, names):
    found, parents, declared, undeclared = set(), {}, set(), []
    for name in names:
        with tempfile.NamedTemporaryFile(buffering=0) as file:  # twice as fast as from memory
            file.write(apk.read(name)[0])
            dex = lief.DEX.parse(file.name)
        for owner in dex.classes:
            full_name = owner.fullname
            if full_name.startswith(FRAMEWORK) and owner.index == EXTERNAL:
                if full_name.lower().endswith(CLASSES):
                    found.update(f"{full_name}->{method.name}" for method in owner.methods)
            elif LOOKUP["indirect"]:
                if owner.has_parent:
                    parents[full_name] = owner.parent.fullname
                for method in owner.methods:
                    is_own = method.code_offset or method.access_flags
                    (declared.add if is_own else undeclared.append)((full_name, method.name))
        pool = "\0".join(map(str, dex.strings))
        found.update(text for text in LOOKUP["texts"] if text in pool)
    for owner, name in undeclared:
        while owner in parents and (owner, name) not in declared:
            owner = parents[owner]
        if owner.startswith(FRAMEWORK):
            found.add(f"{owner}->{name}")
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
