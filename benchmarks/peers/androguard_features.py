"""The peer: Androguard reads the features that apkjury does, without cross-references.

python benchmarks/peers/androguard_features.py LOOKUP.json APK...
"""

import json
import sys
from pathlib import Path

from androguard.core.apk import APK
from androguard.core.dex import DEX
from loguru import logger


def features(path: str, texts: list[str]) -> set[str]:
    apk = APK(path)
    found = {*apk.get_permissions(), *apk.get_features()}
    found |= {
        *apk.get_activities(),
        *apk.get_services(),
        *apk.get_receivers(),
        *apk.get_providers(),
    }
    for tag in ("action", "category"):
        found.update(apk.get_all_attribute_value(tag, "name", format_value=False))
    methods, parents, declared = set(), {}, set()
    for content in apk.get_all_dex():
        dex = DEX(content)
        parents |= {each.get_name(): each.get_superclassname() for each in dex.get_classes()}
        methods.update(map(named, dex.get_methods()))
        declared.update(map(named, dex.get_encoded_methods()))
        pool = "\0".join(dex.get_strings())
        found.update(text for text in texts if text in pool)
    for owner, name in methods:  # An inherited method counts for the framework's class.
        while owner in parents and (owner, name) not in declared:
            owner = parents[owner]
        if owner not in parents:
            found.add(f"{owner}->{name}")
    return found


def named(method) -> tuple[str, str]:
    return method.get_class_name(), method.get_name()


if __name__ == "__main__":
    logger.remove()
    wanted = json.loads(Path(sys.argv[1]).read_text())["texts"]
    print(sum(len(features(path, wanted)) for path in sys.argv[2:]))
