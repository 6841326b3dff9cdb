"""A table's terms by a formula. formulaic is given clean columns, so that containers and unused categories do not show.

A schema's `formula` holds the `text`, the columns `available` to a dot, the `terms`, whether they are `centred` and
keep `every_level`, what `transforms` such as splines learned, and the `categories` of each factor. An older file's is
`lenient`: a NaN in a calculation does not make its row null.
"""

import copy
import math
import re
import warnings
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from . import levels
from .containers import Array, Column, NoRowsError
from .expressions import Side, formulaic, parse
from .interactions import multiply_out
from .numeric import Numeric, check_values, numeric, sparse_numeric
from .schema import Schema
from .terms import Coding, Features

_MOST_CROSSED = 100_000  # terms of an interaction, each of which formulaic builds in Python
_CODED = formulaic.parser.types.Factor.Kind.CATEGORICAL


def begin(coding: Coding, available: tuple[str, ...]) -> dict[str, Any]:
    """What is known before any rows."""
    if not isinstance(coding.formula, str):
        raise ValueError(f'formula must be text, such as "y ~ x + C(g)", not {coding.formula!r}.')
    if re.search(r"\bexp10\s*\(", coding.formula):  # a saved model that has it must go on predicting as it was fitted
        raise ValueError("formulaic's exp10(x) is the tenth power of x. Write I(10.0 ** x), or I(x ** 10).")
    if coding.centred and "1" not in parse(coding.formula, available)[1].terms:
        raise ValueError(f"The formula {coding.formula!r} has no intercept, so pass fit_intercept=False too.")
    settings = {"text": coding.formula, "centred": coding.centred, "every_level": coding.every_level}
    return {**settings, "available": available, "terms": [], "transforms": {}, "categories": {}}


def sides(formula: dict[str, Any]) -> tuple[Side | None, Side]:
    return parse(formula["text"], tuple(formula["available"]))


@contextmanager
def _working_out(text: str) -> Iterator[None]:
    try:
        with np.errstate(all="ignore"), warnings.catch_warnings():  # a NaN is reported later, with its row
            warnings.simplefilter("error", formulaic.errors.DataMismatchWarning)
            yield
    except formulaic.errors.DataMismatchWarning as warning:
        raise ValueError(
            f"Cannot work out the formula {text!r} for these rows, as a factor has a level that it was not fitted "
            f"with, or that is not in its levels=: {str(warning).partition(': ')[2].partition('}')[0]}}}."
        ) from None
    except (formulaic.errors.FormulaicError, ValueError, TypeError, ArithmeticError) as error:
        hint = " For a power, write ** in place of ^." if "xor" in str(error) else ""
        raise ValueError(f"Cannot work out the formula {text!r} for these rows: {error}{hint}") from None


def _materialise(terms: Any, frame: pd.DataFrame, text: str, functions: dict[str, Any], **options: Any) -> Any:
    spec = formulaic.ModelSpec(formula=formulaic.Formula(list(terms)), na_action="ignore", **options)
    with _working_out(text):
        return spec.get_model_matrix(frame, context={"abs": np.abs, **functions})


def _frame(features: Features, codes: dict[Hashable, Array], known: dict[Hashable, Array]) -> pd.DataFrame:
    """`codes` are each row's place among the `known` levels."""
    names, blocks = features.numbers.names or (), features.numbers.blocks
    arrays = (np.asarray(chunks[0] if len(chunks) == 1 else np.concatenate(chunks), float) for chunks in blocks)
    coded = {name: pd.Categorical.from_codes(each, known[name]) for name, each in codes.items()}
    return pd.DataFrame({**dict(zip(names, arrays, strict=True)), **coded}, copy=False)


def _own_frame(features: Features) -> pd.DataFrame:
    """With the levels that these rows have."""
    known = {name: column.values for name, column in features.categoricals.items()}
    codes = {name: column.codes(column.values, "ignore", None) for name, column in features.categoricals.items()}
    return _frame(features, codes, known)


