"""Categorical and text columns as terms."""

import re
from collections.abc import Hashable, Iterable

import numpy as np

from fastprob_kernels.source import NO_TERM, NULL_TERM

from .containers import Array, Column, Plain, as_argument, holds_objects
from .entries import from_codes, gap
from .grouping import Grouping
from .keys import find, key_columns, show
from .numeric import Numeric
from .schema import Schema

_AS_LEVELS = "If its values are categories, give it a categorical dtype"
_MONTH = "(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_LOOKALIKES = (
    (
        re.compile(
            r"\s*(\d{4}[-/]\d\d?[-/]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{2,4}"
            rf"|\d\d?[- ]{_MONTH}[- ]\d{{2,4}}|{_MONTH} \d\d?,? \d{{4}})([T ].*)?"
        ),
        "dates",
        "Convert it to numbers, such as the days since a start",
    ),
    (
        re.compile(r"[\s(]*[-+\u2212]?[$€£¥]?\s*[-+]?[.,]?\d[\d\s.,_']*([eE][-+]?\d+)?\s*[%$€£¥]?[\s)]*"),
        "numbers",
        "Convert it to numbers",
    ),
)
_CURES = {
    "raise": 'which was not seen in fitting. Fit on rows of it too, or pass unseen="nan" to predict NaN for it.',
    "fixed": "but a formula's terms are fixed by its first rows. Start with rows of every level, or use no formula.",
}
_FEW_LEVELS = 20  # up to this many are never taken for identifiers


def is_categorical(column: Column) -> bool:
    if isinstance(column, Plain):
        return False
    import narwhals as nw

    if holds_objects(column):
        import pandas as pd

        kind = pd.api.types.infer_dtype(column.to_native())
        return bool(kind == "string" or (kind.startswith("mixed") and any(isinstance(v, str) for v in column)))
    return column.dtype in (nw.Categorical, nw.Enum) or (
        column.dtype == nw.String and column.null_count() < max(len(column), 1)
    )


def check_text(label: str, levels: Array, rows: int) -> None:
    """Refuse text that was hardly meant as categories. A categorical dtype says that it was, and is not checked."""
    sample = levels[:: len(levels) // 256 + 1].tolist()
    for pattern, kind, cure in _LOOKALIKES:
        found = [level for level in sample if isinstance(level, str) and pattern.fullmatch(level)]
        if found and 2 * len(found) >= len(sample):
            raise ValueError(f"{label} holds text that looks like {kind}, such as {found[0]!r}. {cure}. {_AS_LEVELS}.")
    if len(levels) > _FEW_LEVELS and 2 * len(levels) > rows:
        raise ValueError(
            f"{label} has {len(levels):,} different values in {rows:,} rows, such as {show(levels[0])}, so it looks "
            f"like an identifier or free text. Leave it out. {_AS_LEVELS}."
        )


class Categorical:
    """One batch's values of a column."""

    def __init__(self, column: Column, drop: bool, declared: bool) -> None:
        import narwhals as nw

        self.label, self.rows = f"Column {column.name!r} of X", len(column)
        self.declared = declared or (not isinstance(column, Plain) and column.dtype in (nw.Categorical, nw.Enum))
        self._grouping = Grouping(key_columns(as_argument(column), self.label))
        self.values, self.null_row = self._grouping.keys, self._grouping.null_row
        if self.null_row is not None and not drop:
            raise ValueError(
                f"X has a NaN or null in column {column.name!r}, row {self.null_row}. "
                'Pass missing="drop" to leave such rows out.'
            )

    def nulls(self) -> Array:
        return self._grouping.expand(0) < 0

    def levels(self, present: Array | None) -> Array:
        """The values in the rows that count."""
        if present is None:
            return self.values
        codes = self._grouping.expand(np.arange(len(self.values)))[present]
        return np.asarray(self.values[np.bincount(codes, minlength=len(self.values)) > 0])

    def find(self, levels: Array, unseen: str, present: Array | None = None) -> Array:
        """Each value's position among the levels, or -1 if `unseen` is "nan" or "ignore"."""
        found = find(levels, self.values, self.label)
        if unseen in _CURES and (found < 0).any():
            new = self.levels(present)
            if len(new := new[find(levels, new, self.label) < 0]):
                others = f" (and {len(new) - 1:,} more)" if len(new) > 1 else ""
                raise ValueError(f"{self.label} holds the level {show(new[0])}{others}, {_CURES[unseen]}")
        return found

    def codes(self, levels: Array, unseen: str, present: Array | None) -> Array:
        return self._grouping.expand(self.find(levels, unseen, present))

    def write_terms(self, terms: Array, codes: Array) -> None:
        """Give each row the entry of `terms` for its value."""
        term_of = self._grouping.expander(terms - NULL_TERM - 1)  # a null comes out as -1
        for at in range(0, self.rows, 2**16):
            np.add(term_of(at, min(at + 2**16, self.rows)), NULL_TERM + 1, out=codes[at : at + 2**16], casting="unsafe")


def with_reference(names: Iterable[Hashable], every_level: bool, centred: bool) -> tuple[Hashable, ...]:
    """The categorical columns whose first level has no term. With no intercept, the first column stands in for one."""
    return () if every_level else tuple(names)[not centred :]


def encode(
    numbers: Numeric,
    categoricals: dict[Hashable, Categorical],
    schema: Schema,
    unseen: str,
    present: Array | None = None,
) -> tuple[Numeric, bool]:
    """The terms of all the columns; and is some row null for an unseen level? Only `present` rows can raise."""
    rows, blocks, voided = numbers.shape[0], [], False
    codes, dense = np.empty((len(categoricals), rows), np.int32), iter(numbers.blocks)
    lines, places = iter(codes), schema.places()
    for name, place in places.items():
        if (column := categoricals.get(name)) is None:
            blocks.append(next(dense))
            continue
        found = column.find(schema.levels[name], unseen, present)
        terms, void = found + place.stop - len(schema.levels[name]), (found < 0) & (unseen == "nan")
        column.write_terms(np.where(void, NULL_TERM, np.where(terms < place.start, NO_TERM, terms)), next(lines))
        blocks += [gap(rows, len(place))] * bool(place)
        voided |= bool(void.any())
    names = tuple(name for name, place in places.items() for _ in place)
    return Numeric("X", blocks, (rows, schema.features), names, from_codes(codes)), voided
