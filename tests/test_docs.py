"""The examples, and the code in the manual, run as they stand."""

import re
import runpy
from pathlib import Path

import pandas as pd
import pytest
from matplotlib import pyplot

from tests.reference.cases import FOLDER

ROOT = Path(__file__).parents[1]
CODE = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
PAGES = [p for p in [ROOT / "README.md", *ROOT.glob("docs/*.md")] if CODE.search(p.read_text())]


@pytest.mark.parametrize("script", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.name)
def test_example(script, capsys, monkeypatch):
    arguments = [FOLDER / "data" / "swissmetro.csv.gz"] * (script.stem == "swissmetro")
    if not all(path.exists() for path in arguments):
        pytest.skip("../shared/reference is absent")
    monkeypatch.setattr("sys.argv", list(map(str, [script, *arguments])))
    names = runpy.run_path(str(script))
    pyplot.close("all")
    printed = capsys.readouterr().out
    if "truth" in names:
        truth, fit = pd.Series(names["truth"]), names["fit"]
        assert printed.startswith("Simulated data")
        assert ((fit.params - truth) / fit.se)[truth.index].abs().lt(3).all()
    assert "estimate" in printed and "FAILED" not in printed


@pytest.mark.parametrize("page", sorted(PAGES), ids=lambda path: path.name)
def test_page(page, capsys):
    exec(compile("\n".join(CODE.findall(page.read_text())), page.name, "exec"), {})
    assert "FAILED" not in capsys.readouterr().out