def _null_rows(side: Side, features: Features, text: str, present: Array | None, argument: str) -> Array:
    """Where a column is null or, among the `present` rows, a calculation is NaN. Raises unless those are dropped."""
    check_values(features.numbers, features.drop)
    null = features.nulls()
    frame = _own_frame(features) if side.calculations else None
    for calculation in side.calculations:
        with _working_out(text):
            values = np.asarray(calculation.evaluate(frame))
        if values.dtype.kind == "f" and values.shape == null.shape:
            ignored = null if present is None else null | ~present
            values = np.where(ignored if calculation.transformed else ignored | np.isinf(values), 0.0, values)
            check_values(Numeric(argument, [[values]], (len(values), 1), (str(calculation),)), features.drop)
            null |= np.isnan(values)
    return null


def null_rows(features: Features, formula: dict[str, Any], present: Array | None) -> Array:
    """Those of the right side."""
    right = sides(formula)[1]
    return _null_rows(
        right._replace(calculations=()) if formula.get("lenient") else right, features, formula["text"], present, "X"
    )


def _transforms(states: dict[str, Any]) -> str:
    """A list of those that have learned something."""
    return ", ".join(name for name, state in states.items() if state)


def response(left: Side, columns: list[Column], text: str) -> Any:
    """The y of a left side that is more than a column's name."""
    features = Features(columns, len(columns[0]), None, frozenset(), drop=True)
    null = _null_rows(left, features, text, None, "y")
    matrix = _materialise(left.terms, _own_frame(features), text, {}, output="pandas")
    if _transforms(matrix.model_spec.transform_state):
        raise ValueError(f"The left side of {text!r} depends on all the rows; make it a column first.")
    values = matrix.__wrapped__.mask(pd.Series(null), axis=0)  # a comparison would make a null false
    return values.iloc[:, 0].to_numpy() if values.shape[1] == 1 else values


def same_values(a: Any, b: Any) -> bool:
    first, second = (pd.DataFrame(np.asarray(values)) for values in (a, b))
    return bool(first.shape == second.shape and ((first == second) | (first.isna() & second.isna())).all(axis=None))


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


def _refuse_skipped_levels(structure: Any, categories: dict[str, list[Any]]) -> None:
    """formulaic gives no term to a level that starts with two underscores."""
    for factor in (factor for term in structure for scoped in term.scoped_terms for factor in scoped.factors):
        for level in categories.get(factor.factor.expr, [])[factor.reduced :]:
            if isinstance(level, str) and level.startswith("__"):
                raise ValueError(
                    f"{factor.factor.expr} has the level {level!r}, but in a formula a level cannot start with two "
                    "underscores. Rename it."
                )


def _apply(schema: Schema, frame: pd.DataFrame, surveying: bool = False) -> tuple[Any, Schema]:
    """The matrix, and the schema with what was learned, if this is the first time.

    While `surveying` the partitions for levels, contrasts are put off, as they may name a level that is yet to come.
    """
    assert schema.formula
    formula, right = schema.formula, sides(schema.formula)[1]
    _refuse_vast_interactions(right, schema.levels)
    # Where the factors need only be multiplied, formulaic sees no rows: it names and orders the terms.
    by_products = right.factors and schema.levels and right.categorical <= schema.levels.keys()
    matrix = _materialise(
        [term for term in right.terms if formula["centred"] or term != "1"],
        frame[:0] if by_products else frame,
        formula["text"],
        {"C": _without_contrasts} if surveying else {},
        output="numpy" if by_products else "sparse" if schema.levels or right.has_categories else "pandas",
        ensure_full_rank=not formula["every_level"],
        transform_state=copy.deepcopy(formula["transforms"]),
        encoder_state={name: (_CODED, {"categories": list(each)}) for name, each in formula["categories"].items()},
    )
    spec, skipped = matrix.model_spec, int(formula["centred"])
    terms = list(spec.column_names[skipped:])
    categories = {name: state["categories"] for name, (kind, state) in spec.encoder_state.items() if kind is _CODED}
    if not formula["terms"]:
        _refuse_skipped_levels(spec.structure, categories)
        learned = {"terms": terms, "transforms": dict(spec.transform_state), "categories": categories}
        schema = replace(schema, features=len(terms), formula=formula | learned)
    elif terms != formula["terms"]:
        raise ValueError(f"The formula gives the terms {terms} for these rows, but had {formula['terms']}.")
    if by_products:
        with _working_out(formula["text"]):
            factors = {text: pd.Series(each.evaluate(frame), copy=False) for text, each in right.factors.items()}
            return multiply_out(spec.structure, factors, len(frame)), schema
    values = matrix.__wrapped__
    return values[:, skipped:] if sparse.issparse(values) else values.iloc[:, skipped:], schema


