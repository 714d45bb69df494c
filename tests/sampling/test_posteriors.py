"""Posteriors of models without random tastes, against algebra and quadrature."""

import pickle

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import jaxchoice as jc
from benchmarks import credible
from jaxchoice.saving.archive import VERSION
from tests.helpers import assert_failed, doubted, four_choices, long, simulate
from tests.sampling.helpers import assert_means, assert_posterior, grid, normalised
from tests.saving import keep

MODEL = jc.ConditionalLogit("x + z | 0")
FRAME = simulate(25)
COLUMNS = FRAME[["x", "z"]].to_numpy().reshape(-1, 3, 2)
POINTS = grid(np.linspace(-3, 8, 111), np.linspace(-5, 4, 91))
LOGS = special.log_softmax(COLUMNS @ POINTS.T, axis=1)  # (situations, alternatives, points)
OF_CHOICES = LOGS.reshape(len(FRAME), -1)[FRAME.chosen]
NORMAL = jc.MLE(
    lambda p, x: -jnp.log(p.sd) - ((x.y - p.mean) / p.sd) ** 2 / 2,
    params={"mean": 0, "sd": jc.Param(1, lower=0)},
)
NUMBERS = pd.DataFrame({"y": np.random.default_rng(0).normal(5, 2, 14)})


@pytest.fixture(scope="module")
def fit():
    return MODEL.sample(long(FRAME), draws=1000)


@pytest.fixture(scope="module")
def log_density():
    """The default prior has a hundredth of one situation's information at 0."""
    gaps = COLUMNS - COLUMNS.mean(axis=1, keepdims=True)
    precision = np.einsum("njk,njl->kl", gaps, gaps) / len(FRAME) / 100
    return OF_CHOICES.sum(axis=0) - (POINTS @ precision * POINTS).sum(axis=1) / 2


def test_a_small_logit_equals_quadrature(fit, log_density):
    assert_posterior(fit, POINTS, log_density)
    assert_allclose(fit.params, fit.replicates.mean())
    assert_allclose(fit.se, fit.replicates.std())
    assert_allclose(
        fit.table(0.9)[["lower", "upper"]].T, fit.replicates.quantile([0.05, 0.95]), 0.01
    )
    assert "default prior is normal" in str(fit.summary())


def test_forecasts_and_scores_average_over_the_posterior(fit, log_density):
    weights = normalised(log_density)
    assert_allclose(fit.predict(), np.exp(LOGS) @ weights, atol=0.02)
    each = np.exp(LOGS).mean(axis=0)
    means, shares = each @ weights, fit.shares()
    assert_allclose(shares.estimate, means, atol=0.003)
    assert_allclose(shares.se, np.sqrt((each - means[:, None]) ** 2 @ weights), rtol=0.1)
    assert_allclose(fit.score(long(FRAME)).loglik, np.log(np.exp(OF_CHOICES) @ weights).sum(), 0.01)
    chance = fit.derive(lambda p: p.z < -0.55).estimate.iloc[0]
    assert chance == pytest.approx(weights @ (POINTS[:, 1] < -0.55), abs=0.04)


def test_a_prior_of_ones_own_replaces_the_default():
    fit = MODEL.sample(long(FRAME), prior=lambda p: -2 * (p.x - p.z) ** 2)
    assert_posterior(fit, POINTS, OF_CHOICES.sum(axis=0) - 2 * np.diff(POINTS)[:, 0] ** 2)


def test_a_prior_may_rule_out_the_maximum():
    def upper_tail(p):
        return jnp.where(p.z > -0.3, 0.0, -jnp.inf)

    fit = MODEL.sample(long(FRAME), prior=upper_tail, start={"z": 1.0})
    points = grid(np.linspace(-3, 8, 111), np.arange(-0.295, 4, 0.01))
    logs = special.log_softmax(COLUMNS @ points.T, axis=1).reshape(len(FRAME), -1)
    assert MODEL.fit(long(FRAME)).params.z < -0.3
    assert_posterior(fit, points, logs[FRAME.chosen].sum(axis=0))


def test_the_default_prior_does_not_depend_on_units(fit):
    other = MODEL.sample(long(FRAME.assign(x=1e6 * FRAME.x, z=FRAME.z / 1e4 + 7)))
    assert_allclose(other.params * [1e6, 1e-4] / fit.se, fit.params / fit.se, atol=0.15)
    assert_allclose(other.se * [1e6, 1e-4], fit.se, rtol=0.1)


def test_a_bound_is_kept():
    fit = NORMAL.sample(NUMBERS, prior=lambda p: -jnp.log(p.sd))
    mean, deviation = (points := grid(np.linspace(-3, 12, 301), np.linspace(0.3, 12, 301))).T
    loglik = stats.norm.logpdf(NUMBERS.to_numpy(), mean, deviation).sum(axis=0)
    assert_posterior(fit, points, loglik - np.log(deviation))
    variance = fit.average(lambda p, x: p.sd**2 + 0 * x.y).estimate.iloc[0]
    assert variance == pytest.approx((fit.replicates.sd**2).mean())
    assert_allclose(fit.predict(lambda p, x: p.sd**2 + 0 * x.y), variance, rtol=0.06)


