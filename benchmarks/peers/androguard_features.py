"""The peer: Androguard reads the features that apkjury does, without cross-references.

python benchmarks/peers/androguard_features.py TEXTS.json APK...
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
    methods, defined = set(), set()
    for content in apk.get_all_dex():
        dex = DEX(content)
        defined.update(dex.get_classes_names())
        methods.update((method.get_class_name(), method.get_name()) for method in dex.get_methods())
        pool = "\0".join(dex.get_strings())
        found.update(text for text in texts if text in pool)
    return found | {f"{owner}->{name}" for owner, name in methods if owner not in defined}


if __name__ == "__main__":
    logger.remove()
    wanted = json.loads(Path(sys.argv[1]).read_text())
    print(sum(len(features(path, wanted)) for path in sys.argv[2:]))
