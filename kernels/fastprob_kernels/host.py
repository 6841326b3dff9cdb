"""Vector width and register tile for the processor that Numba compiles for."""

import platform

from numba.core import codegen, config


def register_shape(machine: str, features: str) -> tuple[int, int]:
    """Float64 lanes in a register, and the side of the largest tile of sums that stays in registers."""
    enabled = features.split(",")
    if "+avx512f" in enabled:
        return 8, 4
    if "+avx" in enabled:
        return 4, 3
    return 2, 4 if machine.lower() in ("aarch64", "arm64") else 3


_features = codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
LANES, TILE = register_shape(platform.machine(), _features)
