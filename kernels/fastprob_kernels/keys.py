"""Finding which rows share a key. A key is a row of 64-bit words."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from .compiler import GivenInts2, Indices, Ints1, Ints2, inline, kernel
from .simd import I64, Builder, Value, instruction, prefetch

_AHEAD = 16  # rows, to prefetch for


@instruction(types.uint64, None, types.intp, types.intp)
def differences(builder: Builder, flat: Any, a: Value, b: Value) -> Value:
    """Bit k is set if flat[a + k] != flat[b + k], for 64 values of k."""
    pointer = ir.VectorType(I64, 64).as_pointer()
    sides = [builder.load(builder.bitcast(builder.gep(flat.data, [at]), pointer), align=1) for at in (a, b)]
    return builder.bitcast(builder.icmp_signed("!=", *sides), I64)


@instruction(types.uint64, types.uint64)
def trailing_zeros(builder: Builder, bits: Value) -> Value:
    return builder.cttz(bits, ir.IntType(1)(0))


@inline
def _same(words: GivenInts2, a: Any, b: Any) -> bool:
    for k in range(words.shape[1]):  # noqa: SIM110 (Numba has no generators)
        if words[a, k] != words[b, k]:
            return False
    return True


@kernel
def find_runs(words: GivenInts2, start: int, stop: int, heads: Indices) -> tuple[int, int]:
    """List the rows that differ from the one before, and count them. Gives up with -1 on keys in no order.

    Also returns how many times the key fell.
    """
    found, falls, width, flat = 0, 0, words.shape[1], words.reshape(-1)
    if start == 0:
        heads[0], found = 0, 1
    # Each word is compared with the word a row before it, 64 at a time into a bit mask.
    for block in range(max(start, 1) * width, stop * width, 64):
        changed = np.uint64(0)
        if block + 64 <= stop * width:
            changed = differences(flat, block, block - width)
        else:
            for at in range(block, stop * width):
                changed |= np.uint64(flat[at] != flat[at - width]) << np.uint64(at - block)
        while changed:
            at = block + int(np.intp(trailing_zeros(changed)))
            row = at if width == 1 else at // width
            if not found or heads[found - 1] != row:
                heads[found], found, falls = row, found + 1, falls + (flat[at] < flat[at - width])
            changed &= changed - np.uint64(1)
        if 8 * falls * width > block - start * width + 1024 * width:
            return -1, falls
    return found, falls


@inline
def _mix(mixed: np.uint64, word: int) -> np.uint64:
    """One to one in the word. The result's high bits are the well-mixed ones."""
    mixed = (mixed ^ np.uint64(word)) * np.uint64(0x9E3779B97F4A7C15)
    return (mixed ^ (mixed >> np.uint64(32))) * np.uint64(0xD6E8FEB86659FD93)


@kernel
def rehash(table: Ints2, larger: Ints2) -> int:
    shift = np.uint64(64) - trailing_zeros(len(larger))
    for old in range(len(table)):
        if table[old, 1]:
            slot = np.int64(np.uint64(table[old, 0]) >> shift)
            while larger[slot, 1]:
                slot = (slot + 1) & (len(larger) - 1)
            larger[slot, 0], larger[slot, 1] = table[old, 0], table[old, 1]
    return 0


@inline
def _fingerprint_block(words: GivenInts2, block: int, table: Ints2, shift: np.uint64, fingerprints: Ints2) -> None:
    side, count, width = np.uint64(block >> 6 & 1), np.uint64(max(min(64, len(words) - block), 0)), words.shape[1]
    if width == 1:
        for k in range(count):
            fingerprints[side, k] = _mix(np.uint64(0), words[np.uint64(block) + k, 0])
    else:
        for k in range(count):
            mixed = np.uint64(0)
            for j in range(width):
                mixed = _mix(mixed, words[np.uint64(block) + k, j])
            fingerprints[side, k] = mixed
    for k in range(count if len(table) > 2**14 else np.uint64(0)):
        prefetch(table.ctypes.data + 16 * (np.uint64(fingerprints[side, k]) >> shift))


@kernel
def number_keys(
    words: GivenInts2, codes: Indices, firsts: Indices, table: Ints2, done: int, found: int, room: int
) -> tuple[int, int]:
    """Number keys as they first appear, noting each one's first row. Returns the rows done, and the keys found.

    It stops early rather than put more than `room` keys in the table, whose slots are (fingerprint, code + 1).
    """
    single, fingerprints = words.shape[1] == 1, np.empty((2, 64), np.int64)
    shift, wrap = np.uint64(64) - trailing_zeros(len(table)), np.uint64(len(table) - 1)
    _fingerprint_block(words, done, table, shift, fingerprints)
    for block in range(done, len(words), 64):
        if found + 64 > room:
            return block, found
        _fingerprint_block(words, block + 64, table, shift, fingerprints)
        # Most keys are in their first slot. Those are settled with no branch, and a bit mask notes the rest.
        side, count, left = np.uint64(block >> 6 & 1), np.uint64(min(64, len(words) - block)), np.uint64(0)
        for k in range(count):
            slot = np.uint64(fingerprints[side, k]) >> shift
            codes[np.uint64(block) + k] = table[slot, 1] - 1
            left |= np.uint64((table[slot, 0] != fingerprints[side, k]) | (table[slot, 1] == 0) | (not single)) << k
        while left:
            k = trailing_zeros(left)
            fingerprint, row, left = fingerprints[side, k], np.uint64(block) + k, left & (left - np.uint64(1))
            slot = np.uint64(fingerprint) >> shift
            while True:
                code = table[slot, 1] - 1
                if code < 0:
                    code, found = found, found + 1
                    table[slot, 0], table[slot, 1], firsts[code] = fingerprint, found, row
                    break
                if table[slot, 0] == fingerprint and (single or _same(words, row, firsts[code])):
                    break
                slot = (slot + np.uint64(1)) & wrap
            codes[row] = code
    return len(words), found


@kernel
def look_up(codes: Indices, values: Ints1, result: Ints1) -> int:
    for row in range(len(codes)):
        result[row] = values[codes[row]]
    return 0


@kernel
def count_codes(codes: Indices, counts: Indices) -> int:
    for code in codes:
        counts[code] += 1
    return 0


@kernel
def place_rows(codes: Indices, start: int, cursors: Indices, order: Indices) -> int:
    """The scatter of a counting sort: each row goes to its code's cursor, which moves on."""
    for row in range(len(codes)):
        prefetch(order.ctypes.data + 4 * np.int64(cursors[codes[min(row + _AHEAD, len(codes) - 1)]]))
        code = codes[row]
        order[cursors[code]] = start + row
        cursors[code] += 1
    return 0
