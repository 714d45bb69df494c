"""The verdict on a finished search: whether to believe it, and which standard errors to hide."""

from dataclasses import dataclass

import numpy as np

from jaxchoice.engine.convergence import CONVERGED, Search, local_model
from jaxchoice.engine.objective import Objective
from jaxchoice.errors import listing, quote
from jaxchoice.inference.identification import examine

_NEAR_BOUND = 0.2  # in standard errors: simulation noise alone can lift a true 0 this far


@dataclass(frozen=True)
class Diagnosis:
    converged: bool
    distance: float  # from the optimum, in standard errors
    inverse: np.ndarray  # of the information, with parameters on a bound held there
    reliable: np.ndarray  # a mask of the parameters that have a standard error
    warnings: tuple[str, ...]


def diagnose(objective: Objective, search: Search, weights: np.ndarray) -> Diagnosis:
    deviations = objective.parameters.deviations  # at their bound of 0 the slope always vanishes
    point, bounds = search.point, objective.parameters.bounds
    names = np.array(objective.parameters.names, object)
    model = local_model(point, bounds)
    distance = float(np.sqrt(max(model.decrement, 0.0)))
    size = len(names)

    def failure() -> Diagnosis:
        reason = search.trouble or "the search stopped early"
        where = "" if model.concave else ", where the log-likelihood is not concave"
        steepest = np.argmax(abs(model.gradient))
        message = (
            f"The fit did not converge: {reason}{where}. The gradient puts the optimum about "
            f"{distance:.2g} standard errors away, and is steepest in "
            f"{quote(names[~point.pinned(bounds)][steepest])}. Raise max_iterations, try other "
            "starts, or check that the model is identified."
        )
        return Diagnosis(False, distance, np.zeros((size, size)), np.zeros(size, bool), (message,))

    if not model.concave or model.decrement > CONVERGED:
        return failure()

    on_bound = (point.x <= bounds[0]) | (point.x >= bounds[1])
    on_bound |= deviations & (point.x * point.scale < _NEAR_BOUND) & (point.scale > 0)
    warnings = [
        f"{quote(name)} is at its bound ({value:.3g}), where the usual z-test does not hold. It "
        "has no standard error, and the others treat it as fixed."
        + (" The data shows no variation in this coefficient." if deviation else "")
        for name, value, deviation in zip(
            names[on_bound], point.x[on_bound], deviations[on_bound], strict=True
        )
    ]
    found = examine(objective, point, ~on_bound, weights)
    if found.separated:
        warnings.append(
            f"Separation: the log-likelihood keeps rising as {listing(names[found.lost], 20)} "
            "runs to infinity, because it predicts some choices perfectly, or an alternative is "
            "never or always chosen. No finite estimate exists. Remove or fix it, or merge "
            "categories."
        )
    elif found.lost.any():
        warnings.append(
            f"Not identified: the log-likelihood is flat in {listing(names[found.lost], 20)}, so "
            "other values fit as well. Remove a term, or fix a parameter with jc.Fixed."
        )
    reliable = ~on_bound & ~found.lost
    return Diagnosis(not found.lost.any(), distance, found.inverse, reliable, tuple(warnings))
