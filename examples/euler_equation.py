"""The consumption Euler equation on US data, by GMM with HAC standard errors."""

import jaxchoice as jc

macro = jc.datasets.us_macro()
spending = macro.consumption / macro.population
macro["growth"] = spending / spending.shift()
macro["gross_return"] = (1 + macro.interest.shift() / 400) / (macro.cpi / macro.cpi.shift())
# Quarterly averages overlap in time, so the instruments are lagged twice and the errors are HAC.
macro["past_growth"], macro["past_return"] = macro.growth.shift(2), macro.gross_return.shift(2)
macro["period"] = 4 * macro.year + macro.quarter


def euler(p, x):
    """Nothing known in advance should predict the gain from saving one more dollar."""
    return p.patience * x.gross_return * x.growth**-p.risk_aversion - 1


model = jc.GMM(
    euler, params={"patience": 1.0, "risk_aversion": 1.0}, instruments="past_growth + past_return"
)
fit = model.fit(macro, cov="hac", lags=4, time="period", missing="drop")
print(fit.summary())

verdict = "rejects" if fit.j_test().p_value < 0.05 else "does not reject"
print(f"\nAt the 5% level, the J test {verdict} the model.")
