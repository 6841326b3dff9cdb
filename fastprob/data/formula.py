"""A table's terms by a formula. formulaic is given clean columns, so that containers and unused categories do not show.

A schema's `formula` holds the `text`, the columns `available` to a dot, the `terms`, whether they are `centred` and
keep `every_level`, what `transforms` such as splines learned, and the `categories` of each factor.
"""

import copy
import math
import re
import warnings
from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from . import levels
from .containers import Array, Column, NoRowsError
from .expressions import Side, formulaic, parse
from .levels import Categorical
from .numeric import Numeric, check_values, numeric, sparse_numeric
from .schema import Schema
from .terms import Coding, Features

_MOST_CROSSED = 100_000  # formulaic makes a pass over the rows for each term of an interaction


def begin(coding: Coding, available: tuple[str, ...]) -> dict[str, Any]:
    """What is known before any rows."""
    if not isinstance(coding.formula, str):
        raise ValueError(f'formula must be text, such as "y ~ x + C(g)", not {coding.formula!r}.')
    if coding.centred and "1" not in parse(coding.formula, available)[1].terms:
        raise ValueError(f"The formula {coding.formula!r} has no intercept, so pass fit_intercept=False too.")
    settings = {"text": coding.formula, "centred": coding.centred, "every_level": coding.every_level}
    return {**settings, "available": available, "terms": [], "transforms": {}, "categories": {}}


def sides(formula: dict[str, Any]) -> tuple[Side | None, Side]:
    return parse(formula["text"], tuple(formula["available"]))


def _materialise(terms: Any, frame: pd.DataFrame, text: str, functions: dict[str, Any], **options: Any) -> Any:
    spec = formulaic.ModelSpec(formula=formulaic.Formula(list(terms)), na_action="ignore", **options)
    try:
        with np.errstate(all="ignore"), warnings.catch_warnings():  # a NaN is reported later, with its row
            warnings.simplefilter("error", formulaic.errors.DataMismatchWarning)
            return spec.get_model_matrix(frame, context={"abs": np.abs, **functions})
    except formulaic.errors.DataMismatchWarning as warning:
        raise ValueError(
            f"Cannot work out the formula {text!r} for these rows, as a factor has a level that it was not fitted "
            f"with, or that is not in its levels=: {str(warning).partition(': ')[2].partition('}')[0]}}}."
        ) from None
    except (formulaic.errors.FormulaicError, ValueError, TypeError) as error:
        raise ValueError(f"Cannot work out the formula {text!r} for these rows: {error}") from None


def response(left: Side, columns: list[Column], text: str) -> Any:
    """The y of a left side that is more than a column's name."""
    read = Features(columns, len(columns[0]), None, frozenset(), drop=True)
    check_values(read.numbers, drop=True)
    coded = {
        name: pd.Categorical.from_codes(column.codes(column.values, "ignore", None), column.values)
        for name, column in read.categoricals.items()
    }
    matrix = _materialise(left.terms, frame := _frame(read.numbers, coded), text, {}, output="pandas")
    if any(matrix.model_spec.transform_state.get(name) for name in matrix if not name.startswith("Q(")):
        raise ValueError(f"The left side of {text!r} depends on all the rows; make it a column first.")
    values = matrix.__wrapped__.mask(frame.isna().any(axis=1), axis=0)  # a comparison would make a null false
    return values.iloc[:, 0].to_numpy() if values.shape[1] == 1 else values


def same_values(a: Any, b: Any) -> bool:
    first, second = (pd.DataFrame(np.asarray(values)) for values in (a, b))
    return bool(first.shape == second.shape and ((first == second) | (first.isna() & second.isna())).all(axis=None))


def _frame(numbers: Numeric, others: dict[Hashable, Any]) -> pd.DataFrame:
    arrays = (np.asarray(chunks[0] if len(chunks) == 1 else np.concatenate(chunks), float) for chunks in numbers.blocks)
    return pd.DataFrame({**dict(zip(numbers.names or (), arrays, strict=True)), **others}, copy=False)


def _refuse_vast_interactions(right: Side, known: dict[Hashable, Array]) -> None:
    for term in right.terms:
        names = [re.sub(r"^C\(`?(.+?)`?[,)].*", r"\1", factor.expr) for factor in term.factors]
        if len(names) > 1 and (count := math.prod(len(known[name]) for name in names if name in known)) > _MOST_CROSSED:
            raise ValueError(
                f"{term} has about {count:,} terms, and the limit for an interaction is {_MOST_CROSSED:,}. "
                "Make the combinations that occur one categorical column, or use by=."
            )


def _without_contrasts(values: Any, contrasts: Any = None, **options: Any) -> Any:
    return formulaic.transforms.C(values, **options)


