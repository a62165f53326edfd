"""Every function that needs no fit, with an input for each row wherever it takes an array."""

import inspect

import numpy as np

import kelley as kl
from tests.benchmarks.measuring import import_everything, timed


def arguments_by_name(rows):
    rng = np.random.default_rng(1)
    scores, shares = rng.normal(100, 15, rows), rng.uniform(0.3, 0.5, rows)
    counts, applicants = rng.poisson(rng.gamma(4, 1, rows)), kl.simulate.admissions(rows, seed=1)
    named = {
        **dict.fromkeys(["observed", "true_score", "cutoff", "deviation", "mean_gap"], scores),
        **dict.fromkeys(["correlation", "observed_gap", "coefficient", "exposure"], shares),
        **dict.fromkeys(["counts", "before", "after"], counts),
        **dict.fromkeys(["reliability", "predictor_reliability", "heritability"], shares + 0.4),
        **dict.fromkeys(["predictor_with_other", "outcome_with_other"], 0.2),
        **dict.fromkeys(["predictor_with_selector", "outcome_with_selector"], 0.2),
        **dict.fromkeys(["true_cov", "selected_cov"], 0.5 + np.eye(4)),
        **dict.fromkeys(["n", "arms"], 2 + counts),
    }
    return named | {
        **{"mean": 100, "sd": 15, "applicant_sd": 1, "selected_sd": 0.8, "shape": 4, "length": 2},
        **{"error_cov": np.eye(4), "applicant_cov": 0.5 + 2 * np.eye(3), "variances": [3, 1]},
        **{"predictors": applicants[["test", "grades"]], "outcome": applicants["gpa"]},
        **{"estimates": rng.normal(size=(10, rows)), "standard_errors": 1.0, "slopes": np.ones(4)},
        **{"periods": [1, 3, 12], "trials": 2000, "rate": 0.05, "pre": "pre", "post": "post"},
        "data": kl.simulate.prepost(rows, seed=1),
    }


def measure(rows):
    import_everything()
    named, costs = arguments_by_name(rows), {}
    null = kl.rtm_null(named["data"], pre="pre", post="post", seed=1)
    special = {
        "joint_kelley": {"observed": named["estimates"][:4].T},
        "null_draws": {"result": null},
        "quartile_changes": {"correlation": 0.6},
        "regression_limits": {"mean_gap": np.ones(4)},
    }
    for name in kl.classical.__all__:
        function = getattr(kl.classical, name)
        parameters = inspect.signature(function).parameters.values()
        needed = [x.name for x in parameters if x.default is x.empty]
        given = named | special.get(name, {})
        costs[name] = timed(function, **{key: given[key] for key in needed})[1]
    costs["plot.rtm_null"] = timed(kl.plot.rtm_null, null)[1]
    frame = named["data"].assign(**{f"pv{k}": named["estimates"][k] for k in range(10)})
    latent = {"skill": [f"pv{k}" for k in range(10)]}
    costs["pool_plausible_values"] = timed(
        kl.pool_plausible_values, "post ~ skill + pre", frame, latent=latent
    )[1]
    return costs | measure_sensitivity(frame)


def measure_sensitivity(frame):
    def build(reliability):
        latent = {"skill": kl.Score("pre", reliability=reliability)}
        return kl.mese("post ~ skill", frame, latent=latent)

    table, cost = timed(kl.sensitivity, build, [0.8, 0.85, 0.9, 0.95], seed=1, progressbar=False)
    return {"sensitivity, 4 fits": cost, "plot.sensitivity": timed(kl.plot.sensitivity, table)[1]}
