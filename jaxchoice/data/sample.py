"""The estimation sample: which situations count, with what weight, in which cluster."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from jaxchoice.data.columns import (
    Column,
    Labels,
    as_ids,
    as_labels,
    as_numbers,
    checked_labels,
    is_missing,
)
from jaxchoice.data.frame import describe_rows
from jaxchoice.data.misreading import refuse_totals
from jaxchoice.data.survey import Gap, Survey
from jaxchoice.errors import DataError, counted, listing, quote, require_option

_CAN_DROP = "Fill them in, or pass missing='drop' to drop those {noun}s."
_CANNOT_DROP = "Fill them in, or remove those {noun}s from the data."


@dataclass(frozen=True)
class Sample:
    """Independent units, which are situations or the persons of a panel, and their weights."""

    survey: Survey
    by_person: bool
    frequency: np.ndarray  # per unit
    weights: np.ndarray  # per unit: sampling weights, divided by weight_scale
    weight_scale: float  # the mean sampling weight
    weights_column: Hashable | None
    frequency_column: Hashable | None
    dropped: int  # situations with missing values
    weightless: int  # situations of weight 0

    @cached_property
    def total_weights(self) -> np.ndarray:
        return self.frequency * self.weights

    @property
    def ids(self) -> pd.Index:
        persons = self.survey.persons
        return persons.levels if self.by_person and persons else self.survey.situations

    @property
    def id_names(self) -> list[Hashable]:
        return [self.survey.person_column] if self.by_person else list(self.ids.names)

    def by_situation(self, values: np.ndarray) -> np.ndarray:
        persons = self.survey.persons
        return values[persons.codes] if self.by_person and persons else values

    @cached_property
    def nobs(self) -> int:
        return round(self.by_situation(self.frequency).sum())

    @property
    def unit(self) -> str:
        return "person" if self.by_person else self.survey.noun

    def take(self, keep: np.ndarray) -> Sample:
        """Only the situations in a mask."""
        units = np.unique(self.by_situation(np.arange(len(self.ids)))[keep])
        survey = self.survey.take(keep)
        return replace(
            self, survey=survey, frequency=self.frequency[units], weights=self.weights[units]
        )

    def describe(self) -> str:
        size = counted(self.nobs, self.survey.noun)
        if (persons := self.survey.persons) is None:
            return size
        count = round(self.frequency.sum()) if self.by_person else len(persons.levels)
        return f"{size}, {counted(count, 'person')}"

    def notes(self) -> list[str]:
        """What the summary must say about the sample."""
        notes, noun = [], self.survey.noun
        if self.dropped:
            notes.append(f"Dropped {counted(self.dropped, noun)} with missing values.")
        if self.weightless:
            notes.append(f"Left out {counted(self.weightless, noun)} of weight 0.")
        if (sampling := self.survey.sampling) is not None:
            how = (
                "equal chances"
                if sampling.importance is None
                else f"chances by {sampling.importance}"
            )
            notes.append(
                f"Each situation has its choice and {sampling.size - 1} alternatives sampled with "
                f"{how}, under McFadden's correction. The figures of fit are for those sets."
            )
        if self.frequency_column is not None:
            notes.append(f"Frequency weights: {self.frequency_column}.")
        if self.weights_column is not None:
            notes.append(f"Sampling weights: {self.weights_column}.")
        return notes

    def traits(self, columns: Iterable[tuple[str, np.ndarray]]) -> np.ndarray:
        """Named values for each row of the table, as one line for each unit."""
        lines = []
        for name, values in columns:
            try:
                values = np.asarray(_per_situation(self.survey, name, values), float)
                lines.append(_per_person(self.survey, values, name) if self.by_person else values)
            except DataError as error:
                raise DataError(
                    f"by= and membership= take traits of the chooser. {error}"
                ) from None
        return np.column_stack([np.empty((len(self.ids), 0)), *lines])

    def column(self, name: Hashable) -> Column:
        """One value for each situation."""
        complete_situations(self.survey, [name], _CANNOT_DROP)
        return _per_situation(self.survey, name)

    def other_weights(self, name: Hashable) -> np.ndarray:
        """Weights for each unit from another column."""
        complete_situations(self.survey, [name], _CANNOT_DROP)
        values = _read_weights(self.survey, name)
        return _per_person(self.survey, values, name) if self.by_person else values

    def clusters(self, column: Hashable) -> np.ndarray:
        """Each unit's cluster, numbered from 0."""
        survey = self.survey
        if column == survey.person_column and survey.persons:
            codes = survey.persons.codes
        else:
            codes = as_ids(checked_labels(as_labels(self.column(column)), column)).codes
        return _per_person(survey, codes, column) if self.by_person else codes


