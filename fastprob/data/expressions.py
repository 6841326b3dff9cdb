"""A formula's text: parsing it, and keeping it to what is safe and works a row at a time.

formulaic runs a term as Python. A formula may come from a saved file, so only arithmetic and known functions get there.
"""

import ast
import functools
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

try:
    import formulaic as formulaic
except ImportError as error:
    raise ImportError('formula= needs formulaic: pip install "fastprob[formula]"') from error

_CONTRASTS = "Treatment", "Sum", "Helmert", "Diff", "Poly"
_TRANSFORMS = "bs", "cc", "center", "cr", "cs", "poly", "scale", "standardize"  # these learn from the rows
_QUOTES = "Q", "_quoted"  # the second stands for backticks
_FUNCTIONS = {
    *("C", "I", *_TRANSFORMS, *_CONTRASTS),
    *("abs", "exp", "exp10", "exp2", "log", "log10", "log2"),
    *(f"contr.{name}" for name in ("treatment", "sum", "helmert", "diff", "poly", "SAS")),
    *(f"np.{name}" for name in dir(np) if isinstance(vars(np).get(name), np.ufunc) and not vars(np)[name].signature),
    *("np.where", "np.clip", "np.round", "np.pi", "np.e", "np.inf"),
}
_ARITHMETIC = ast.BinOp, ast.UnaryOp, ast.Compare, ast.List, ast.Tuple, ast.keyword, ast.Constant
_OPERATORS = ast.operator, ast.unaryop, ast.cmpop, ast.expr_context


class Expression(NamedTuple):
    """A part of a formula whose value in a row depends on that row alone. It has been found safe."""

    code: str
    transformed: bool = False  # a transform learns from it

    def __str__(self) -> str:
        return self.code.replace("_quoted(", "Q(")

    def evaluate(self, frame: Any) -> Any:
        columns = dict(frame.items())
        quotes = dict.fromkeys(_QUOTES, columns.__getitem__)
        return eval(self.code, {**formulaic.transforms.TRANSFORMS, "abs": np.abs, **quotes, **columns})


class Side(NamedTuple):
    terms: Any  # formulaic's
    columns: tuple[str, ...]
    categorical: frozenset[str]  # the columns that appear only as C(column)
    calculations: tuple[Expression, ...]  # a row where one of these is NaN counts as a null
    factors: dict[str, Expression]  # if all are columns, C(column) or calculations; otherwise none

    @property
    def has_categories(self) -> bool:
        return any(re.search(r"\bC\(", factor.expr) for term in self.terms for factor in term.factors)

    @property
    def only_lists_columns(self) -> bool:
        """Is each column one term, as it stands or as C(column), with at most an intercept besides?"""
        terms = [[factor.expr for factor in term.factors] for term in self.terms if term != "1"]
        return terms == [[f"C({name})" if name in self.categorical else name] for name in self.columns]

    @property
    def is_bare(self) -> bool:
        """Is each term just a column?"""
        return [[factor.expr for factor in term.factors] for term in self.terms] == [[name] for name in self.columns]


def _function(node: ast.AST) -> str | None:
    return ast.unparse(node.func) if isinstance(node, ast.Call) else None


def _column(node: ast.AST) -> str | None:
    """Its name, if the node is just a column."""
    match node:
        case ast.Name(name) if name not in _CONTRASTS:
            return name
        case ast.Call(ast.Name(function), [ast.Constant(name)], []) if function in _QUOTES:
            return str(name)
    return None


def _uses(node: ast.AST) -> list[tuple[str, bool]]:
    """Each use of a column, and whether it is as categories. This raises for whatever is not known to be safe."""
    if (name := _column(node)) is not None:
        return [(name, False)]
    if isinstance(node, ast.Call) and _function(node) in _FUNCTIONS:
        uses = [use for part in (*node.args, *node.keywords) for use in _uses(part)]
        if _function(node) == "C" and node.args and _column(node.args[0]) is not None:
            uses[0] = uses[0][0], True
        return uses
    if isinstance(node, ast.Name | ast.Attribute) and ast.unparse(node) in _FUNCTIONS:
        return []
    if isinstance(node, _ARITHMETIC + _OPERATORS):
        return [use for part in ast.iter_child_nodes(node) for use in _uses(part)]
    raise ValueError(
        f"it holds {Expression(ast.unparse(node))}, but a term may use only columns, arithmetic, NumPy's elementwise "
        "functions and formulaic's transforms. Make anything else a column first"
    )


