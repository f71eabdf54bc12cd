"""Sets of apps of many shapes, made of the real benign apps and of inert ones."""

import math
import random
import shutil
import struct
import sys
import zipfile
from pathlib import Path

from measure import HERE, WORK, run_process
from real_apps import cache_folder, fetch

sys.path.append(str(HERE.parent / "tests" / "apps"))

# What each is called, with its maker and its size.
SHAPES = {
    "one tiny app": ("tiny", 1),
    "13 real apps, 91 MB": ("real", 1),
    "130 real apps": ("real", 10),
    "1,000 tiny signed apps": ("signed", 250),
    "2,000 small apps": ("small", 2_000),
    "20,000 small apps": ("small", 20_000),
    "one app, 70 MB of DEX": ("code", 10),
    "one app, 700 MB of DEX": ("code", 100),
    "one app, 5,000 assets, 100 MB": ("assets", 5_000),
    "one app, 50,000 assets, 1 GB": ("assets", 50_000),
}


def made(shape: str) -> Path:
    """The shape's app or folder. Another process makes it, to keep ours small."""
    maker, size = SHAPES[shape]
    path = WORK / f"apps-{maker}-{size}{'' if maker in ('real', 'signed', 'small') else '.apk'}"
    if not path.exists():
        run_process([sys.executable, __file__, maker, size, path])
    for app in path.iterdir() if path.is_dir() else [path]:
        with app.open("rb") as file:  # Otherwise the first to be timed would wait for the disk.
            while file.read(1 << 20):
                pass
    return path


def _real_app(word: str) -> Path:
    return next(path for path in fetch(cache_folder()) if word in path.name)


def tiny(path: Path, _: int) -> None:
    shutil.copy(_real_app("unlock"), path)


def real(folder: Path, copies: int, most_bytes: float = math.inf) -> None:
    folder.mkdir()
    for app in fetch(cache_folder()):
        for copy in range(copies if app.stat().st_size <= most_bytes else 0):
            (folder / f"{copy}-{app.name}").write_bytes(_padded(app.read_bytes(), copy))


def signed(folder: Path, copies: int) -> None:
    """The four real apps under 200 KB."""
    real(folder, copies, 200_000)


def _padded(app: bytes, extra: int) -> bytes:
    """A copy with its own hash, whose signature still verifies."""
    if not extra:
        return app
    (directory,) = struct.unpack("<I2x", app[-6:])
    if not app[:directory].endswith(b"APK Sig Block 42"):
        return app[:-2] + struct.pack("<H", extra) + bytes(extra)  # a ZIP comment
    (size,) = struct.unpack_from("<Q", app, directory - 24)
    pair = struct.pack("<QI", 4 + extra, 0) + bytes(extra)
    start, new_size = directory - size - 8, struct.pack("<Q", size + len(pair))
    block = new_size + app[start + 8 : directory - 24] + pair + new_size
    end = struct.pack("<I2x", directory + len(pair))
    return app[:start] + block + app[directory - 16 : -6] + end


def small(folder: Path, apps: int) -> None:
    """Each is unsigned, and has a component of its own, 10 permissions and 200 methods."""
    from builders import archive, dex, entries

    from apkjury import inspect
    from apkjury.apk.platform import protection_levels

    chance, permissions = random.Random(0), list(protection_levels())[::5]
    methods = inspect(_real_app("ApiDemos")).apis
    codes = [dex(chance.sample(methods, 200)) for _ in range(200)]
    folder.mkdir()
    for number in range(apps):
        asked = chance.sample(permissions, 10)
        files = entries(asked, ["android.intent.action.MAIN"], package=f"org.example.a{number}")
        files["classes.dex"] = chance.choice(codes)
        (folder / f"{number}.apk").write_bytes(archive(files))


def code(path: Path, files: int) -> None:
    tiny(path, 1)
    with zipfile.ZipFile(_real_app("ApiDemos")) as donor:
        content = donor.read("classes.dex")
    with zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED, compresslevel=1) as app:
        for number in range(files):
            app.writestr(f"classes{number + 2}.dex", content)


def assets(path: Path, files: int) -> None:
    tiny(path, 1)
    chance = random.Random(0)
    with zipfile.ZipFile(path, "a") as app:
        for number in range(files):
            app.writestr(f"assets/{number}.bin", chance.randbytes(20_000))


if __name__ == "__main__":
    name, amount, target = sys.argv[1:]
    draft = Path(f"{target}.part")
    shutil.rmtree(draft, ignore_errors=True)
    makers = {maker.__name__: maker for maker in (tiny, real, signed, small, code, assets)}
    makers[name](draft, int(amount))
    draft.replace(target)
