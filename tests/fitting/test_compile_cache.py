"""The compile cache serves only code that is still right, under any settings."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.compile.builders import OpFromGraph
from pytensor.graph.op import Op

import kelley as kl
from kelley.fitting.fingerprint import _environment, fingerprint
from kelley.fitting.target import Target
from kelley.graph.observed import total_of
from kelley.graph.precomputed import with_data_as_inputs
from kelley.kernels import compiled
from tests.contract_cases import CASES
from tests.graphs import jittered, total_and_gradient


def test_new_data_of_another_size_reuse_the_code_but_not_the_numbers():
    def model(n, seed):
        return kl.true_score(
            "skill ~ 1", kl.simulate.retest(n, seed=seed), latent={"skill": kl.Score("test", se=5)}
        )

    models = [model(50, 1), model(700, 2)]
    models.append(pm.observe(models[0], {"observed": np.linspace(50, 150, 50)[:, None]}))
    targets = list(map(Target, models))
    assert targets[0].compiled is targets[1].compiled is targets[2].compiled
    for target, own in zip(targets, models, strict=True):
        point = jittered(own)
        logp, gradient = target(np.concatenate([np.ravel(point[v.name]) for v in own.value_vars]))
        expected = total_and_gradient(own, point, own.logp())
        assert logp == pytest.approx(expected[0])
        np.testing.assert_allclose(gradient, expected[1], rtol=1e-8)


def test_any_change_to_a_graph_changes_its_fingerprint():
    x, y = pt.dmatrix(), pt.dmatrix()
    graphs = [
        x + y,
        x - y,
        y - x,
        x + 1,
        x + 2,
        x.sum(0),
        x.sum(1),
        x.T,
        x[0],
        x[1],
        x[:1],
        x[1:],
        pt.exp(x),
        pt.log(x),
        x.astype("float32"),
    ]
    keys = [fingerprint([x, y], [graph]) for graph in graphs]
    assert len(set(keys) - {None}) == len(graphs)
    assert fingerprint([y, x], [y - x]) == keys[1]


def test_a_users_own_op_is_never_cached():
    class Mine(Op):
        __props__ = ()
        itypes = otypes = (pt.dscalar,)

        def perform(self, node, inputs, outputs):
            outputs[0][0] = inputs[0]

    x = pt.dscalar()
    assert fingerprint([x], [Mine()(x)]) is None


def test_ops_that_differ_only_in_gradient_keep_their_own():
    def slope_at_one(factor):
        x = pt.dscalar()
        own = OpFromGraph([x], [-(x**2)], pullback=lambda i, o, g: [factor * i[0] * g[0]])
        with pm.Model() as model:
            pm.Potential("height", own(pm.Flat("x")))
        return Target(model)(np.ones(1))[1]

    assert [slope_at_one(-2.0), slope_at_one(-5.0)] == [-2, -5]


@pytest.mark.parametrize("name", ["kernels/packing.py", "graph/rows.py", "fitting/sampler.py"])
def test_a_changed_file_or_version_changes_the_key(name, tmp_path, monkeypatch):
    def key():
        compiled.source_digest.cache_clear()
        _environment.cache_clear()
        x = pt.dscalar()
        return fingerprint([x], [x + 1])

    keys = [key()]
    copy = shutil.copytree(Path(kl.__file__).parent, tmp_path / "kelley")
    with monkeypatch.context() as patch:
        patch.setattr(compiled, "__file__", str(copy / "kernels/compiled.py"))
        assert key() == keys[0]
        with (copy / name).open("a") as file:
            file.write("CHANGED = True")
        keys.append(key())
        patch.setattr(compiled, "version", lambda name: "99")
        keys.append(key())
    assert len(set(keys)) == 3
    assert key() == keys[0]


@pytest.mark.parametrize("name", CASES)
def test_every_builders_model_has_a_key(name):
    model = CASES[name].build(CASES[name].data())
    _, data, logp = with_data_as_inputs([pt.sum(list(map(total_of, model.logp(sum=False))))])
    assert fingerprint([*model.value_vars, *data], logp) is not None


def test_a_graph_that_states_only_some_lengths_has_a_key():
    matrix = pt.dmatrix()
    keys = [fingerprint([matrix], [pt.specify_shape(matrix, x)]) for x in ((1, None), (None, 1))]
    assert None not in keys
    assert keys[0] != keys[1]


def test_single_precision_is_refused_by_name():
    case = CASES["gamma_poisson"]
    model = case.build(case.data())
    with pytensor.config.change_flags(floatX="float32"):
        for call in (lambda: case.build(case.data()), lambda: kl.fit(model)):
            with pytest.raises(ValueError, match=r"floatX=float32.*floatX=float64"):
                call()


def test_a_fit_without_the_cache_is_right_and_writes_none(tmp_path):
    script = (
        "import kelley as kl, pandas as pd\n"
        "model = kl.gamma_poisson('n ~ 1', pd.DataFrame({'n': [3, 5, 6, 4, 7] * 40}))\n"
        "print(float(kl.fit(model, seed=1, progressbar=False).posterior['coef'].mean()))"
    )
    flags = {"PYTENSOR_FLAGS": f"numba__cache=False,base_compiledir={tmp_path}"}
    printed = subprocess.check_output([sys.executable, "-c", script], env=os.environ | flags)
    assert float(printed) == pytest.approx(np.log(5), abs=0.005)
    assert not list(tmp_path.rglob("*.nbi"))