def _encode_columns(
    features: Features, schema: Schema, unseen: str, present: Array | None
) -> tuple[Numeric, Schema, bool]:
    """The commonest formula needs no matrix: formulaic only names its terms."""
    assert schema.formula
    contrasts = levels.with_reference(schema.levels, schema.formula["every_level"], schema.formula["centred"])
    schema = schema if schema.formula["terms"] else settle(schema)
    if not features.categoricals:
        return features.numbers, schema, False
    for name, column in features.categoricals.items():
        column.find(schema.levels[name], unseen, present)
    plain, unseen = replace(schema, contrasts=contrasts), "nan" if unseen == "nan" else "ignore"
    X, voided = levels.encode(features.numbers, features.categoricals, plain, unseen)
    return X, schema, voided


def encode(
    features: Features, schema: Schema, unseen: str, null: Array, present: Array | None, partial: bool
) -> tuple[Numeric, Schema, bool]:
    """As `levels.encode`, given the `null_rows`. Transforms learn from the `present` rows; `unseen` is for those."""
    assert schema.formula
    counted = ~null if present is None else present
    if sides(schema.formula)[1].only_lists_columns and (present is None or present.any()):
        return _encode_columns(features, schema, unseen, counted)
    codes = {name: column.codes(schema.levels[name], unseen, counted) for name, column in features.categoricals.items()}
    void = null if present is not None else np.logical_or.reduce([null, *(each < 0 for each in codes.values())])
    used, marks = ~void if present is None else present, np.where(void, np.nan, 0.0)
    if not used.any():
        if not schema.features:
            raise NoRowsError("X has no usable rows to work the formula out on.")
        return numeric(np.broadcast_to(marks[:, None], (len(marks), schema.features)), "X"), schema, True
    frame, is_first = _frame(features, codes, schema.levels), not schema.formula["terms"]
    matrix, schema = _apply(schema, frame if used.all() else frame[used], partial and is_first)
    is_sparse = sparse.issparse(matrix)
    if schema.features and not used.all():  # a row that does not count repeats another, so that it holds nothing bad
        matrix = (matrix.tocsr() if is_sparse else matrix.to_numpy(float))[np.maximum(np.cumsum(used) - 1, 0)]
        first = sparse.eye_array(1, schema.features)
        matrix = matrix + (sparse.csr_array(marks[:, None]) @ first if is_sparse else marks[:, None])
    X = sparse_numeric(matrix, "X") if is_sparse else numeric(matrix, "X")
    X.names = tuple(schema.terms())
    assert schema.formula
    if is_first and (learned := _transforms(schema.formula["transforms"])) and X.nulls().all():
        raise ValueError(
            f"The formula is NaN in every row, after what {learned} learned from them. Check that a transform's "
            "values vary, and that none is NaN."
        )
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
        learned = _transforms(theirs["transforms"])
        raise ValueError(f"{learned} would have to learn from all the rows at once; make it a column first.")
    categories = {name: sorted({*each, *theirs["categories"][name]}) for name, each in ours["categories"].items()}
    return replace(first, levels=first.united_levels(second.levels), formula=ours | {"categories": categories})


def settle(schema: Schema) -> Schema:
    """With the terms that all its levels give."""
    assert schema.formula
    coded = {name: pd.Categorical([], each) for name, each in schema.levels.items()}
    frame = pd.DataFrame({name: coded.get(name, np.empty(0)) for name in schema.names or ()})
    return _apply(replace(schema, formula=schema.formula | {"terms": []}), frame)[1]