def test_cuts_stay_in_order_and_give_a_dirichlet():
    def uniform_shares(p):
        cuts = jnp.array([p["cut[1|2]"], p["cut[2|3]"]])
        return -(jnp.logaddexp(0, cuts) + jnp.logaddexp(0, -cuts)).sum()

    frame = pd.DataFrame({"y": [1] * 6 + [2] + [3] * 3})
    cuts = jc.OrderedLogit("y ~ 1").sample(frame, prior=uniform_shares).replicates.to_numpy()
    shares = np.diff(special.expit(cuts), prepend=0, append=1).reshape(4, -1, 3)
    counts = np.array([7, 2, 4])
    assert shares.min() > 0
    assert_means(shares, counts / 13)
    assert_means(shares**2, counts * (counts + 1) / (13 * 14))


def test_every_class_keeps_its_cuts_in_order():
    """The second class gives the middle answer once, so its two cuts nearly meet."""
    answers = np.array([[1] * 14 + [2] * 5 + [3], [1] * 2 + [3] * 18]).repeat([30, 20], axis=0)
    answers[-1, -1] = 2
    frame = pd.DataFrame({"y": answers.ravel(), "judge": np.arange(50).repeat(20)})
    fit = jc.LatentClasses(jc.OrderedLogit("y ~ 1"), classes=2, person="judge").sample(frame)
    gaps = fit.replicates["cut[2|3,class2]"] - fit.replicates["cut[1|2,class2]"]
    assert fit.converged and gaps.min() > 0
    # Each of 400 answers had a chance of about 0.09 times the gap, which is then a gamma(2).
    assert gaps.mean() == pytest.approx(2 / (400 * 0.09), rel=0.25)


def test_intervals_hold_a_truth_that_is_drawn_from_the_prior():
    held = credible.study("logit", sets=40, draws=120)
    assert 0.8 <= held["90%"].mean() <= 0.98 and 0.35 <= held["50%"].mean() <= 0.65


@pytest.mark.filterwarnings("ignore::jaxchoice.EstimationWarning")
def test_the_seed_decides_the_draws():
    first, again, other = (MODEL.sample(long(FRAME), draws=5, seed=s).replicates for s in (1, 1, 2))
    assert first.equals(again) and not first.equals(other)


def test_chains_that_stop_short_have_not_converged():
    fit = doubted(
        "effective draws, not 400.*max_draws", lambda: MODEL.sample(long(FRAME), max_draws=8)
    )
    assert_failed(fit, ["x", "z"])


def test_divergences_are_no_convergence():
    def undefined_beyond_one(p):
        return 0 * jnp.sqrt(1 - p.x)

    fit = doubted(
        "diverged",
        lambda: MODEL.sample(long(FRAME), prior=undefined_beyond_one, draws=50, chains=2),
    )
    assert fit.divergences == fit.to_arviz()["sample_stats"].diverging.sum() > 0
    assert_failed(fit, ["x", "z"])


def test_under_separation_the_prior_is_said_to_decide():
    data = long(four_choices().assign(chosen=[1, 0] * 4))
    doubted("says little of 'x'", lambda: jc.ConditionalLogit("x | 0").sample(data))


def test_a_saved_or_pickled_posterior_keeps_its_draws(fit, tmp_path):
    fit.save(tmp_path / "fit.json")
    for other in (jc.load(tmp_path / "fit.json"), pickle.loads(pickle.dumps(fit))):
        assert other.chains.equals(fit.chains) and other.diagnostics().equals(fit.diagnostics())
        assert str(other.summary()) == str(fit.summary())
        assert_allclose(other.shares(long(FRAME)), fit.shares())


def test_a_kept_file_of_each_version_opens_whole():
    fresh = keep.SAMPLED["posterior"]()
    for version in range(1, VERSION + 1):
        loaded = jc.load(keep.path("posterior", version))
        assert loaded.converged and loaded.chains.shape == (1600, 2)
        assert abs((loaded.params - fresh.params) / fresh.se).max() < 0.2
        assert_allclose(loaded.predict(keep.rows()), fresh.predict(keep.rows()), atol=0.04)


def test_the_trace_and_the_export_show_each_chain(fit):
    (ax,), second = jc.plot.trace(fit, ["z"]), fit.replicates.z[1000:2000]
    assert_allclose(ax.lines[1].get_ydata(), second)
    assert_allclose(fit.to_arviz()["posterior"].z.sel(chain=1), second)


@pytest.mark.parametrize(
    "call",
    [
        lambda fit: fit.bootstrap(9),
        lambda fit: fit.with_cov("robust"),
        lambda fit: fit.profile("x"),
        lambda fit: fit.wald("x"),
        lambda fit: fit.table(tests=True),
        lambda fit: fit.cross_validate(),
        lambda fit: fit.hausman_iia("a0"),
        lambda fit: jc.lr_test(fit, fit),
        lambda fit: str(jc.compare({"drawn": fit}, stars=True)),
        lambda fit: MODEL.sample(long(FRAME), cluster="person"),
        lambda fit: MODEL.sample(long(FRAME), weights="income"),
    ],
)
def test_what_has_no_meaning_says_so(fit, call):
    with pytest.raises(jc.SpecificationError, match="a posterior"):
        call(fit)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"draws": 0}, "draws"),
        ({"chains": 1.5}, "chains"),
        ({"prior": "flat"}, "prior must be"),
        ({"prior": jc.NormalInverseWishart()}, "random tastes"),
        ({"prior": lambda p: p.z < 0}, "a condition, and not a log density"),
        ({"prior": lambda p: None}, "returns nothing"),
        ({"prior": lambda p: jnp.log(0 * p.x)}, "start="),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(jc.SpecificationError, match=message):
        MODEL.sample(long(FRAME), **options)