def select_sample(
    survey: Survey,
    columns: Sequence[Hashable],
    *,
    panel: bool,
    weights: Hashable | None = None,
    frequency: Hashable | None = None,
    missing: str = "raise",
) -> Sample:
    """Check the columns that a fit will use, and set aside the situations that do not count."""
    require_option("missing", missing, ("raise", "drop"))
    if not survey.has_choice:
        raise DataError("This data has no choices to fit. Pass choice= when you build it.")
    remedy = None if missing == "drop" else _CAN_DROP
    given = [name for name in (weights, frequency) if name is not None]
    size = len(survey)

    survey = complete_situations(survey, given, remedy)
    with_weights = len(survey)
    for name in given:
        survey = survey.take(_read_weights(survey, name) > 0)
    weightless = with_weights - len(survey)
    survey = complete_situations(survey, columns, remedy, gaps=survey.gaps)
    if not len(survey):
        raise DataError(
            f"No {survey.noun} is left: each has a missing value or weight 0. Check the columns "
            f"{listing([*columns, *given])}."
        )

    if survey.noun == "row" and survey.input_position[-1] == len(survey.table) - 1:
        refuse_totals(((n, survey.table.column(n)) for n in columns), survey.situations[-1])

    by_person = panel and survey.persons is not None

    def per_unit(name: Hashable | None) -> np.ndarray:
        values = np.ones(len(survey)) if name is None else _read_weights(survey, name)
        return _per_person(survey, values, name) if by_person else values

    counts, sampling = per_unit(frequency), per_unit(weights)
    if (fractions := counts[counts != counts.round()]).size:
        raise DataError(
            f"Column {quote(frequency)} must hold whole counts, but holds {listing(fractions[:3])}"
            ". Pass sampling weights as weights=."
        )
    scale = float(np.average(sampling, weights=counts))
    dropped = size - weightless - len(survey)
    return Sample(
        survey, by_person, counts, sampling / scale, scale, weights, frequency, dropped, weightless
    )


def forecast_sample(
    survey: Survey, columns: Iterable[Hashable], *, panel: bool, weights: Sequence[Hashable] = ()
) -> Sample:
    """Every situation, weighted by the product of any columns. Only choices may be unknown."""
    complete_situations(survey, weights, _CANNOT_DROP)
    for name in weights:
        survey = survey.take(_read_weights(survey, name) > 0)
    if not len(survey):
        raise DataError(f"Every {survey.noun} has weight 0. Check the column {listing(weights)}.")
    complete_situations(survey, columns, _CANNOT_DROP, [g for g in survey.gaps if not g.in_choice])
    persons = survey.persons if panel else None
    ones = np.ones(len(persons.levels if persons else survey))
    sample = Sample(survey, persons is not None, ones, ones, 1.0, None, None, 0, 0)
    return replace(sample, weights=math.prod(map(sample.other_weights, weights), start=ones))


def complete_situations(
    survey: Survey, columns: Iterable[Hashable], remedy: str | None, gaps: Iterable[Gap] = ()
) -> Survey:
    """Without a remedy to suggest, drop the situations with missing values. With one, raise."""
    keep = np.ones(len(survey), bool)
    remedy = remedy and remedy.format(noun=survey.noun)
    for gap in gaps:
        if remedy and gap.situations.any():
            blank = f"Column {quote(gap.column)} is missing in {describe_rows(gap.rows)}."
            raise DataError(f"{gap.cause or blank} {remedy}")
        keep &= ~gap.situations
    sets = survey.sets
    for name in columns:
        if (missing := is_missing(survey.table.column(name))) is None:
            continue
        cells = missing[sets.rows] & (sets.rows >= 0)
        if remedy and cells.any():
            source, rows = survey.table.locate(name, sets.rows[cells])
            raise DataError(
                f"Column {quote(source)} is missing or infinite in {describe_rows(rows)}, for "
                f"example for {survey.describe_cell(*np.argwhere(cells)[0])}. {remedy}"
            )
        keep &= ~cells.any(axis=1)
    return survey.take(keep)


def _read_weights(survey: Survey, name: Hashable) -> np.ndarray:
    values = as_numbers(_per_situation(survey, name), name).astype(float)
    if (negative := values < 0).any():
        raise DataError(
            f"Column {quote(name)} is negative in {counted(negative.sum(), survey.noun)}: "
            f"{listing(survey.situations[negative], 5)}. Weights must be 0 or more."
        )
    return values


def _per_situation(survey: Survey, name: Hashable, column: Column | None = None) -> Column:
    column, sets = survey.table.column(name) if column is None else column, survey.sets
    column = column if isinstance(column, Labels) else np.asarray(column)
    values = column.codes if isinstance(column, Labels) else column
    differs = (values[sets.rows] != values[sets.first_rows][:, None]) & (sets.rows >= 0)
    if differs.any():
        varying = survey.situations[differs.any(axis=1)]
        raise DataError(
            f"Column {quote(name)} varies within {counted(len(varying), survey.noun)}: "
            f"{listing(varying, 5)}. Give every row of a {survey.noun} the same value."
        )
    return column[sets.first_rows]


def _per_person(survey: Survey, values: np.ndarray, name: Hashable) -> np.ndarray:
    persons = survey.persons
    assert persons is not None
    result = np.empty(len(persons.levels), values.dtype)
    result[persons.codes] = values
    if (differs := result[persons.codes] != values).any():
        varying = persons[differs].values().unique()
        raise DataError(
            f"Column {quote(name)} varies within {counted(len(varying), 'person')} of column "
            f"{quote(survey.person_column)}: {listing(varying, 5)}. This model takes a person's "
            "choices together, so give all of a person's rows the same value."
        )
    return result
