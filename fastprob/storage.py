"""Saving and loading: a zip file of raw arrays and a JSON header. docs/saving.md describes the format."""

import dataclasses
import datetime
import decimal
import json
import math
import os
import sys
import uuid
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

import fastprob

from . import families, priors
from .migrations import migrate
from .soundness import check_state

FORMAT, VERSION = "fastprob", 4
_HEADER = "header.json"
_PLAIN_KINDS = "biufmMSU"
_VALUES: dict[str, dict[str, Any]] = {"prior": priors.KINDS, "family": families.KINDS}


class Saveable:
    _kinds: ClassVar[dict[str, type["Saveable"]]] = {}
    _fewest_features: ClassVar[int] = 1

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        Saveable._kinds[_kind_of(cls)] = cls

    def _parameters(self) -> dict[str, Any]:
        """The constructor's arguments."""
        raise NotImplementedError

    def _export(self) -> dict[str, Any] | None:
        """What has been learned, if anything."""
        raise NotImplementedError

    def _restore(self, state: dict[str, Any]) -> None:
        raise NotImplementedError

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model for `fastprob.load`. The file is replaced in one step: a failed save leaves the old."""
        arrays: list[np.ndarray[Any, Any]] = []
        model = {"parameters": self._parameters(), "state": self._export()}
        header = {"format": FORMAT, "version": VERSION, "kind": _kind_of(type(self)), "model": _encode(model, arrays)}
        target = Path(path).resolve()
        partial = target.with_name(f".{target.name[:100]}.{uuid.uuid4().hex}.partial")
        try:
            with partial.open("xb") as file:
                with zipfile.ZipFile(file, "w") as archive:
                    archive.writestr(_HEADER, json.dumps(header, allow_nan=False))
                    for number, array in enumerate(arrays):
                        archive.writestr(f"arrays/{number}", array.reshape(-1).view(np.uint8).data)
                file.flush()
                os.fsync(file.fileno())
            if target.exists():
                partial.chmod(target.stat().st_mode)
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)


def _kind_of(cls: type) -> str:
    return cls.__name__ if cls.__module__.startswith("fastprob.") else f"custom:{cls.__qualname__}"


def load(path: str | os.PathLike[str]) -> Any:
    """Read a model that `save` wrote. No code in the file is run. A class of your own must be defined first."""
    with open(path, "rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                return _read(archive, os.fstat(file.fileno()).st_size)
        except _RefusedError as error:
            raise ValueError(f"{os.fspath(path)} {error}") from None
        except Exception as error:
            raise ValueError(
                f"{os.fspath(path)} is not a fastprob model, or is damaged or cut short ({error!r})."
            ) from error


class _RefusedError(Exception):
    pass


def _read(archive: zipfile.ZipFile, size: int) -> Saveable:
    """Each member is read once at most, so all that is read is no larger than the file."""
    unread = {member.filename: member for member in archive.infolist()}
    if any(member.compress_type != zipfile.ZIP_STORED for member in unread.values()):
        raise ValueError("compressed member")
    if sum(member.compress_size for member in unread.values()) > size:
        raise ValueError("members larger than the file")
    header = json.loads(archive.read(_HEADER))
    if header["format"] != FORMAT:
        raise ValueError("another format")
    if header["version"] > VERSION:
        raise _RefusedError(
            f"has format version {header['version']}, and this fastprob reads up to {VERSION}; upgrade it."
        )
    if header["kind"] in dir(fastprob):
        getattr(fastprob, header["kind"])  # imports the class
    if header["kind"] not in Saveable._kinds:
        raise _RefusedError(f"holds a model of the kind {header['kind']}, which is not defined in this program.")
    saved = _decode(header["model"], lambda name: archive.read(unread.pop(name)))
    model = Saveable._kinds[header["kind"]](**saved["parameters"])
    if (state := saved["state"]) is not None:
        migrate(header["version"], {kind.__name__ for kind in type(model).__mro__}, state)
        check_state(state, model._fewest_features, size)
        model._restore(state)
    return model


def _encode(value: Any, arrays: list[Any]) -> Any:
    """Plain JSON for what it holds exactly, and otherwise {tag: content}."""

    def each(values: Any) -> list[Any]:
        return [item if type(item) is str else _encode(item, arrays) for item in values]

    if isinstance(value, np.ndarray | np.datetime64 | np.timedelta64):
        if value.dtype.kind not in _PLAIN_KINDS:
            return {"objects": each(np.asarray(value).tolist())}
        arrays.append(np.ascontiguousarray(value, value.dtype.newbyteorder("<")))
        return {"array": [len(arrays) - 1, arrays[-1].dtype.str, value.shape]}
    if isinstance(value, np.generic):
        return _encode(value.item(), arrays)
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else {"float": repr(value)}
    if isinstance(value, list | range):
        return each(value)
    if isinstance(value, tuple):
        return {"tuple": each(value)}
    if isinstance(value, dict):
        return {"dict": [each(pair) for pair in value.items()]}
    for tag, kinds in _VALUES.items():
        if type(value) in kinds.values():
            return {
                tag: [type(value).__name__, each(getattr(value, field.name) for field in dataclasses.fields(value))]
            }
    if isinstance(value, datetime.timedelta):
        return _encode(np.timedelta64(value), arrays)
    if (pandas := sys.modules.get("pandas")) and isinstance(value, pandas.Interval):  # a level from pandas.cut
        return {"interval": each((value.left, value.right, value.closed))}
    if pandas and isinstance(value, pandas.Period):
        return {"period": [value.ordinal, value.freqstr]}
    for tag, (kind, write, _) in _TEXTUAL.items():
        if isinstance(value, kind):
            return {tag: write(value)}
    raise ValueError(f"Cannot save {value!r}: a {type(value).__name__} has no form in the file format.")


_TEXTUAL: dict[str, tuple[type, Any, Any]] = {
    "bytes": (bytes, bytes.hex, bytes.fromhex),
    "decimal": (decimal.Decimal, str, decimal.Decimal),
    "uuid": (uuid.UUID, str, uuid.UUID),
    "datetime": (datetime.datetime, datetime.datetime.isoformat, datetime.datetime.fromisoformat),
    "date": (datetime.date, datetime.date.isoformat, datetime.date.fromisoformat),
    "time": (datetime.time, datetime.time.isoformat, datetime.time.fromisoformat),
    "float": (float, repr, float),
}


def _decode(value: Any, read: Callable[[str], bytes]) -> Any:
    if isinstance(value, list):
        return [item if type(item) is str else _decode(item, read) for item in value]
    if not isinstance(value, dict):
        return value
    ((tag, content),) = value.items()
    content = _decode(content, read)
    if tag == "array":
        number, dtype, shape = content
        if np.dtype(dtype).kind not in _PLAIN_KINDS:
            raise ValueError(f"dtype {dtype}")
        array = np.frombuffer(read(f"arrays/{number}"), dtype).reshape(shape)
        return array.astype(array.dtype.newbyteorder("="))[()]
    if tag == "objects":
        return np.fromiter(content, object, len(content))
    if tag in ("interval", "period"):
        import pandas as pd

        return pd.Interval(*content) if tag == "interval" else pd.Period(ordinal=content[0], freq=content[1])
    if tag in _VALUES:
        return _VALUES[tag][content[0]](*content[1])
    return {"tuple": tuple, "dict": dict}[tag](content) if tag in ("tuple", "dict") else _TEXTUAL[tag][2](content)
