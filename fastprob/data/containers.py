"""Recognising dataframes and their columns, whichever library they come from."""

import sys
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fastprob_kernels.source import CODES

from ..partitions.kinds import refuse_partitions

if TYPE_CHECKING:
    import narwhals as nw

Array: TypeAlias = NDArray[Any]
Series: TypeAlias = "nw.Series[Any]"
Table: TypeAlias = "nw.DataFrame[Any]"

_PLAIN = (np.ndarray, list, tuple, range, str, int, float, type(None))


class NoRowsError(ValueError):
    """That is no fault in an update, or in one partition of many."""


def _wrap(value: Any, argument: str) -> Any:
    import narwhals as nw

    refuse_partitions(value, argument)
    if (arrow := sys.modules.get("pyarrow")) and isinstance(value, arrow.Array | arrow.RecordBatch):
        value = arrow.chunked_array([value]) if isinstance(value, arrow.Array) else arrow.table(value)
    if (pandas := sys.modules.get("pandas")) and isinstance(value, pandas.Index | pandas.api.extensions.ExtensionArray):
        value = value.to_frame(index=False) if isinstance(value, pandas.MultiIndex) else pandas.Series(value)
    try:
        wrapped = nw.from_native(value, allow_series=True, pass_through=True)
    except nw.exceptions.DuplicateError as error:
        raise ValueError(f"{argument} repeats a column name. {error}") from None
    if isinstance(wrapped, nw.LazyFrame):
        raise ValueError(f"{argument} is a lazy frame; collect it first.")
    return wrapped if isinstance(wrapped, nw.DataFrame | nw.Series) else None


def as_frame(value: Any, argument: str) -> "Table | Series | None":
    """The narwhals view of a dataframe or a column, or None for anything else."""
    return None if isinstance(value, _PLAIN) else _wrap(value, argument)


def columns_of(frame: "Table | Series") -> list[Series]:
    import narwhals as nw

    return list(frame.iter_columns()) if isinstance(frame, nw.DataFrame) else [frame]


@dataclass(slots=True)
class Plain:
    """A column of numbers that NumPy can show as it is. narwhals would take longer over it than a small fit."""

    name: Any
    values: Array

    def __len__(self) -> int:
        return len(self.values)


Column: TypeAlias = "Series | Plain"
_FEW_ROWS = 8192  # copying a column of as many is quicker than asking pandas for it


def _plain_columns(table: Table) -> Iterable[Array | None]:
    native = table.to_native()
    if table.implementation.is_pandas():
        if len(native) <= _FEW_ROWS and len(dtypes := set(native.dtypes.tolist())) == 1 and dtypes <= CODES.keys():
            return list(native.to_numpy().T)
        return (column.values if column.dtype in CODES else None for _, column in native.items())
    if table.implementation.is_polars():
        import polars as pl

        kinds = {pl.Float64, pl.Float32, pl.Int64, pl.Int32}
        return (
            column.to_numpy()
            if type(column.dtype) in kinds and column.n_chunks() == 1 and not column.has_nulls()
            else None
            for column in native.get_columns()
        )
    return [None] * table.shape[1]


def named_columns(table: Table) -> dict[Any, Column]:
    pairs = zip(table.columns, _plain_columns(table), strict=True)
    return {name: table.get_column(name) if values is None else Plain(name, values) for name, values in pairs}


def as_argument(column: Column) -> Any:
    return column.values if isinstance(column, Plain) else column


def chunks_of(column: Series) -> list[Array]:
    """The column's separate buffers, so that none need be copied. Very short ones are better joined."""
    native = column.to_native()
    if column.implementation.is_polars() and 1 < native.n_chunks() <= len(native) // 4096:
        return [chunk.to_numpy() for chunk in native.get_chunks() if len(chunk)]
    if column.implementation.is_pyarrow() and 1 < native.num_chunks <= len(native) // 4096:
        return [chunk.to_numpy(zero_copy_only=False) for chunk in native.chunks if len(chunk)]
    return [column.to_numpy()]


def holds_objects(column: Any) -> bool:
    """narwhals guesses the dtype of a pandas object column from its first rows, which is not to be relied on."""
    return bool(column.implementation.is_pandas_like() and column.to_native().dtype == object)


def as_key_series(column: Series, argument: str) -> Series:
    """The column in a dtype that its library can hash and index."""
    import narwhals as nw

    if column.dtype.is_nested():
        raise ValueError(f"{argument} holds {column.dtype.base_type().__name__} values; give each part its own column.")
    if column.implementation.is_pyarrow() and "string_view" in str(column.to_native().type):
        import pyarrow as pa

        native = column.to_native()
        if pa.types.is_dictionary(native.type):
            native = native.cast(pa.dictionary(native.type.index_type, pa.large_string()))
        return _wrap(native.cast(pa.large_string()), argument)  # type: ignore[no-any-return]
    if isinstance(dtype := getattr(column.to_native(), "dtype", None), np.dtype) and not dtype.isnative:
        return _wrap(column.to_native().astype(dtype.newbyteorder()), argument)  # type: ignore[no-any-return]
    return column.cast(nw.Int64) if column.dtype == nw.Int128 else column


def identify(column: Series) -> Array:
    """Integers that are equal where the column's values are, from its own library's hash table."""
    native = column.to_native()
    if column.implementation.is_polars():
        import polars as pl

        coded = native.cast(pl.Categorical) if native.dtype == pl.String else native
        coded = coded.to_physical() if coded.dtype in (pl.Categorical, pl.Enum) else coded.rank("dense")
        return np.asarray(coded.cast(pl.Int64).fill_null(-1))
    if column.implementation.is_pyarrow():
        chunks = native.dictionary_encode().unify_dictionaries().chunks
        return np.concatenate([np.empty(0, int), *(chunk.indices.cast("int64").fill_null(-1) for chunk in chunks)])
    return np.asarray(native.array.codes if native.dtype == "category" else native.factorize()[0])


def check_alignment(arguments: dict[str, Any]) -> None:
    """Rows are paired by position, which is not what two different pandas indexes would mean."""
    if pandas := sys.modules.get("pandas"):
        labelled = [
            (name, value) for name, value in arguments.items() if isinstance(value, pandas.DataFrame | pandas.Series)
        ]
        for (first, a), (name, b) in pairwise(labelled):
            if len(a) == len(b) and not a.index.equals(b.index):
                raise ValueError(
                    f"The index of {name} does not line up with the index of {first}. "
                    f"Pass {name}.loc[{first}.index] to match labels, or {name}.to_numpy() to match positions."
                )
