"""The mixed logit."""

from __future__ import annotations

import copy
from collections.abc import Callable, Hashable, Mapping
from typing import Any

import numpy as np

from jaxchoice.data.choice_data import ChoiceData
from jaxchoice.data.sample import Sample
from jaxchoice.engine.mixture import Mixture
from jaxchoice.engine.reducer import warm_up_share
from jaxchoice.errors import SpecificationError, require_count, require_option
from jaxchoice.models.conditional_logit import ConditionalLogit
from jaxchoice.models.discrete_model import Forecast
from jaxchoice.models.problem import Problem
from jaxchoice.spec.draws import MAX_DIMENSIONS, MAX_DRAWS, SAMPLERS
from jaxchoice.spec.mixing import MixedUtility, Normal, check_mixing, random_places
from jaxchoice.spec.parameters import Entry, Parameters
from jaxchoice.spec.utility import Design


class MixedLogit(ConditionalLogit):
    """A logit whose coefficients vary from person to person, fitted by simulated likelihood.

    If the data has a person, each person keeps one set of coefficients over all their choices.

    Parameters
    ----------
    utility, params, base
        As for :class:`ConditionalLogit`. ``params`` may also name ``sd[time]``.
    random
        The random parameters, as in ``{"time": jc.Normal()}``. They are independent.
    draws
        How many each person gets.
    sampler
        ``"sobol"``, or ``"halton"`` for the very draws of mlogit and xlogit.
    seed
        Chooses the Sobol draws.
    """

    title = "Mixed logit"
    _panel = True

    def __init__(
        self,
        utility: str | Callable[..., Any],
        *,
        random: Mapping[str, Normal],
        params: Mapping[str, Any] | None = None,
        base: Hashable | None = None,
        draws: int = 2048,
        sampler: str = "sobol",
        seed: int = 0,
    ) -> None:
        super().__init__(utility, params=params, base=base)
        require_option("sampler", sampler, SAMPLERS)
        self.random, self.sampler = check_mixing(random), sampler
        self.draws, self.seed = require_count("draws", draws), require_count("seed", seed, least=0)
        if self.draws > MAX_DRAWS:
            raise SpecificationError(f"draws can be at most {MAX_DRAWS:,}, not {self.draws:,}.")

    def _parameters(self, sample: Sample, design: Design) -> Parameters:
        parameters = design.parameters
        places = random_places(self.random, parameters)
        if len(places) > MAX_DIMENSIONS:
            raise SpecificationError(
                f"At most {MAX_DIMENSIONS} coefficients can be random, not {len(places):,}."
            )
        names = [parameters.entries[place].name for place in places]
        return parameters.extend(Entry(f"sd[{name}]", lower=0.0, deviation=True) for name in names)

    def _constants(self, design: Design, parameters: Parameters) -> tuple[range, float]:
        """Centring a column whose coefficient is random would change the model."""
        spans = [parameters.groups[group].span for group in design.shiftable.values()]
        places = random_places(self.random, parameters)
        if any(span.start <= place < span.stop for span in spans for place in places):
            return range(0), 1.0
        return super()._constants(design, parameters)

    def _draw(self, forecast: Forecast, generator: np.random.Generator) -> ChoiceData:
        """A single draw for each person is that person's tastes."""
        one = copy.copy(self)
        one.draws, one.sampler, one.seed = 1, "sobol", int(generator.integers(2**62))
        return ConditionalLogit._draw(one, forecast, generator)

    def _problem(self, sample: Sample, design: Design, parameters: Parameters) -> Problem:
        random = random_places(self.random, parameters)
        utility = design.utility(np.append(parameters.free, random))
        sampler = SAMPLERS[self.sampler]
        likelihood = Mixture(MixedUtility(utility, random), sampler)

        lengths = np.bincount(sample.by_situation(np.arange(len(sample.ids))))
        keys = sampler.keys(sample.ids, len(random), self.draws, self.seed)
        objective = likelihood.on(
            design, parameters, sample.total_weights, lengths, keys, self.draws
        )
        draws = objective.tables

        share = warm_up_share(len(lengths), len(parameters.free))
        warm_ups = [objective.rough(share, draws.first(1))] if share < 1 else []
        warm_ups += [objective.rough(1.0, draws.first(n)) for n in draws.warm_up_batches()]
        seed = f", seed {self.seed}" if self.sampler == "sobol" else ""
        facts = (("Draws", f"{self.draws:,} {self.sampler.title()} per {sample.unit}{seed}"),)
        family = self._family(design)
        return Problem(sample, design, utility, family, objective, tuple(warm_ups), random, facts)
