"""Choice probabilities, on the data of a fit or on new data."""

from dataclasses import replace

import numpy as np

from jaxchoice.data.frame import describe_rows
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
            "for them. Correct the labels, or mark them unavailable."
        )


def probabilities(design: Design, objective: Objective, theta: np.ndarray) -> np.ndarray:
    """By situation and slot."""
    survey = design.survey
    values = np.zeros((len(survey) + 1, survey.sets.width))  # padding lands in the last line
    for likelihood, layout, blocks in objective.parts:
        done = 0
        for result in sweep(
            likelihood.probabilities, blocks, (theta, likelihood.trim(objective.tables))
        ):
            situations = layout.situations[done : done + len(result.units)]
            values[situations, : result.per_unit.shape[-1]] = result.per_unit
            done += len(result.units)
    values = values[:-1]
    if np.isnan(values).any():
        refuse_undefined(design, theta, "at the estimates")
        raise SpecificationError(
            f"Some probabilities are undefined at {objective.parameters.describe(theta)}. Check "
            "that the model allows these values, and that the utility is defined for all values "
            "of any random coefficients."
        )
    return values


def crossing(survey: Survey, values: np.ndarray) -> list[str]:
    """A warning, if a generalized ordered model gives some rows no valid probabilities."""
    if not (crossed := (values < 0).any(axis=1)).any():
        return []
    return [
        f"The cumulative probabilities cross in {describe_rows(survey.situations[crossed])}, "
        "which would make a probability negative, so their predictions are NaN. Make fewer "
        "variables nonparallel, or merge levels."
    ]