def _works_by_row(node: ast.AST) -> bool:
    """Does it give each row a value, which depends on that row alone?"""
    return bool(_uses(node)) and not any(_function(part) in ("C", *_TRANSFORMS) for part in ast.walk(node))


def _calculations(node: ast.AST, wanted: bool = True, transformed: bool = False) -> Iterator[Expression]:
    """A factor, and its parts whose NaN would be lost in a comparison or C(), or spread to all rows by a transform."""
    if wanted and isinstance(node, ast.expr) and _column(node) is None and _works_by_row(node):
        yield Expression(ast.unparse(node), transformed)
    if isinstance(node, ast.Call):
        function, parts = _function(node), [*node.args, *(keyword.value for keyword in node.keywords)]
        if function == "np.where":  # a branch may be NaN in the rows that do not take it
            parts[1:] = [part for part in parts[1:] if not _works_by_row(part)]
        for part in parts:
            yield from _calculations(part, function in ("C", *_TRANSFORMS), function in _TRANSFORMS)
    else:
        for child in ast.iter_child_nodes(node):
            yield from _calculations(child, isinstance(node, ast.Compare))


def _tree(factor: Any) -> ast.expr:
    """The factor as Python."""
    parts = ["", factor.expr] if factor.eval_method.value == "lookup" else factor.expr.split("`")
    if factor.eval_method.value != "lookup" and len(parts) > 1 and re.search("['\"#]", factor.expr):
        raise ValueError(f'{factor.expr} mixes backticks with quotes; write the column as Q("its name")')
    code = "".join(f"_quoted({part!r})" if at % 2 else part for at, part in enumerate(parts))
    return ast.parse(code, mode="eval").body


def _without_marker(tree: ast.expr, categorical: set[str]) -> ast.expr:
    """C(column) is the column itself, where that is read as categories."""
    match tree:
        case ast.Call(ast.Name("C"), [column], []) if _column(column) in categorical:
            return column
    return tree


def _side(terms: Any) -> Side:
    if not isinstance(terms, formulaic.formula.SimpleFormula):
        raise ValueError('it has several parts. To fit a model for each group, use by=, or pooling="partial"')
    trees = {factor.expr: _tree(factor) for term in terms if term != "1" for factor in term.factors}
    uses = [use for tree in trees.values() for use in _uses(tree)]
    categorical = {name for name, coded in uses if coded} - {name for name, coded in uses if not coded}
    calculations = tuple(dict.fromkeys(part for tree in trees.values() for part in _calculations(tree)))
    trees = {text: _without_marker(tree, categorical) for text, tree in trees.items()}
    plain = trees if all(map(_works_by_row, trees.values())) else {}
    factors = {text: Expression(ast.unparse(tree)) for text, tree in plain.items()}
    return Side(terms, tuple(dict.fromkeys(name for name, _ in uses)), frozenset(categorical), calculations, factors)


@functools.lru_cache(64)
def parse(text: str, available: tuple[str, ...]) -> tuple[Side | None, Side]:
    """The left side, if there is one, and the right. A dot stands for the `available` columns not on the left."""
    try:
        parsed = formulaic.Formula(text, _context={"__formulaic_variables_available__": list(available)})
        if isinstance(parsed, formulaic.formula.SimpleFormula):
            return None, _side(parsed)
        return (_side(parsed.lhs), _side(parsed.rhs)) if hasattr(parsed, "lhs") else (None, _side(parsed))
    except (formulaic.errors.FormulaicError, SyntaxError, ValueError, IndexError) as error:
        raise ValueError(f"Cannot use the formula {text!r}: {error}.") from None
