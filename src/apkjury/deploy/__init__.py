"""Federations across machines, on Flower. The public names are listed in `__init__.pyi`."""

from importlib.util import find_spec

import lazy_loader

from apkjury.errors import require

require(
    find_spec("flwr") and find_spec("filelock"),
    "Federations across machines need the deploy extra. "
    "In apkjury's folder, run: pip install '.[deploy]'",
)
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
