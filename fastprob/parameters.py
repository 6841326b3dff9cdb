"""Checking the parameters that many models share."""

import math
import numbers
from collections.abc import Callable
from typing import Any, Literal, TypeAlias

Unseen: TypeAlias = Literal["raise", "nan"]


def check_number(name: str, value: Any, allowed: Callable[[Any], bool], meaning: str) -> float:
    if not (type(value) in (float, int) or isinstance(value, numbers.Real)) or not allowed(value):
        raise ValueError(f"{name} must be {meaning}, not {value!r}.")
    return float(value)


def check_unseen(unseen: Any) -> None:
    if unseen not in ("raise", "nan"):
        raise ValueError(f'unseen must be "raise" or "nan", not {unseen!r}.')


def check_level(level: Any) -> float:
    return check_number("level", level, lambda level: 0 < level < 1, "between 0 and 1")


def check_alpha(alpha: Any) -> float:
    return check_number("alpha", alpha, lambda alpha: 0 <= alpha < math.inf, "a finite number, at least 0")


def check_l1_ratio(ratio: Any) -> float:
    return check_number("l1_ratio", ratio, lambda ratio: 0 <= ratio <= 1, "between 0 and 1")


def check_max_iter(limit: Any) -> int:
    limit = check_number("max_iter", limit, lambda n: 1 <= n < math.inf and n % 1 == 0, "a positive integer")
    return int(min(limit, 2**31))


def check_fit_intercept(fit_intercept: Any) -> None:
    if fit_intercept not in (True, False):
        raise ValueError(f"fit_intercept must be True or False, not {fit_intercept!r}.")
