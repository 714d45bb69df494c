import json
import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxchoice as jc
from benchmarks import studies
from jaxchoice.engine import schedules
from jaxchoice.engine.runtime import Runtime
from jaxchoice.likelihood.precision import Float32Kernel
from tests.helpers import assert_same, logit, prepared, simulate
from tests.models.families import FAMILIES

ONE = jax.local_devices(backend="cpu")[:1]  # as a list, it takes an accelerator's schedule


def test_one_two_and_three_devices_agree():
    command = [sys.executable, "-m", "benchmarks.gpu", "--rehearse", "logit", "mixed", "moments"]
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "3", "JAX_PLATFORMS": "cpu"}
    done = subprocess.run(
        command, cwd=Path(__file__).parents[2], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0 and done.stdout.count("agrees") == 9, done.stdout + done.stderr


def test_the_notebook_runs(capsys):
    cells = json.loads((Path(__file__).parents[2] / "examples/gpu.ipynb").read_text())["cells"]
    sources = ["".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"]
    exec("\n".join(source for source in sources if "%pip" not in source), {})
    assert "The answers agree." in capsys.readouterr().out


ELSEWHERE = """
import jax, optax
from tests.helpers import assert_same, logit, simulate

second = jax.local_devices()[1]
fit = logit(simulate(), device=second, optimizer=optax.lbfgs())
assert_same(fit, logit(simulate()), 1e-4)
assert fit.estimation.problem.objective.parts[0].blocks.joined()[0].weights.devices() == {second}
"""


def test_a_line_search_keeps_to_the_chosen_device():
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "2", "JAX_PLATFORMS": "cpu"}
    command = [sys.executable, "-c", ELSEWHERE]
    subprocess.run(command, cwd=Path(__file__).parents[2], env=environment, check=True)


SHARED_OUT = """
import jax, numpy as np, jaxchoice as jc
from tests.helpers import long, simulate

data = long(simulate(150, [2, 40, 9] * 50, sd=1.0, offered=0.8), person="person")
model = jc.MixedLogit("x + z | 0", random={"x": jc.Normal()})
plain, shared = (model.sample(data, device=device) for device in ("cpu", jax.local_devices()))
errors = np.hypot(plain.diagnostics().mcse, shared.diagnostics().mcse)
assert shared.converged and (abs(shared.params - plain.params) < 4 * errors).all()
persons = plain.individual()
assert (abs(shared.individual().x - persons.x) < 0.3 * persons["sd[x]"]).all()
"""


def test_persons_tastes_are_sampled_on_several_devices():
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "2", "JAX_PLATFORMS": "cpu"}
    command = [sys.executable, "-c", SHARED_OUT]
    subprocess.run(command, cwd=Path(__file__).parents[2], env=environment, check=True)


@pytest.mark.parametrize("name", FAMILIES)
def test_each_familys_kernels_lower_for_cuda(name):
    family, runtime = FAMILIES[name], Runtime.choose(ONE)
    objective = prepared(family.model, family.data(family.frame(), choice="y"), runtime).objective
    (likelihood, blocks), theta = objective.parts[0], objective.parameters.values
    for kernel in (likelihood.derivatives, likelihood.probabilities):
        function = jax.jit(partial(schedules.sharded, kernel.__func__, likelihood, runtime.mesh))
        exported = jax.export.export(function, platforms=["cuda"])(
            (theta, objective.tables), blocks.shapes
        )
        assert exported.platforms == ("cuda",) and "callback" not in exported.mlir_module()


def test_data_moves_once_and_the_host_waits_once_a_pass(monkeypatch):
    frame, calls = simulate(3000), {"device_get": 0, "blocks": 0, "passes": 0}

    def counted(key, function):
        def run(*args):
            calls[key] += 1
            return function(*args)

        return run

    monkeypatch.setattr(Runtime, "free_bytes", lambda self: (2**21, np.inf))
    monkeypatch.setattr(jax, "device_get", counted("device_get", jax.device_get))
    monkeypatch.setattr(schedules, "_launch", counted("passes", schedules._launch))
    monkeypatch.setattr(schedules.Blocks, "_made", counted("blocks", schedules.Blocks._made))
    fit = logit(frame, "x + z", device=ONE)
    assert calls["blocks"] == len(fit.estimation.problem.objective.parts[0].blocks) > 3
    assert calls["device_get"] == calls["passes"] <= fit.iterations + 3


def test_running_out_of_memory_shrinks_the_chunks_and_then_streams(monkeypatch, tmp_path):
    frame, program = simulate(3000), schedules.program

    def tight(most):
        def limited(kernel, blocks, shared):
            if blocks.shapes.weights.shape[1] > most:
                raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory")
            return program(kernel, blocks, shared)

        return limited

    plain = logit(frame, "x + z", cov="robust")
    monkeypatch.setattr(schedules, "program", tight(100))
    fit = logit(frame, "x + z", cov="robust", device=ONE, checkpoint=tmp_path / "run")
    assert_same(fit, plain, 1e-9)
    assert not fit.estimation.problem.objective.parts[0].blocks.holds(0)
    monkeypatch.setattr(schedules, "program", tight(0))
    with pytest.raises(MemoryError, match="device='cpu'"):
        logit(frame[:30], device=ONE)


@pytest.mark.parametrize(
    "name", ["nested", "ordered probit of a function", "fixed effects", "mixed"]
)
def test_early_steps_in_float32_end_at_the_same_fit(name):
    family = FAMILIES[name]
    fit = family.fit(family.frame(), precision="mixed")
    assert_same(fit, family.fitted())
    exact = fit.estimation.problem.objective
    x = fit.params.to_numpy() * 0.9
    gap = abs(exact.early()(x).information / exact(x).information - 1).diagonal().max()
    assert 1e-10 < gap < 1e-3 and "float32" in fit.summary()


def test_float32_reaches_the_matrix_products():
    objective = prepared(
        jc.MixedLogit("x1 + x2 | 0", random={"x1": jc.Normal()}),
        studies.choice_data(jc, studies.frame()),
    ).objective
    ((likelihood, blocks),), shared = (
        objective.parts,
        (objective.parameters.values, objective.tables),
    )
    chunk = jax.tree.map(lambda a: jax.ShapeDtypeStruct(a.shape[1:], a.dtype), blocks.shapes)
    text = jax.jit(Float32Kernel(likelihood).derivatives).lower(shared, chunk).as_text()
    products = [line for line in text.splitlines() if "dot_general" in line]
    assert sum("f32" in line for line in products) > 0.7 * len(products)


def test_the_device_is_named_and_checked():
    assert "Device          CPU" in logit(simulate(), device="cpu").summary()
    for wrong in ("tpu", 0, [], ONE * 2):
        with pytest.raises(jc.SpecificationError, match="device"):
            logit(simulate(), device=wrong)


def test_a_frames_copy_keeps_to_a_budget():
    assert_allclose(logit(simulate(), memory=1000).table(), logit(simulate()).table())
