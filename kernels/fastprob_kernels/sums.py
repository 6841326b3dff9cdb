"""Records that are plain sums, and the discounts that make rows fade."""

import math

import numpy as np

from .compiler import Event, Flags1, Floats1, Floats2, GivenFloats2, Indices, Ints1, kernel


@kernel
def add_by_group(groups: Ints1, columns: Floats2, sums: Floats2) -> int:
    """sums[groups[i]] += columns[:, i]. A negative group is passed over."""
    for i in range(len(groups)):
        if groups[i] >= 0:
            group = np.uint64(groups[i])
            for j in range(len(columns)):
                sums[group, j] += columns[j, i]
    return 0


@kernel
def count_outcomes(codes: Indices, outcomes: Event, kinds: int, counts: Indices) -> int:
    """counts[codes[i] * kinds + outcomes[i]] += 1. Returns 1 unless every outcome is a whole number below `kinds`."""
    sound = True
    for i in range(np.uint64(len(outcomes))):
        outcome = np.uint64(np.intp(outcomes[i] if 0.0 <= outcomes[i] < kinds else 0.0))
        sound &= outcomes[i] == np.intp(outcome)
        counts[np.uint64(codes[i]) * np.uint64(kinds) + outcome] += np.uint32(1)
    return 0 if sound else 1


@kernel
def merge_sums(targets: Ints1, others: GivenFloats2, records: Floats2, width: int) -> int:
    for i in range(len(targets)):
        for j in range(others.shape[1]):
            records[targets[i], j] += others[i, j]
    return 0


@kernel
def discount_rows(
    starts: Ints1,
    stops: Ints1,
    clocks: Floats1,
    totals: Floats1,
    order: Indices,
    present: Flags1,
    times: Floats1,
    rate: float,
    discounts: Floats1,
) -> int:
    """Each present row's discount, exp(-rate * age), and each group's total of them.

    Age runs to the group's clock, which is its latest time or, if there are no times, its number of rows.
    """
    for group in range(len(starts)):
        clock, total = -np.inf if len(times) else 0.0, 0.0
        for position in range(starts[group], stops[group]):
            row = np.intp(order[position]) if len(order) else position
            if present[row]:
                clock = max(clock, times[row]) if len(times) else clock + 1.0
                discounts[row] = times[row] if len(times) else clock
        for position in range(starts[group], stops[group]):
            row = np.intp(order[position]) if len(order) else position
            if present[row]:
                discounts[row] = math.exp(rate * (discounts[row] - clock))
                total += discounts[row]
        clocks[group], totals[group] = clock, total
    return 0
