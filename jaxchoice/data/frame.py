"""The user's pandas, Polars or Arrow table, seen as named NumPy columns."""

import re
from collections.abc import Hashable
from typing import Any, Protocol, cast

import numpy as np
import pandas as pd

from jaxchoice.data.chunked import ChunkedColumn
from jaxchoice.data.columns import Column, Labels, as_labels, checked_labels, is_missing, tidy
from jaxchoice.data.lazy import Pieces
from jaxchoice.errors import DataError, UnknownColumnError, counted, listing, quote, suggestion

_LONG = 2**20  # rows
_NUMERIC_OBJECTS = {"boolean", "decimal", "empty", "floating", "integer", "mixed-integer-float"}


class Table(Protocol):
    """Columns of one length, which can say where in the user's data a row came from."""

    names: list[Hashable]

    @property
    def pieces(self) -> Pieces | None:
        """If its numbers stay in files."""

    def __len__(self) -> int: ...

    def column(self, name: Hashable) -> Column: ...

    def locate(self, name: Hashable, rows: np.ndarray) -> tuple[Hashable, pd.Index]:
        """The user's own column name and row labels."""


def require_column(table: Table, name: Hashable) -> None:
    if isinstance(name, list):
        raise DataError(
            f"Expected the name of one column, not the list {name[:3]}. If those together are "
            "an id, combine them into one. Two-way clustering is not supported."
        )
    if not isinstance(name, Hashable):
        raise DataError(
            f"Expected the name of a column, not a {type(name).__name__}. Put the values in the "
            "data frame and pass that column's name."
        )
    if name not in table.names:
        raise UnknownColumnError(
            f"The data has no column {quote(name)}. {suggestion(name, table.names)}"
            + _misreading(table.names)
        )


def _misreading(names: list[Hashable]) -> str:
    """What the names say of how the file was read."""
    if len(names) == 1 and re.search(r"[;,\t|]", str(names[0])):
        return " It has only one column, so read the file again with the right separator."
    blank = r"Unnamed: \d+|_duplicated_\d+|__UNNAMED__\d+|"
    if 2 * sum(bool(re.fullmatch(blank, str(name))) for name in names) > len(names):
        return " Most columns have no name, so skip the rows above the file's header."
    return ""


def describe_rows(rows: pd.Index) -> str:
    return f"{counted(len(rows), 'row')} (first: {listing(rows[:3])})"


class Frame:
    """A data frame. Columns are read when asked for, and numbers are not copied."""

    pieces: Pieces | None = None

    def __init__(self, native: Any) -> None:
        if isinstance(native, pd.DataFrame):
            self._frame = native.copy(deep=False)  # later edits of the user's frame stay out
            self.index = native.index
        else:
            self._frame = _wrap(native)
            self.index = pd.RangeIndex(len(self._frame))
        self.names: list[Hashable] = list(self._frame.columns)
        self._read: dict[Hashable, Column] = {}
        if not len(self):
            raise DataError("The data has no rows. Check how it was read or filtered.")

    def __len__(self) -> int:
        return len(self.index)

    def column(self, name: Hashable) -> Column:
        if isinstance(name, str) and name in self.index.names and name not in self.names:
            raise UnknownColumnError(
                f"{quote(name)} is in the data's index. Make it a column with reset_index()."
            )
        require_column(self, name)
        if name in self._read:
            return self._read[name]
        if self.names.count(name) > 1:
            raise DataError(f"The data has several columns named {quote(name)}. Rename them.")
        column = self._load(name)
        self._read[name] = tidy(column) if isinstance(column, Labels) else column
        return self._read[name]

    def _load(self, name: Hashable) -> Column:
        if isinstance(self._frame, pd.DataFrame):
            return from_pandas(self._frame[name])
        return _from_narwhals(self._frame.get_column(name))

    def ids(self, name: Hashable) -> Labels:
        """A column that says what a row belongs to, and so can have no gaps."""
        column = self.column(name)
        if (missing := is_missing(column)) is not None:
            raise DataError(
                f"Column {quote(name)} is missing in {describe_rows(self.index[missing])}, so it "
                "is unknown where they belong. Fill them in, or remove their whole situations. "
                "If they are empty rows of the file, drop those."
            )
        return as_labels(column)

    def groups(self, name: Hashable) -> Labels:
        """Likewise for persons or alternatives, where a stray spelling would pass unnoticed."""
        return checked_labels(self.ids(name), name)

    def to_pandas(self) -> pd.DataFrame:
        return self._frame if isinstance(self._frame, pd.DataFrame) else self._frame.to_pandas()

    def locate(self, name: Hashable, rows: np.ndarray) -> tuple[Hashable, pd.Index]:
        return name, self.index[np.sort(rows)]


