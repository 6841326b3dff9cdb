"""The disk cache of compiled kernels, on a copy of the compiler with one tiny kernel."""

import os
import shutil
import sys
from pathlib import Path

import pytest

import fastprob_kernels
from fastprob_kernels.compiler import _announce
from tests.helpers import python

KERNELS = """
from .compiler import Floats1, helper, kernel

@helper
def _at(values, index):
    return values[index]

@kernel
def pick(values: Floats1, index: int) -> float:
    return _at(values, index)
"""
# Each call is as a new process's would be, but for the time that importing Numba takes.
START = """
import numpy as np
from pathlib import Path
from fastprob_kernels import compiler, tiny

def run():
    compiled = compiler.compile_kernel(tiny.pick.__wrapped__)
    assert compiled(np.arange(3.0), 2) == 2.0
    print("loaded" if compiled.stats.cache_hits else "compiled")
"""
posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX")


@pytest.fixture
def run(tmp_path):
    (package := tmp_path / "fastprob_kernels").mkdir()
    for name in ("__init__", "compiler", "routines"):
        shutil.copy(Path(fastprob_kernels.__file__).with_name(f"{name}.py"), package)
    (package / "tiny.py").write_text(KERNELS)
    environment = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")}
    return lambda *arguments, **more: python(*arguments, cwd=tmp_path, env=environment | more).split()


def test_a_damaged_cache_is_rewritten(run):
    program = """
run()
for pattern in ("*.nbi", "*.nbc"):
    for damage in (lambda data: b"", lambda data: data[: len(data) // 2], lambda data: b"nonsense"):
        (path,) = Path().rglob(pattern)
        path.write_bytes(damage(path.read_bytes()))
        run()
        run()
"""
    assert run("-c", START + program) == ["compiled"] + ["compiled", "loaded"] * 6


@posix
def test_a_full_disk_only_costs_the_cache(run):
    program = """
import resource
for room in (0, 3000, resource.RLIM_INFINITY):  # for nothing, for the index alone, and for all
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, resource.RLIM_INFINITY))
    run()
run()
(path,) = Path().rglob("*.nbi")
path.write_bytes(b"")
resource.setrlimit(resource.RLIMIT_FSIZE, (0, resource.RLIM_INFINITY))
run()
"""
    assert run("-c", START + program) == ["compiled"] * 3 + ["loaded", "compiled"]


def test_a_read_only_install_caches_at_home_or_not_at_all(run, tmp_path):
    """A file in a folder's place stops even the superuser from writing there."""
    for name in ("fastprob_kernels/__pycache__", "blocked"):
        (tmp_path / name).touch()
    for home, second in (("blocked", "compiled"), ("home", "loaded")):
        homes = dict.fromkeys(("HOME", "XDG_CACHE_HOME"), str(tmp_path / home))
        assert run("-c", START + "run(); run()", **homes) == ["compiled", second]


def test_bounds_checks_reach_the_routines(run):
    program = "try: tiny.pick(np.arange(9.0)[:3], 3)\nexcept IndexError: print('caught')"
    assert run("-c", START + program, NUMBA_BOUNDSCHECK="1") == ["caught"]


def test_warming_up_leaves_nothing_to_compile(run):
    assert run("-m", "fastprob.warmup", OMP_NUM_THREADS="1")[:4] == ["1", "kernels", "are", "ready,"]
    assert run("-c", START + "run()") == ["loaded"]


@posix
def test_a_terminal_is_told_of_compiling_once(run, tmp_path):
    program = """
import os, sys
ours, theirs = os.openpty()
sys.stderr = open(theirs, "w")
run()
compiler.compile_kernel(tiny.pick.__wrapped__, "again")
compiler._announce.cache_clear()
run()
print("end", file=sys.stderr, flush=True)
shown = b""
while b"end" not in shown:
    shown += os.read(ours, 999)
print(shown.count(b"fastprob is compiling"))
"""
    assert run("-c", START + program) == ["compiled", "loaded", "1"]


def test_a_log_is_not_told(capsys):
    _announce.__wrapped__()
    assert capsys.readouterr() == ("", "")
