import os
import platform
import shutil
from pathlib import Path

import pytest

import fastprob_kernels
from fastprob_kernels import host
from tests.helpers import python

AVX2 = "+avx,+avx2,+fma,+sse2,+sse3,+ssse3,+sse4.1,+sse4.2"
ANSWERS = [
    "tests/test_moments.py",
    "tests/linear/test_accuracy.py",
    "tests/linear/test_bayesian.py",
    "tests/linear/test_regression.py",
    "tests/glm/test_logistic.py",
    "tests/glm/test_families.py",
    "tests/rolling",
    "tests/kernels/test_vecmath.py",
    "tests/kernels/test_source.py",
    "tests/kernels/test_strips.py",
]


@pytest.mark.parametrize(
    ("machine", "features", "shape"),
    [
        ("x86_64", "+avx,+avx512f", (8, 4)),
        ("AMD64", "+avx,-avx512f", (4, 3)),
        ("x86_64", "", (2, 3)),
        ("arm64", "+neon", (2, 4)),
    ],
)
def test_registers_follow_the_host(machine, features, shape):
    assert host.register_shape(machine, features) == shape


@pytest.mark.parametrize(
    ("cpu", "features", "lanes"), [("haswell", AVX2, 4), ("generic", "", 2)], ids=["avx2", "generic"]
)
def test_other_processors_give_the_same_answers(cpu, features, lanes):
    if features and (platform.machine() not in ("x86_64", "AMD64") or lanes >= host.LANES):
        pytest.skip("this processor has no AVX2, or nothing wider")
    environment = {**os.environ, "NUMBA_CPU_NAME": cpu, "NUMBA_CPU_FEATURES": features}
    assert python("-c", "from fastprob_kernels.host import LANES; print(LANES)", env=environment) == f"{lanes}\n"
    assert "passed" in python("-m", "pytest", "-q", "-x", "-k", "not ten_million", *ANSWERS, env=environment)


def test_the_cache_is_used_but_never_stale(tmp_path):
    package = shutil.copytree(
        Path(fastprob_kernels.__file__).parent, tmp_path / "copied", ignore=shutil.ignore_patterns("__pycache__")
    )
    (package / "caller.py").write_text("from .callee import VALUE\ndef answer(x: int) -> int:\n    return x + VALUE\n")
    program = (
        "from copied import caller, compiler; f = compiler.compile_kernel(caller.answer);"
        "print(f(0), len(f.stats.cache_hits))"
    )

    def run(value):
        (package / "callee.py").write_text(f"VALUE = {value}\n")
        return python("-B", "-c", program, cwd=tmp_path).split()

    assert [run(1), run(1), run(2)] == [["1", "0"], ["1", "1"], ["2", "0"]]