def _apply(schema: Schema, frame: pd.DataFrame, surveying: bool = False) -> tuple[Any, Schema]:
    """The matrix, and the schema with what was learned, if this is the first time.

    While `surveying` the partitions for levels, contrasts are put off, as they may name a level that is yet to come.
    """
    assert schema.formula
    formula, kind = schema.formula, formulaic.parser.types.Factor.Kind.CATEGORICAL
    _refuse_vast_interactions(sides(formula)[1], schema.levels)
    matrix = _materialise(
        [term for term in sides(formula)[1].terms if formula["centred"] or term != "1"],
        frame,
        formula["text"],
        {"C": _without_contrasts} if surveying else {},
        output="sparse" if schema.levels or sides(formula)[1].has_categories else "pandas",
        ensure_full_rank=not formula["every_level"],
        transform_state=copy.deepcopy(formula["transforms"]),
        encoder_state={name: (kind, {"categories": list(each)}) for name, each in formula["categories"].items()},
    )
    spec, skipped = matrix.model_spec, int(formula["centred"])
    terms = list(spec.column_names[skipped:])
    if not formula["terms"]:
        coded = {name: state["categories"] for name, (each, state) in spec.encoder_state.items() if each is kind}
        learned = {"terms": terms, "transforms": dict(spec.transform_state), "categories": coded}
        schema = replace(schema, features=len(terms), formula=formula | learned)
    elif terms != formula["terms"]:
        raise ValueError(f"The formula gives the terms {terms} for these rows, but had {formula['terms']}.")
    values = matrix.__wrapped__
    return values[:, skipped:] if sparse.issparse(values) else values.iloc[:, skipped:], schema


def _encode_columns(
    numbers: Numeric, categoricals: dict[Hashable, Categorical], schema: Schema, unseen: str, present: Array | None
) -> tuple[Numeric, Schema, bool]:
    """The commonest formula needs no matrix: formulaic only names its terms."""
    assert schema.formula
    contrasts = () if schema.formula["every_level"] else tuple(schema.levels)[not schema.formula["centred"] :]
    schema = schema if schema.formula["terms"] else settle(schema)
    if not categoricals:
        return numbers, schema, False
    for name, column in categoricals.items():
        column.find(schema.levels[name], unseen, present)
    X, voided = levels.encode(
        numbers, categoricals, replace(schema, contrasts=contrasts), "nan" if unseen == "nan" else "ignore"
    )
    return X, schema, voided


def encode(
    numbers: Numeric,
    categoricals: dict[Hashable, Categorical],
    schema: Schema,
    unseen: str,
    present: Array | None,
    partial: bool,
) -> tuple[Numeric, Schema, bool]:
    """As `levels.encode`. Transforms learn from the `present` rows, and `unseen` applies to those."""
    assert schema.formula
    if sides(schema.formula)[1].only_lists_columns and (present is None or present.any()):
        return _encode_columns(numbers, categoricals, schema, unseen, present)
    codes = {name: column.codes(schema.levels[name], unseen, present) for name, column in categoricals.items()}
    void = np.logical_or.reduce([numbers.nulls(), *(column.nulls() for column in categoricals.values())])
    for each in codes.values() if present is None else ():
        void |= each < 0
    used = ~void if present is None else ~void & present
    coded = {name: pd.Categorical.from_codes(each, schema.levels[name]) for name, each in codes.items()}
    frame, marks = _frame(numbers, coded), np.where(void, np.nan, 0.0)
    if not used.any():
        if not schema.features:
            raise NoRowsError("X has no usable rows to work the formula out on.")
        return numeric(np.broadcast_to(marks[:, None], (len(marks), schema.features)), "X"), schema, True
    matrix, schema = _apply(schema, frame if used.all() else frame[used], partial and not schema.formula["terms"])
    is_sparse = sparse.issparse(matrix)
    if schema.features and not used.all():  # a row that does not count repeats another, so that it holds nothing bad
        matrix = (matrix.tocsr() if is_sparse else matrix.to_numpy(float))[np.maximum(np.cumsum(used) - 1, 0)]
        first = sparse.eye_array(1, schema.features)
        matrix = matrix + (sparse.csr_array(marks[:, None]) @ first if is_sparse else marks[:, None])
    X = sparse_numeric(matrix, "X") if is_sparse else numeric(matrix, "X")
    X.names = tuple(schema.terms())
    return X, schema, bool(void.any())


def without_terms(schema: Schema) -> Schema:
    """One from which another partition takes its kinds of column, and finds terms of its own."""
    assert schema.formula
    return replace(schema, features=0, formula=schema.formula | {"terms": [], "transforms": {}, "categories": {}})


def unite(first: Schema, second: Schema) -> Schema:
    """With the levels of both. Its terms are out of date until it is settled."""
    ours, theirs = first.formula, second.formula
    assert ours
    assert theirs
    if repr(ours["transforms"]) != repr(theirs["transforms"]):
        learned = ", ".join(name for name, state in theirs["transforms"].items() if state)
        raise ValueError(f"{learned} would have to learn from all the rows at once; make it a column first.")
    categories = {name: sorted({*each, *theirs["categories"][name]}) for name, each in ours["categories"].items()}
    return replace(first, levels=first.united_levels(second.levels), formula=ours | {"categories": categories})


def settle(schema: Schema) -> Schema:
    """With the terms that all its levels give."""
    assert schema.formula
    coded = {name: pd.Categorical([], each) for name, each in schema.levels.items()}
    frame = pd.DataFrame({name: coded.get(name, np.empty(0)) for name in schema.names or ()})
    return _apply(replace(schema, formula=schema.formula | {"terms": []}), frame)[1]
