"""A y of one column: numbers, or class labels as their numbers."""

import warnings
from typing import Any

import numpy as np

from .batch import Batch
from .containers import Array, as_frame, columns_of
from .grouping import Grouping, selected_keys
from .keys import KeyColumn, find, plain_values, show
from .numeric import Numeric, check_values, numeric


def _one_column(batch: Batch) -> Any:
    frame = as_frame(batch.y, "y")
    y: Any = plain_values(batch.y) if frame is None else frame
    if len(y.shape) == 2 and y.shape[1] == 1:
        from sklearn.exceptions import DataConversionWarning

        message = "A column-vector y was passed when a 1d array was expected; it is read as one."
        warnings.warn(message, DataConversionWarning, stacklevel=5)
        y = y[:, 0] if frame is None else columns_of(frame)[0]
    if len(y.shape) != 1:
        hint = " The formula's left side must give one column; labels need no C()." if batch.schema.formula else ""
        raise ValueError(f"y should be a 1d array, but has shape {y.shape}.{hint}")
    batch.check_length("y", len(y))
    return y


def _code(y: Any, drop: bool) -> tuple[Array, Array]:
    grouping = Grouping([KeyColumn(y, "y")])
    if grouping.null_row is not None and not drop:
        raise ValueError(f'y has a NaN or null in row {grouping.null_row}. Pass missing="drop" to leave such rows out.')
    if grouping.keys.dtype.kind == "f" and np.isinf(grouping.keys).any():
        check_values(numeric(y, "y"), drop)
    code_of = grouping.expander(np.arange(len(grouping.keys)))
    codes = np.empty(len(y), np.min_scalar_type(-len(grouping.keys) - 1))
    for at in range(0, len(y), 2**16):
        codes[at : at + 2**16] = code_of(at, min(at + 2**16, len(y)))
    return grouping.keys, codes


def coded_labels(batch: Batch) -> tuple[Array, Array]:
    """The distinct labels, sorted, and each row's position among them; -1 is null."""
    return _code(_one_column(batch), batch.drop)


def read_response(batch: Batch) -> Numeric:
    y = numeric(batch.y, "y")
    if len(y.shape) != 1:
        return numeric(_one_column(batch), "y")
    batch.check_length("y", y.shape[0])
    return y


def check_classes(classes: Array) -> None:
    if len(classes) > 2 and classes.dtype.kind == "f" and (classes % 1).any():
        examples = ", ".join(map(show, classes[:5])) + ", ..." * (len(classes) > 5)
        raise ValueError(
            f"Unknown label type: continuous. y must hold classes, but has {len(classes):,} values: {examples}."
        )
    if len(classes) < 2:
        raise _one_class(classes)


def two_classes(y: Array) -> tuple[Array, Array] | None:
    """Of numbers that take just two finite values: those, and which rows have the greater. It needs no hash table."""
    first = y == y[0]
    if not (other := first.argmin()):
        return None
    second, gap = y == y[other], float(y[other]) - float(y[0])
    if np.count_nonzero(first) + np.count_nonzero(second) < len(y) or not 0 < abs(gap) < np.inf:
        return None
    return (y.take((0, other)), second) if gap > 0 else (y.take((other, 0)), first)


def read_classes(batch: Batch) -> tuple[Array, Numeric]:
    """The labels, sorted, and y as each row's position among them, or NaN for a null."""
    y = _one_column(batch)
    if not isinstance(y, np.ndarray) and (y.dtype.is_integer() or y.dtype.is_float()) and not y.null_count():
        y = y.to_numpy()
    if isinstance(y, np.ndarray) and y.dtype.kind in "biuf" and (usual := two_classes(y)):
        return usual[0], numeric(usual[1], "y")
    labels, codes = _code(y, batch.drop)
    used = np.arange(len(labels))
    if len(labels) > 2:  # rows that are left out cannot bring a class
        used = np.unique(codes[batch.present() & (codes >= 0)])
    check_classes(labels[used])
    numbers = np.zeros(len(labels) + 1, np.float32)
    numbers[used], numbers[-1] = np.arange(len(used)), np.nan
    return labels[used], numeric(codes if len(used) == len(labels) and codes.min() >= 0 else numbers[codes], "y")


def read_known_classes(batch: Batch, given: Any, known: Array | None) -> tuple[Array, Numeric]:
    """As `read_classes` for part of a stream, whose classes are `given` now, `known` from before, or plain to see."""
    labels, codes = coded_labels(batch) if batch.rows else (np.empty(0, int), np.empty(0, int))
    classes = None if given is None else selected_keys(given, "classes")[0]
    if classes is not None and known is not None and classes.tolist() != known.tolist():
        raise ValueError(f"classes is {classes.tolist()}, but the model has learned with {known.tolist()}.")
    classes, counted = classes if known is None else known, batch.present() & (codes >= 0)
    if classes is None:
        classes = labels[np.unique(codes[counted])]
        if len(classes) < 2 and labels.dtype.kind in "biuf" and np.isin(classes, (0, 1)).all():
            classes = np.array([0, 1], labels.dtype)
    if len(classes) < 2:
        raise ValueError(f"Two classes are needed, but there is only {classes.tolist()}; name both in classes=.")
    numbers = np.append(find(classes, labels, "y") if len(labels) else labels, np.nan).astype(np.float32)[codes]
    if (strange := counted & (numbers < 0)).any():
        row = strange.argmax()
        raise ValueError(f"y is {show(labels[codes[row]])} in row {row}, but the classes are {classes.tolist()}.")
    return classes, numeric(np.maximum(numbers, 0), "y")


def require_both_classes(batch: Batch, classes: Array, y: Numeric) -> None:
    """Weights and dropped rows may leave one class of the two."""
    if len(classes) == 2 and (batch.weights is not None or batch.drop):
        left = y.to_numpy()[batch.present()]
        if len(found := classes[[(left == 0).any(), (left == 1).any()]]) == 1:
            raise _one_class(found)


def _one_class(labels: Array) -> ValueError:
    found = f"only one class, {show(labels[0])}," if len(labels) else "no class"
    return ValueError(f"y has {found} in the rows that count; two classes are needed.")
