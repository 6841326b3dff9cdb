"""A formula's text: parsing it, and keeping it to what is safe and works a row at a time.

formulaic runs a term as Python. A formula may come from a saved file, so only arithmetic and known functions get there.
"""

import ast
import functools
import re
from typing import Any, NamedTuple

import numpy as np

try:
    import formulaic as formulaic
except ImportError as error:
    raise ImportError('formula= needs formulaic: pip install "fastprob[formula]"') from error

_CONTRASTS = "treatment", "sum", "helmert", "diff", "poly", "SAS"
_FUNCTIONS = {
    *("C", "I", "Q", "bs", "cc", "center", "cr", "cs", "poly", "scale", "standardize"),
    *("abs", "exp", "exp10", "exp2", "log", "log10", "log2"),
    *("Treatment", "Sum", "Helmert", "Diff", "Poly", *(f"contr.{name}" for name in _CONTRASTS)),
    *(f"np.{name}" for name in dir(np) if isinstance(vars(np).get(name), np.ufunc) and not vars(np)[name].signature),
    *("np.where", "np.clip", "np.round", "np.pi", "np.e", "np.inf"),
}
_ARITHMETIC = ast.BinOp, ast.UnaryOp, ast.Compare, ast.List, ast.Tuple, ast.keyword, ast.Constant
_OPERATORS = ast.operator, ast.unaryop, ast.cmpop, ast.expr_context


class Side(NamedTuple):
    terms: Any  # formulaic's
    columns: tuple[str, ...]
    categorical: frozenset[str]  # the columns that appear only as C(column)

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


def _uses(node: ast.AST, quoted: list[str]) -> list[tuple[str, bool]]:
    """Each use of a column, and whether it is as categories."""
    if isinstance(node, ast.Call) and (function := ast.unparse(node.func)) in _FUNCTIONS:
        if function == "Q":
            return [(str(ast.literal_eval(node.args[0])), False)]
        uses = [use for part in (*node.args, *node.keywords) for use in _uses(part, quoted)]
        if function == "C" and node.args and isinstance(node.args[0], ast.Name):
            uses[0] = uses[0][0], True
        return uses
    if isinstance(node, ast.Name):
        if re.fullmatch(r"_quoted_\d+", node.id):
            return [(quoted[int(node.id[8:])], False)]
        return [] if node.id in ("Treatment", "Sum", "Helmert", "Diff", "Poly") else [(node.id, False)]
    if isinstance(node, ast.Attribute) and ast.unparse(node) in _FUNCTIONS:
        return []
    if isinstance(node, _ARITHMETIC + _OPERATORS):
        return [use for part in ast.iter_child_nodes(node) for use in _uses(part, quoted)]
    raise ValueError(
        f"it holds {ast.unparse(node)}, but a term may use only columns, arithmetic, NumPy's elementwise functions and "
        "formulaic's transforms. Make anything else a column first"
    )


def _side(terms: Any) -> Side:
    if not isinstance(terms, formulaic.formula.SimpleFormula):
        raise ValueError('it has several parts. To fit a model for each group, use by=, or pooling="partial"')
    uses: list[tuple[str, bool]] = []
    for factor in (factor for term in terms for factor in term.factors):
        if factor.eval_method.value == "lookup":
            uses.append((factor.expr, False))
        elif factor.eval_method.value == "python":
            parts = factor.expr.split("`")
            if len(parts) > 1 and re.search("['\"#]", factor.expr):
                raise ValueError(f'{factor.expr} mixes backticks with quotes; write the column as Q("its name")')
            code = "".join(f"_quoted_{at // 2}" if at % 2 else part for at, part in enumerate(parts))
            uses += _uses(ast.parse(code, mode="eval").body, parts[1::2])
    coded = {name for name, coded in uses if coded} - {name for name, coded in uses if not coded}
    return Side(terms, tuple(dict.fromkeys(name for name, _ in uses)), frozenset(coded))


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
