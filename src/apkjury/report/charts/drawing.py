"""Drawing charts now, so that a page needs no chart library, which is 900 kB.

vl-convert runs Vega in V8, which aborts its process where it cannot reserve tens of gigabytes of
addresses, as under `ulimit -v`. So it gets a process of its own.
"""

import json
import subprocess
import sys
from collections.abc import Sequence

from apkjury.report.charts.parts import CONFIG, Spec

_PROGRAM = """
import json, sys, vl_convert
specs = json.load(sys.stdin)
json.dump([vl_convert.vegalite_to_svg(spec, allowed_base_urls=[]) for spec in specs], sys.stdout)
"""


def draw(specs: Sequence[Spec]) -> list[str] | None:
    """Each chart as SVG, or None if the system ended the process."""
    # -P keeps the working folder, which may hold anything, off the import path.
    painter = subprocess.run(
        [sys.executable, "-P", "-c", _PROGRAM],
        input=json.dumps([spec | {"config": CONFIG} for spec in specs]).encode(),
        capture_output=True,
    )
    if painter.returncode > 0:
        raise RuntimeError(painter.stderr.decode(errors="replace"))
    return None if painter.returncode else list(json.loads(painter.stdout))
