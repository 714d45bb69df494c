"""Outcomes drawn from probabilities."""

from dataclasses import replace

import numpy as np

from jaxchoice.data.survey import Survey
from jaxchoice.errors import DataError, counted, listing


def draw_order(
    survey: Survey, probabilities: np.ndarray, generator: np.random.Generator
) -> np.ndarray:
    """Keys by situation and slot. The least is a draw, and sorting them draws without return."""
    if (crossed := (probabilities < 0).any(axis=1)).any():
        raise DataError(
            f"The cumulative probabilities cross in {counted(crossed.sum(), survey.noun)}: "
            f"{listing(survey.situations[crossed], 5)}. Remove them, or change the parameters."
        )
    waits = generator.exponential(size=probabilities.shape)
    return np.where(survey.sets.available, waits / np.maximum(probabilities, 1e-300), np.inf)


def with_choices(survey: Survey, chosen: np.ndarray, marks: np.ndarray | None = None) -> Survey:
    sets = replace(survey.sets, chosen=chosen.astype(np.int32), marks=marks)
    gaps = tuple(gap for gap in survey.gaps if not gap.in_choice)
    return replace(survey, sets=sets, has_choice=True, gaps=gaps)
