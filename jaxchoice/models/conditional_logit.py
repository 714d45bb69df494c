"""The conditional logit."""

from jaxchoice.data.sample import Sample
from jaxchoice.engine.closed_form import ClosedForm
from jaxchoice.families.logit import LOGIT
from jaxchoice.models.choice_model import ChoiceModel
from jaxchoice.models.problem import Problem, warm_up_share
from jaxchoice.spec.parameters import Parameters
from jaxchoice.spec.utility import Design


class ConditionalLogit(ChoiceModel):
    """McFadden's conditional logit: probabilities proportional to exp(utility).

    Parameters
    ----------
    utility
        A function ``utility(p, x)`` of one situation, or a formula
        ``"shared | chooser | per_alternative"``.
    params
        For a function, its parameters: a start, :class:`Param`, :class:`Fixed` or
        :class:`PerAlternative` for each name. For a formula, overrides by reported name.
    base
        For a formula, the alternative whose constant and chooser coefficients are 0. By default
        the first.
    """

    title = "Conditional logit"

    def _problem(self, sample: Sample, design: Design, parameters: Parameters) -> Problem:
        utility = design.utility(parameters.free)
        objective = ClosedForm(utility, LOGIT).on(design, parameters, sample.total_weights)
        share = warm_up_share(len(design.survey), len(parameters.free))
        warm_ups = (objective.rough(share),) if share < 1 else ()
        return Problem(sample, design, utility, objective, warm_ups)
