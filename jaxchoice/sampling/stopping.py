"""How long the chains run, and whether their draws can be trusted."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxchoice.engine.progress import Progress
from jaxchoice.errors import counted, quote
from jaxchoice.sampling.hamiltonian import Chains

R_HAT, EFFECTIVE = 1.01, 400  # that every parameter must reach
_ROUGH_R_HAT, _ROUGH_EFFECTIVE = 1.05, 100  # short of which not even a standard error is given
_WINDOWS = 4, 6, 10, 20, 30, 30  # of the warm-up, in iterations
_LATER_WINDOWS = 50, 100, 100
_ACCEPTANCES = 0.8, 0.93, 0.98, 0.995  # to aim for, at first and after each trouble
_FIRST_CHECK = 1200  # draws in all chains, for up to ten parameters
_PATIENCE = 4  # times so many draws, before chains that are far too slow are given up
_ADRIFT = 1.2  # an R-hat which says that the warm-up was too short


class Run(NamedTuple):
    draws: np.ndarray  # (chains, draws, estimated parameters), as they are reported
    divergent: np.ndarray  # (chains, draws)
    warm_up: int
    table: pd.DataFrame  # of diagnostics
    troubles: list[str]  # of the persons' draws

    @property
    def converged(self) -> bool:
        return not self.faults(R_HAT, EFFECTIVE)

    @property
    def usable(self) -> bool:
        return not self.faults(_ROUGH_R_HAT, _ROUGH_EFFECTIVE)

    @property
    def r_hat(self) -> pd.Series:
        """A chain that never moved has none."""
        return self.table.r_hat.fillna(np.inf)

    @property
    def effective(self) -> pd.Series:
        return np.minimum(self.table.ess, self.table.ess_tail).fillna(0.0)

    def faults(self, r_hat: float, effective: float) -> list[str]:
        faults = list(self.troubles)
        if count := self.divergent.sum():
            faults.append(f"{counted(count, 'transition')} diverged")
        if not (worst := self.r_hat.max()) < r_hat:
            faults.append(
                f"R-hat is {worst:.4g} for {quote(self.r_hat.idxmax())}, not under {r_hat}"
            )
        if not (least := self.effective.min()) >= effective:
            name = quote(self.effective.idxmin())
            faults.append(f"{name} has {int(least):,} effective draws, not {effective}")
        return faults


def run(
    chains: Chains,
    report: Callable[[np.ndarray], np.ndarray],
    judge: Callable[[np.ndarray], pd.DataFrame],
    draws: int | None,
    most: int,
    progress: bool | None,
) -> Run:
    """After trouble the draws are dropped, and the chains warm up again with shorter steps.

    ``report`` turns the chains' flat vectors into reported ones, and ``judge`` diagnoses those.
    """
    bar, warm_up, (count, size) = Progress(), 0, report(chains.theta).shape
    # The more R-hats there are, the longer the worst takes to settle.
    first = max(100, math.ceil(_FIRST_CHECK * max(1, math.log10(size)) / count))
    chains.scatter()
    acceptances = iter(_ACCEPTANCES)
    acceptance = next(acceptances)
    for attempt in range(len(_ACCEPTANCES) + 1):
        windows, is_last = _LATER_WINDOWS if attempt else _WINDOWS, acceptance == _ACCEPTANCES[-1]
        with bar.shown(progress, "Warming up" + " again" * bool(attempt)):
            warm_up += len(list(bar.track(chains.warm_up(windows, acceptance), sum(windows))))
        chains.target.forget()
        values: list[np.ndarray] = []
        divergent: list[np.ndarray] = []
        goal, text = draws or min(most, first), "Sampling"
        while True:
            with bar.shown(progress, text):
                for _ in bar.track(range(goal - len(values)), goal - len(values)):
                    divergent.append(chains.transition()[1])
                    chains.target.record(chains.theta)
                    values.append(report(chains.theta))
                    if divergent[-1].any() and not is_last:
                        break
            troubles = chains.target.troubles()
            if not is_last and (np.any(divergent) or (troubles and goal >= 100)):
                acceptance = next(acceptances)
                break
            kept = np.stack(values, axis=1)
            values = list(kept.swapaxes(0, 1))  # views, so that long runs are held only once
            result = Run(kept, np.transpose(divergent), warm_up, judge(kept), troubles)
            if not attempt and goal >= 100 and result.r_hat.max() > _ADRIFT:
                break  # shorter steps would only be slower
            at_best = 2 * result.effective.min() * most / goal
            is_hopeless = goal >= _PATIENCE * first and at_best < EFFECTIVE
            is_over = draws or goal >= most or is_hopeless
            if result.converged or is_over or troubles or result.divergent.any():
                return result
            goal = min(most, math.ceil(goal * _shortfall(result)))
            text = (
                f"Sampling to {goal:,} draws: R-hat {result.r_hat.max():.3f}, "
                f"{result.effective.min():,.0f} effective"
            )
    raise AssertionError("The last attempt returns.")


def _shortfall(result: Run) -> float:
    """About how many times as long the run must be. The excess of R-hat falls as one over that."""
    by_size = 1.1 * EFFECTIVE / max(result.effective.min(), 1)
    by_agreement = (result.r_hat.max() - 1) / (R_HAT - 1)
    return float(np.clip(max(by_size, by_agreement), 1.25, 2))
