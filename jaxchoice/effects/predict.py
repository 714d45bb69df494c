"""Choice probabilities, on the data of a fit or on new data."""

from dataclasses import replace

import numpy as np
import pandas as pd

from jaxchoice.data.survey import Survey
from jaxchoice.engine.objective import Objective
from jaxchoice.engine.reducer import sweep
from jaxchoice.errors import DataError, SpecificationError, listing
from jaxchoice.inference.utility_checks import refuse_undefined
from jaxchoice.spec.parameters import Entry, Parameters
from jaxchoice.spec.utility import Design


def carry_over(fitted: Parameters, theta: np.ndarray, design: Design) -> Parameters:
    """A fit's parameters, laid out for new data that may list more alternatives."""
    entries = [e._replace(value=value) for e, value in zip(fitted.entries, theta, strict=True)]
    carried: list[Entry] = []
    for old, new in zip(fitted.groups, design.parameters.groups, strict=True):
        carried += entries[old.span]
        carried += [Entry("", free=False, reported=False)] * (new.size - old.size)
    own = entries[sum(group.size for group in fitted.groups) :]
    return replace(design.parameters, entries=(*carried, *own))


def refuse_new_alternatives(fitted: Design, survey: Survey, needs: tuple[str, ...]) -> None:
    """An alternative that the fit never saw has no constant, and 0 would be a silent guess."""
    own = [
        label
        for label, group in zip(fitted.parameters.labels, fitted.parameters.groups, strict=True)
        if group.per_alternative
    ]
    own += needs
    if not own or survey.alternatives is None:
        return
    new = survey.offered.copy()
    new[: len(fitted.survey.offered)] &= ~fitted.survey.offered
    if new.any():
        labels = [survey.alternatives[j] for j in np.flatnonzero(new)]
        raise DataError(
            f"The fit never saw the alternatives {listing(labels)}, so it has no {listing(own)} "
            "for them. Correct the labels, mark them unavailable, or fit a model without "
            "parameters by alternative."
        )


def probabilities(design: Design, objective: Objective, theta: np.ndarray) -> np.ndarray:
    """By situation and slot."""
    survey = design.survey
    values = np.empty((len(survey) + 1, survey.sets.width))  # padding lands in the last line
    done = 0
    kernel = objective.likelihood.probabilities
    for result in sweep(kernel, objective.blocks, (theta, objective.tables)):
        values[objective.layout.situations[done : done + len(result.units)]] = result.per_unit
        done += len(result.units)
    values = values[:-1]
    if np.isnan(values).any():
        refuse_undefined(design, theta, "at the estimates")
        raise SpecificationError(
            "The utility is not finite for some draws of the random coefficients. Write it so "
            "that it is defined for all their values."
        )
    return values


def probability_table(survey: Survey, values: np.ndarray) -> pd.DataFrame:
    """One row per situation, in the user's order, and one column per alternative."""
    order = np.argsort(survey.input_position, kind="stable")
    labels = survey.alternatives or range(1, survey.sets.width + 1)
    return pd.DataFrame(
        survey.sets.spread(values, len(labels), 0.0).take(order, axis=0),
        survey.situations[order],
        pd.Index(labels, tupleize_cols=False),
        copy=False,
    )
