"""Parquet files as one table. Columns are read when asked for, and only whole if they fit."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Hashable
from dataclasses import replace
from functools import partial
from numbers import Real
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd

from jaxchoice.data.columns import Column, Labels
from jaxchoice.data.frame import Frame, from_pandas
from jaxchoice.data.lazy import LazyColumn, Pieces
from jaxchoice.errors import DataError, SpecificationError, quote
from jaxchoice.processes import gathered

MAX_ROWS = 2**31 - 1
_PIECE = 2**19  # rows: smaller row groups are read several at a time
_UNITS = {"": 1, "k": 1e3, "m": 1e6, "g": 1e9, "t": 1e12}


class File(NamedTuple):
    path: str
    stamp: tuple[int, int]  # its size, and when it was changed
    metadata: Any
    kinds: dict[str, str]  # of each column: "i" for whole numbers, "f" for others, "O" for labels


def is_path(data: Any) -> bool:
    items = data if isinstance(data, list | tuple) and data else [data]
    return all(isinstance(item, str | os.PathLike) for item in items)


def as_bytes(memory: Any) -> float | None:
    """From a number of bytes, or from text such as "4GB"."""
    match = re.fullmatch(r"\s*(\d*\.?\d+)\s*([kmgt]?)(i?)b?\s*", str(memory).lower())
    if isinstance(memory, str) and match:
        unit = _UNITS[match[2]]
        memory = float(match[1]) * (1024 ** round(np.log10(unit) / 3) if match[3] else unit)
    if memory is not None and not (isinstance(memory, Real) and float(memory) >= 1000):
        raise SpecificationError(f"memory must be a size such as '4GB', or bytes, not {memory!r}.")
    return None if memory is None else float(memory)


class ParquetFrame(Frame):
    """Its rows are numbered through the files, in order."""

    def __init__(self, paths: Any, memory: Any = None) -> None:
        if not is_path(paths):
            raise DataError("Expected a Parquet file, a folder of them, or a list of paths.")
        if (budget := as_bytes(memory)) is None:
            import psutil

            budget = psutil.virtual_memory().available / 2
        shared = jax.distributed.is_initialized() and jax.process_count() > 1
        shares = (
            _shares(paths, budget) if shared else [_cut(list(map(_opened, _listed(paths))), budget)]
        )
        self._groups = [piece for share in shares for piece in share]
        lengths = [
            sum(f.metadata.row_group(g).num_rows for g in groups) for f, groups in self._groups
        ]
        if not 0 < sum(lengths) <= MAX_ROWS:
            raise DataError(
                f"The files hold {sum(lengths):,} rows, and must hold from 1 to {MAX_ROWS:,}."
            )
        self._files = {file.path: file for file, _ in self._groups}
        owners = np.repeat(np.arange(len(shares)), list(map(len, shares)))
        paths = [file.path for file, _ in self._groups]
        self._pieces = Pieces(np.cumsum([0, *lengths]), owners, paths, budget, shared)
        self.names = list(dict.fromkeys(name for file, _ in self._groups for name in file.kinds))
        self.index, self._read = pd.RangeIndex(sum(lengths)), {}
        # Whole columns are copied once more for the fit.
        fits = not shared and 20 * len(self) * len(self.names) <= budget
        self.pieces = None if fits else self._pieces

    def to_pandas(self) -> pd.DataFrame:
        parts = self._pieces.each(
            "a whole table", lambda piece: self._table(piece, None).to_pandas()
        )
        return pd.concat([parts[piece] for piece in sorted(parts)], ignore_index=True)

    def _load(self, name: Hashable) -> Column:
        kinds = {file.kinds.get(str(name)): file.path for file, _ in self._groups}
        if None in kinds:
            raise DataError(f"{kinds[None]} has no column {quote(name)}. Add it, or leave it out.")
        if "O" in kinds and len(kinds) > 1:
            raise DataError(
                f"Column {quote(name)} holds text in {kinds.pop('O')} and numbers in "
                f"{kinds.popitem()[1]}. Write it with one type."
            )
        if "O" in kinds:
            parts = self._pieces.each("a column of labels", partial(self._labels, str(name)))
            return _joined([parts[piece] for piece in sorted(parts)])
        dtype = float if "f" in kinds else np.int64
        column: Any = LazyColumn(self._pieces, partial(self._numbers, str(name), dtype), dtype)
        return column if self.pieces else np.asarray(column)

    def _numbers(self, name: str, dtype: Any, piece: int) -> np.ndarray:
        column = self._table(piece, [name]).column(0)
        if dtype is float:
            return column.cast("float64", safe=False).to_numpy()
        return column.to_numpy().astype(dtype, copy=False)

    def _labels(self, name: str, piece: int) -> Labels:
        schema = self._groups[piece][0].metadata.schema.to_arrow_schema()
        labels = from_pandas(self._table(piece, [name], [name]).column(0).to_pandas().rename(name))
        assert isinstance(labels, Labels)
        # Only pandas keeps the order of a category that is not declared to have one.
        kind = schema.field(name).type
        declared = hasattr(kind, "ordered") and (kind.ordered or schema.pandas_metadata is not None)
        return replace(labels, declared=declared)

    def _table(self, piece: int, columns: list[str] | None, coded: list[str] | None = None) -> Any:
        from pyarrow import ArrowException, parquet

        file, groups = self._groups[piece]
        if _stamp(file.path) != file.stamp:
            raise DataError(f"{file.path} has changed since it was opened. Read the data again.")
        try:
            with parquet.ParquetFile(
                file.path, metadata=file.metadata, read_dictionary=coded
            ) as own:
                return own.read_row_groups(groups, columns, use_threads=False)
        except (ArrowException, OSError) as error:
            raise DataError(f"{file.path} is damaged ({error}). Write it again.") from error


def _listed(paths: Any) -> list[str]:
    found: list[Path] = []
    for given in paths if isinstance(paths, list | tuple) else [paths]:
        if not (path := Path(given).expanduser().resolve()).exists():
            raise DataError(f"There is no file or folder {os.fspath(given)!r}.")
        inside = [
            file
            for file in sorted(path.rglob("*"))
            if file.is_file() and not any(p[0] in "._" for p in file.relative_to(path).parts)
        ]
        if path.is_dir() and not inside:
            raise DataError(f"The folder {os.fspath(given)!r} holds no files.")
        found += inside or [path]
    if (repeated := pd.Index(found).duplicated()).any():
        raise DataError(f"{found[repeated.argmax()]} is listed twice. List each file once.")
    return list(map(str, found))


def _opened(path: str) -> File:
    from pyarrow import ArrowException, parquet, types

    try:
        stamp, metadata = _stamp(path), parquet.read_metadata(path)
    except ArrowException as error:
        raise DataError(
            f"{path} is not a Parquet file ({error}). Read other formats with your data frame "
            "library, and keep them out of a folder of Parquet files."
        ) from None
    places = {metadata.schema.column(i).path: i for i in range(metadata.num_columns)}

    def kind(field: Any) -> str:
        if not (types.is_integer(field.type) or types.is_boolean(field.type)):
            real = (types.is_floating, types.is_decimal, types.is_null)
            return "f" if any(test(field.type) for test in real) else "O"
        groups = map(metadata.row_group, range(metadata.num_row_groups))
        counts = [group.column(places[field.name]).statistics for group in groups]
        return (
            "i"
            if all(c is not None and c.has_null_count and not c.null_count for c in counts)
            else "f"
        )

    return File(path, stamp, metadata, {f.name: kind(f) for f in metadata.schema.to_arrow_schema()})


def _stamp(path: str) -> tuple[int, int]:
    status = os.stat(path)
    return status.st_size, status.st_mtime_ns


def _cut(files: list[File], budget: float) -> list[tuple[File, list[int]]]:
    pieces: list[tuple[File, list[int]]] = []
    for file in files:
        rows, most = np.inf, min(_PIECE, budget / (128 * len(file.kinds)))
        for group in range(file.metadata.num_row_groups):
            if size := file.metadata.row_group(group).num_rows:
                if rows + size > most:
                    pieces.append((file, []))
                    rows = 0
                pieces[-1][1].append(group)
                rows += size
    return pieces


def _shares(paths: Any, budget: float) -> list[list[tuple[File, list[int]]]]:
    """Files that all processes list are dealt out in runs. Otherwise each takes its own."""
    lists = gathered("listing files", lambda: [(p, _ending(p)) for p in _listed(paths)])
    own = [path for path, _ in lists[jax.process_index()]]
    marks = [[mark for _, mark in listed] for listed in lists]
    if all(other == marks[0] for other in marks):
        sizes = np.array([size for size, _ in marks[0]]) + 1
        owners = (sizes.cumsum() - sizes / 2) * len(lists) // sizes.sum()
        own = [path for path, i in zip(own, owners, strict=True) if i == jax.process_index()]
    elif (
        repeated := pd.Index(every := [item for listed in lists for item in listed]).duplicated()
    ).any():
        raise DataError(
            f"Several processes list {every[repeated.argmax()][0]}. Give all the same files, "
            "or each its own."
        )
    return gathered("opening files", lambda: _cut(list(map(_opened, own)), budget))


def _ending(path: str) -> tuple[int, bytes]:
    """Its size, and a hash of the end of its footer. Paths can mislead between machines."""
    with open(path, "rb") as file:
        file.seek(max(0, (size := os.fstat(file.fileno()).st_size) - 2**16))
        return size, hashlib.sha256(file.read()).digest()


def _joined(parts: list[Labels]) -> Labels:
    codes, levels = pd.factorize(parts[0].levels.append([part.levels for part in parts[1:]]))
    own = np.split(codes, np.cumsum([len(part.levels) for part in parts]))
    joined = np.concatenate([p.recode(c, levels).codes for p, c in zip(parts, own, strict=False)])
    # Files that list different categories agree on no order.
    declared = all(part.declared and part.levels.equals(levels) for part in parts)
    return Labels(joined, levels, declared, declared and parts[0].ordered)
