"""Read the answers of outside software, which lie beside the checkout."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import jaxchoice as jc

FOLDER = Path(__file__).resolve().parents[3] / "shared" / "reference"


class Case:
    def __init__(self, name):
        if not FOLDER.is_dir():
            pytest.skip("../shared/reference is absent")
        content = json.loads((FOLDER / "cases" / f"{name}.json").read_text())
        self.model, self.expected = content["model"], content["expected"]
        self.tolerance = content["tolerance"]
        self.frame = pd.read_csv(FOLDER / "data" / content["data"])

    @property
    def utility(self):
        return self.model["formula"].partition("~")[2]

    def choice_data(self):
        model = self.model
        if model.get("layout") == "wide":
            return jc.ChoiceData.from_wide(
                self.frame,
                choice="choice",
                attributes=model["columns"],
                available=model["available"],
                person=model.get("person"),
            )
        return jc.ChoiceData.from_long(
            self.frame,
            choice="chosen",
            situation=model["situation"],
            alternative=model["alternative"],
            person=model.get("person"),
        )

    def check(self, key, got, want=None):
        """Compare a figure, or figures by name, within the case's tolerance."""
        want = self.expected[key] if want is None else want
        limits = self.tolerance.get(key, self.tolerance["default"])
        if isinstance(want, dict):
            got = {str(name): value for name, value in got.items()}
            assert key != "params" or set(got) == set(want)
            errors = np.array([self.expected["se"].get(name, 0) for name in want])
            got, want = np.array([got[name] for name in want]), np.array(list(want.values()))
        else:
            errors = 0
        allowed = limits.get("abs", 0) + limits.get("rel", 0) * abs(want)
        assert np.all(abs(got - want) <= allowed + limits.get("se", 0) * errors), (key, got, want)

    def check_likelihood(self, fit):
        """Every figure that likelihood models have in common."""
        assert fit.converged
        assert fit.nobs == self.expected["n"]
        self.check("loglik", fit.loglik)
        self.check("params", fit.params)
        for key, kind in [("se", "hessian"), ("se_robust", "robust"), ("se_opg", "opg")]:
            if key in self.expected:
                self.check(key, fit.with_cov(kind).se)
        if "se_cluster" in self.expected:
            count = self.expected["n_clusters"]
            errors = fit.with_cov("cluster", self.model["cluster"]).se
            self.check("se_cluster", errors * np.sqrt((count - 1) / count))
        if "loglik_equal_shares" in self.expected:
            self.check("loglik_equal_shares", fit.loglik_equal_shares)
        if "probabilities_first_situation" in self.expected:
            self.check("probabilities_first_situation", fit.predict().iloc[0])
