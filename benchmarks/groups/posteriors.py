"""Hierarchical Bayes: effective draws a second, and how time and memory grow with respondents."""

import warnings

import numpy as np
import pandas as pd

from benchmarks import surveys
from benchmarks.simulate import scaled
from benchmarks.workload import Answer, Limit, Side, Target, Tolerance, Workload

PART_WORTHS = [f"x{k}" for k in range(40)]
LAYOUT = {"choice": "chosen", "situation": "situation", "alternative": "alt", "person": "person"}

# Its default prior. Effective draws are by Geyer's initial monotone sequence, as ours are.
BAYESM = """
terms <- setdiff(names(df), c("person", "situation", "alt", "chosen"))
persons <- lapply(split(df, df$person), function(rows) {
  list(y = rows$alt[rows$chosen == 1], X = as.matrix(rows[terms]))
})
set.seed(1)
capture.output(drawn <- rhierMnlRwMixture(
  Data = list(p = 5, lgtdata = persons), Prior = list(ncomp = 1),
  Mcmc = list(R = 40000, keep = 10, nprint = 0)
))
draws <- t(sapply(drawn$nmix$compdraw[-(1:400)], function(draw) {
  c(draw[[1]]$mu, sqrt(diag(solve(tcrossprod(draw[[1]]$rooti)))))
}))
colnames(draws) <- c(terms, sprintf("sd[%s]", terms))
effective <- min(apply(draws, 2, function(x) {
  pairs <- colSums(matrix(acf(x, 999, plot = FALSE)$acf, 2))
  length(x) / (2 * sum(pmax(cummin(pairs), 0)) - 1)
}))
fit <- structure(list(coefficients = colMeans(draws)), class = "plain")
vcov.plain <- function(object) cov(draws)
logLik.plain <- function(object) 0
other_draws <- TRUE
"""


def population(rng):
    """The tastes' means, their loadings on three factors, and the sd of the rest."""
    return np.linspace(-1, 1, len(PART_WORTHS)), rng.normal(0, 0.3, (3, len(PART_WORTHS))), 0.6


def respondents(count, tasks=12):
    """Choices among four products, with 40 features that are there or not."""

    def data(scale):
        rng, persons, size = np.random.default_rng(0), scaled(count, scale, 100), len(PART_WORTHS)
        means, loadings, deviation = population(rng)
        tastes = rng.normal(means, deviation, (persons, size))
        tastes += rng.normal(size=(persons, 3)) @ loadings
        features = rng.integers(0, 2, (persons, tasks, 4, size), dtype=np.int8)
        utility = np.einsum("ntjk,nk->ntj", features, tastes) + rng.gumbel(size=(persons, tasks, 4))
        df = pd.DataFrame(features.reshape(-1, size), columns=PART_WORTHS)
        df["situation"], df["alt"] = np.divmod(df.index, 4)
        chosen = utility == utility.max(axis=2, keepdims=True)
        return df.assign(person=df.situation // tasks, chosen=chosen.ravel())

    return data


def sampled(jc, df, terms, **options):
    random = dict.fromkeys(terms, jc.Normal())
    model = jc.MixedLogit(f"{' + '.join(terms)} | 0", random=random, correlated=True)
    return model.sample(jc.ChoiceData.from_long(df, **LAYOUT), **options)


def cameras(jc, df):
    """The figures are the tastes' means and standard deviations."""
    fit = sampled(jc, df, surveys.CAMERA, prior=jc.NormalInverseWishart())
    if not fit.converged:
        raise RuntimeError(fit.warnings)
    names = [*surveys.CAMERA, *(f"sd[{term}]" for term in surveys.CAMERA)]
    table = pd.concat([fit.table(), fit.correlations()]).loc[names]
    figures = Answer.of(names, table.estimate, table.se, 0, other_draws=True)
    return figures._replace(effective=fit.diagnostics().ess[names].min())


def briefly(count):
    """Too few draws to converge. ``benchmarks.large_posterior`` runs until it does."""

    def fit(jc, df):
        with warnings.catch_warnings(action="ignore"):
            sampled(jc, df, PART_WORTHS, draws=20)

    return Side(f"{count:,} respondents", fit, ("jaxchoice",), data=respondents(count), repeats=0)


WORKLOADS = [
    Workload(
        "hierarchical",
        surveys.camera,
        [Side("effective draws", cameras, ("jaxchoice",))],
        Side("R bayesm", BAYESM, ("bayesm",)),
        Target(50, None),
        simulation_error=Tolerance(se=0.3),  # four times the Monte Carlo error of the two
    ),
    Workload(
        "more-respondents",
        None,
        [briefly(1000), briefly(10_000)],
        limits=[Limit("Ten times the respondents, ratio", 11, lambda a, b: b.first / a.first)],
    ),
]
