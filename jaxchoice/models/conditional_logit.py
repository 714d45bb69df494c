"""The conditional logit."""

from jaxchoice.families.logit import Logit
from jaxchoice.models.choice_model import ChoiceModel
from jaxchoice.models.likelihood_fit import DiscreteFit
from jaxchoice.spec.utility import Design


class ConditionalLogit(ChoiceModel[DiscreteFit]):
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

    def _family(self, design: Design) -> Logit:
        return Logit()
