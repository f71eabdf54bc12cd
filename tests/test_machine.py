"""CPU quotas, and a compile cache that is stale, damaged, full or impossible."""

import os
import subprocess
import sys

import pytest

from apkjury import cores
from apkjury.errors import UserError
from apkjury.memory import require_memory


@pytest.mark.parametrize(
    ("own", "files", "expected"),
    [
        ("0::/", {"cpu.max": "150000 100000"}, 2),
        ("0::/", {"cpu.max": "max 100000"}, 64),
        ("0::/a/b", {"a/cpu.max": "50000 100000", "a/b/cpu.max": "400000 100000"}, 1),
        (
            "5:memory:/x\n4:cpu,cpuacct:/docker/1f",
            {"cpu,cpuacct/cpu.cfs_quota_us": "300000", "cpu,cpuacct/cpu.cfs_period_us": "100000"},
            3,
        ),
        ("4:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 64),
        ("", {}, 64),
    ],
)
def test_a_cpu_quota_bounds_the_cores(own, files, expected, tmp_path, monkeypatch):
    for name, text in (files | {"own": own}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(cores, "CGROUPS", tmp_path)
    monkeypatch.setattr(cores, "OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64))
    assert cores.available_cores() == expected


INNER = "from apkjury.jit import compiled\n@compiled\ndef inner(x):\n    return x + {}\n"
OUTER = (
    "from apkjury.jit import compiled\nfrom apkjury.callee import inner\n"
    "@compiled\ndef outer(x):\n    return 2 * inner(x)\n"
)


@pytest.fixture
def call(tmp_path):
    """Call `outer(1)` in a new process: its result, and how often the cache served."""
    (tmp_path / "callee.py").write_text(INNER.format(1))
    (tmp_path / "caller.py").write_text(OUTER)

    def in_a_process(before="pass", **variables):
        program = (
            f"import apkjury; apkjury.__path__.append({str(tmp_path)!r}); {before}\n"
            "from apkjury.caller import outer\n"
            "print(outer(1), sum(outer.stats.cache_hits.values()))"
        )
        environment = os.environ | {"NUMBA_CACHE_DIR": ""} | variables
        printed = subprocess.check_output([sys.executable, "-B", "-c", program], env=environment)
        return tuple(map(int, printed.split()))

    return in_a_process


def test_the_cache_serves_until_a_called_file_changes_or_it_is_damaged(call, tmp_path):
    assert call() == (4, 0)
    assert call() == (4, 1)
    (tmp_path / "callee.py").write_text(INNER.format(2))
    assert call() == (6, 0)
    for file in tmp_path.glob("__pycache__/*.nbc"):
        content = file.read_bytes()
        file.write_bytes(content[:200] + bytes(100) + content[300:])
    assert call() == (6, 0)


def test_code_runs_where_no_cache_can_be_written(call, tmp_path):
    full_disk = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))"
    assert call(full_disk) == (4, 0)
    (tmp_path / "__pycache__").rmdir()
    (tmp_path / "__pycache__").touch()
    assert call(XDG_CACHE_HOME=str(tmp_path / "__pycache__")) == (4, 0)


def test_a_container_limits_the_free_memory(tmp_path, monkeypatch):
    (tmp_path / "own").write_text("0::/")
    (tmp_path / "memory.max").write_text(str(1 << 30))
    monkeypatch.setattr(cores, "CGROUPS", tmp_path)
    monkeypatch.setattr(cores, "OWN_CGROUPS", tmp_path / "own")
    with pytest.raises(UserError, match=r"Loading needs 1\.0 GB"):
        require_memory(1 << 30, "Loading")


CAPPED = """
import resource, sys, apkjury.__main__ as program, apkjury.cli.main as cli
resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))
def main():
    import polars as pl
    {}
cli.main = main
program.run()
"""


@pytest.mark.parametrize(
    ("work", "status"), [("pl.int_range(2**31, eager=True)", 2), ("sys.exit(3)", 3)]
)
def test_a_library_that_aborts_under_a_memory_cap_gives_a_clear_error(work, status):
    few_threads = {"RUST_BACKTRACE": "1", "POLARS_MAX_THREADS": "2", "OPENBLAS_NUM_THREADS": "1"}
    command = [sys.executable, "-c", CAPPED.format(work)]
    run = subprocess.run(command, capture_output=True, text=True, env=os.environ | few_threads)
    assert run.returncode == status
    assert ("limit of 2.0 GB" in run.stderr) == (status == 2)
    assert "stack backtrace" not in run.stderr
