"""Finding which rows share a key. A key is a row of 64-bit words."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from .compiler import GivenInts2, Indices, Ints1, Ints2, allocator, inline, kernel
from .simd import I64, Builder, Value, instruction, prefetch

_AHEAD = 16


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
def _same(words: GivenInts2, a: int, b: int) -> bool:
    for k in range(words.shape[1]):  # noqa: SIM110 (Numba has no generators)
        if words[a, k] != words[b, k]:
            return False
    return True


@kernel
def find_runs(words: GivenInts2, start: int, stop: int, heads: Ints1) -> tuple[int, int]:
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
def _fingerprint(words: GivenInts2, row: int) -> np.uint64:
    """One to one for a key of one word. Its high bits are the well-mixed ones."""
    mixed = np.uint64(0)
    for k in range(words.shape[1]):
        mixed = (mixed ^ np.uint64(words[row, k])) * np.uint64(0x9E3779B97F4A7C15)
        mixed = (mixed ^ (mixed >> np.uint64(32))) * np.uint64(0xD6E8FEB86659FD93)
    return mixed


@allocator
def _rehash(table: Ints2, bits: int) -> Ints2:
    larger = np.zeros((1 << bits, 2), np.int64)
    for old in range(len(table)):
        if table[old, 1]:
            slot = np.int64(np.uint64(table[old, 0]) >> np.uint64(64 - bits))
            while larger[slot, 1]:
                slot = (slot + 1) & (len(larger) - 1)
            larger[slot, 0], larger[slot, 1] = table[old, 0], table[old, 1]
    return larger


@kernel
def number_keys(words: GivenInts2, codes: Indices, firsts: Ints1, counts: Ints1) -> int:
    """Number keys as they first appear, noting each one's first row and count. Returns how many there are."""
    bits, found = 8, 0
    table = np.zeros((1 << bits, 2), np.int64)  # fingerprint, code + 1
    for block in range(0, len(words), 64):
        if 2 * (found + 64) > len(table):
            bits += 2 if bits < 16 else 1
            table = _rehash(table, bits)
        shift = np.uint64(64 - bits)
        for row in range(block, min(block + 64, len(words))):
            prefetch(table.ctypes.data + 16 * (_fingerprint(words, min(row + _AHEAD, len(words) - 1)) >> shift))
            mixed = _fingerprint(words, row)
            slot, fingerprint = np.int64(mixed >> shift), np.int64(mixed)
            while True:
                code = table[slot, 1] - 1
                if code < 0:
                    code, found = found, found + 1
                    table[slot, 0], table[slot, 1], firsts[code], counts[code] = fingerprint, found, row, 0
                    break
                if table[slot, 0] == fingerprint and (words.shape[1] == 1 or _same(words, row, firsts[code])):
                    break
                slot = (slot + 1) & (len(table) - 1)
            codes[row] = code
            counts[code] += 1
    return found


@kernel
def place_rows(codes: Indices, start: int, cursors: Indices, order: Indices) -> int:
    """The scatter of a counting sort: each row goes to its code's cursor, which moves on."""
    for row in range(len(codes)):
        prefetch(order.ctypes.data + 4 * np.int64(cursors[codes[min(row + _AHEAD, len(codes) - 1)]]))
        code = codes[row]
        order[cursors[code]] = start + row
        cursors[code] += 1
    return 0