def _wrap(native: Any) -> Any:
    import narwhals

    frame = narwhals.from_native(native, eager_only=True, pass_through=True)
    if not isinstance(frame, narwhals.DataFrame):
        raise DataError(
            f"Expected a pandas, Polars or Arrow table, not a {type(native).__name__}. Read files "
            "with your data frame library first, and collect a lazy frame. For Parquet "
            "files there is ChoiceData.from_parquet."
        )
    return frame.clone()


def from_pandas(series: pd.Series) -> Column:
    dtype = series.dtype
    if isinstance(dtype, pd.ArrowDtype) and getattr(dtype.pyarrow_dtype, "ordered", False):
        return from_pandas(series.array.__arrow_array__().to_pandas())
    if isinstance(dtype, pd.CategoricalDtype):
        return Labels(series.cat.codes.to_numpy(), dtype.categories, True, dtype.ordered)
    if isinstance(dtype, np.dtype) and dtype.kind in "biuf":
        return series.to_numpy()
    if dtype.kind in "biu" and not series.hasnans:
        return series.to_numpy(dtype.numpy_dtype)
    if pd.api.types.is_numeric_dtype(dtype) and dtype.kind != "c":
        return series.to_numpy(float, na_value=np.nan)
    try:
        codes, levels = pd.factorize(series)
    except (TypeError, NotImplementedError) as error:
        raise DataError(
            f"Column {quote(series.name)} must hold one number or label in each row ({error})."
        ) from None
    if levels.inferred_type not in _NUMERIC_OBJECTS:
        return Labels(codes, levels)
    if levels.inferred_type == "integer" and codes.min() >= 0:
        return np.array(levels.tolist())[codes]  # long ids would not survive as floats
    return np.append(levels.to_numpy(float), np.nan)[codes]


def _from_narwhals(series: Any) -> Column:
    import narwhals

    dtype = series.dtype
    if dtype == narwhals.Float64 and len(series) > _LONG:
        return cast(np.ndarray, ChunkedColumn(series))
    if dtype.is_float() or dtype.is_integer():
        return series.to_numpy()
    if dtype == narwhals.Boolean and not series.null_count():
        return series.to_numpy()
    if dtype.is_numeric() or dtype == narwhals.Boolean:
        return series.cast(narwhals.Float64).to_numpy()
    if dtype not in (narwhals.String, narwhals.Categorical, narwhals.Enum):
        return from_pandas(pd.Series(series.to_numpy(), name=series.name))
    if (
        series.implementation.is_pyarrow()
        and dtype == narwhals.Categorical
        and series.to_native().type.ordered
    ):
        return from_pandas(series.to_native().to_pandas())
    text = series.cast(narwhals.String).fill_null("")
    levels = ["", *dtype.categories] if dtype == narwhals.Enum else text.unique().to_list()
    codes = text.replace_strict(levels, list(range(len(levels))), return_dtype=narwhals.Int32)
    is_enum = dtype == narwhals.Enum
    return Labels(codes.to_numpy(), pd.Index(levels), declared=is_enum, ordered=is_enum)
