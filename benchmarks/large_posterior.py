"""Sample 40 correlated part-worths until the chains converge. It takes some minutes."""

import argparse
import sys
import time

import numpy as np
import pandas as pd

import jaxchoice as jc
from benchmarks.child import peak_gb
from benchmarks.groups.posteriors import PART_WORTHS, population, respondents, sampled


def held(fit) -> float:
    """The share of 90% intervals that hold the true mean or Cholesky cell."""
    means, loadings, deviation = population(np.random.default_rng(0))
    factor = np.linalg.cholesky(loadings.T @ loadings + deviation**2 * np.eye(len(means)))
    cells = zip(*np.tril_indices(len(means)), strict=True)
    truth = {f"chol[{PART_WORTHS[i]},{PART_WORTHS[j]}]": factor[i, j] for i, j in cells}
    truth = pd.Series(truth | dict(zip(PART_WORTHS, means, strict=True)))[fit.params.index]
    return float((abs((fit.replicates < truth).mean() - 0.5) < 0.45).mean())


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.large_posterior", description=__doc__
    )
    parser.add_argument("--respondents", type=int, default=5000, metavar="N")
    parser.add_argument("--tasks", type=int, default=12, metavar="N", help="for each respondent")
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="of the chains")
    options = parser.parse_args()
    df, began = respondents(options.respondents, options.tasks)(1), time.perf_counter()
    fit = sampled(jc, df, PART_WORTHS, seed=options.seed, progress=True)
    table, seconds = fit.diagnostics(), time.perf_counter() - began
    print(f"{len(fit.replicates):,} draws in {seconds:.0f} s and {peak_gb():.2f} GB.")
    print(f"The worst R-hat is {table.r_hat.max():.4f}, and the least ESS {table.ess.min():.0f}.")
    print(f"{held(fit):.1%} of the 90% intervals hold the truth.")
    products = df[PART_WORTHS].head(4)
    calls = {
        "summary": fit.summary,
        "individual": fit.individual,
        "market": lambda: fit.market(products).shares(),
        "conditional market": lambda: fit.market(products, conditional=True).shares(),
    }
    for name, call in calls.items():
        began = time.perf_counter()
        str(call())
        print(f"Then {name}: {time.perf_counter() - began:.1f} s, and {peak_gb():.2f} GB so far.")
    return 0 if fit.converged else 1


if __name__ == "__main__":
    sys.exit(main())
