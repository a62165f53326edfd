"""Change from a pretest to a posttest, and the effect of a treatment between them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from kelley.data import formulas, frames
from kelley.data.formulas import Design
from kelley.data.group_checks import refuse_unidentified
from kelley.data.groupings import read_groups, read_right
from kelley.data.labels import encode_index
from kelley.data.terms import quote_between, split_groups
from kelley.graph.coordinates import rescaled
from kelley.graph.observed import observe
from kelley.graph.precomputed import shared
from kelley.graph.settings import new_model
from kelley.graph.units import Units, finish
from kelley.latent.builders.latent_checks import groupmates_scores
from kelley.latent.builders.prepost_checks import (
    check_formula,
    check_pairs,
    check_rule,
    read_treatment,
)
from kelley.latent.curve import Curve
from kelley.latent.measures.bounds import Bounds, find_bounds, read_limits, within_limits
from kelley.latent.measures.population import Population
from kelley.latent.measures.score import Score
from kelley.latent.prepost_likelihood import PrePostLikelihood
from kelley.regression.families.gaussian import FAMILY as GAUSSIAN
from kelley.regression.groups import EFFECT, LATENT
from kelley.regression.outcome import read_outcome
from kelley.regression.predictor import Predictor, Scale, recipes
from kelley.regression.priors import PRIOR_WIDTH, Prior, Priors
from kelley.regression.spread import Spread, read_spread

_MOST_ARMS = 8


def prepost(
    formula: str,
    data: Any,
    *,
    pre: str,
    treatment: str | None = None,
    assignment: str | None = None,
    reliability: float | Prior | None = None,
    within: str | None = None,
    spread: str | None = None,
    curve: bool | None = None,
    bounds: Any = "auto",
    priors: Mapping[str, Any] | None = None,
    trust: Sequence[Any] = (),
    context: Mapping[str, Any] | None = None,
) -> pm.Model:
    """A posttest regressed on its pretest, as the way that treatment was assigned requires.

    ::

        baseline ~ Normal(pretest's terms @ pre_coef, pre_sd)
        pre = baseline, plus Normal(0, error_sd) if a `reliability` is given
        post ~ Normal(formula's terms @ coef + pre_slope * baseline, residual_sd)

    Parameters
    ----------
    formula
        Such as `"post ~ treated + age"`, or `"post ~ 1"`. The pretest is added for you. Group
        effects such as `(1 | school)` give the baseline an intercept for each group too.
    data
        A pandas or polars frame, one row for each person. A row with one blank test still counts.
    pre
        The pretest's column.
    treatment
        The treatment's column, whose coefficient is the effect. It may be left out where the
        formula's right side reads only one column.
    assignment
        How people came to be treated; required with a treatment. `"random"`: by lot. `"pretest"`:
        by any rule on the observed pretest and the covariates. `"groups"`: by belonging to groups
        that existed already, and that differ in their true baseline.
    reliability
        The pretest's: a number or a prior. Required for `"groups"` and refused for `"pretest"`. As
        in `Score`, it refers to the variance of the whole sample.
    within
        A column of groups in the formula. `reliability` then refers to the variance within them.
    spread
        The right side of a regression for the log SDs of baseline and residual, which is shrunk
        towards equal SDs. By default, the binary and categorical main effects that have up to 12
        levels. `"1"` gives everyone the same.
    curve
        Whether the posttest may follow a smooth curve in the pretest, shrunk towards a line.
        `pre_slope` is then the average slope. By default, only with `assignment="pretest"`.
    bounds
        With a `reliability`, the floor and ceiling of both tests, as in `Score`.
    priors
        Priors or fixed numbers by key. `describe_priors` lists the keys with their defaults.
    trust
        Columns whose far-off values are real, and not codes for missing values or slips.
    context
        The user's own functions in the formula, by name.

    Returns
    -------
    pm.Model
        With the variables `coef`, `pre_slope`, `residual_sd`, `mean_change`, `change_slope`
        (`pre_slope` - 1), `rtm_slope` (the tests' correlation - 1), `variance_ratio` (post over
        pre), `pre_coef`, `pre_sd`; and where they apply `error_sd`, `latent_spread`,
        `residual_spread`, `curve_sd`, and `curve`, the departure from the line at each knot.
        Group effects add `group_sd`, `group_corr`, `group_effect`, `icc` and `latent_group_sd`.

    Examples
    --------
    >>> import kelley as kl
    >>> pupils = kl.simulate.prepost(seed=1).assign(tutored=lambda frame: frame["pre"] <= 2)
    >>> kl.prepost("post ~ tutored", pupils, pre="pre", assignment="pretest").coords["term"]
    ('Intercept', 'tutored')
    """
    left, right = formulas.split_formula(formula)
    formulas.warn_of_unused_context(context, formula, spread)
    frame, choices = frames.read_frame(data, trust=trust), Priors(priors)
    outcome = read_outcome(left, frame, GAUSSIAN, context)
    post = outcome.values
    frames.column(frame, pre)
    if quote_between(right)[1]:
        raise ValueError("`prepost` has no `between`. Use `mese`, with the pretest as a `Score`.")
    design, groups = read_right(right, frame, context=context)
    predictors = [Predictor(design).with_groups(groups)]
    outcome.refuse_as_covariate(predictors[0].columns)
    refuse_unidentified(groups, design, ~np.isnan(post))
    if str(pre) in set(predictors[0].columns) - set(design.columns):
        raise ValueError(
            f"`prepost` has no group effects on the pretest {frames.show(pre)}. Remove it from "
            "the brackets, or use `mese`, with the pretest as a `Score`."
        )
    check_formula(design, str(pre), outcome.columns)
    treatment = read_treatment(design, frame, treatment, assignment)
    check_rule(design, treatment, assignment, reliability, within)
    score = Score(pre, 1.0 if reliability is None else reliability, within=within, bounds=bounds)
    score, before = score.bind(frame)
    values = np.column_stack([before, post])
    check_pairs(frame, values, design, pre, left, assignment)
    bend = _curve(frame, pre, before[:, 0], curve, assignment, reliability)
    limits = _bounds(frame, score, left, values, reliability)
    by = read_spread(spread, [design], frame, (), context)

    def without_treatment(right: str) -> Design:
        covariates = formulas.error_free_part(
            right, [treatment] if treatment else [], frame=frame, context=context
        )
        return formulas.build_design(covariates, frame, context=context)

    untreated = design if treatment is None else without_treatment(split_groups(right)[0])
    # Only groups that existed already have baselines of their own to regress towards.
    baseline = design if assignment == "groups" else untreated
    own_groups = read_groups(groups.intercepts, frame)
    if reliability is not None:
        others = {"the outcome": post} | groupmates_scores(own_groups, before[:, 0])
        score.refuse_conflict(frame, before, baseline.matrix, others)

    given = Predictor(baseline, "pre_coef", "pre_design", "pre_term", reliability is not None)
    predictors.append(given.with_groups(own_groups, LATENT))
    with new_model() as model:
        is_observed = ~np.isnan(values).all(axis=1)
        units = Units.one_per_row(is_observed)
        stored = predictors[0].store() | predictors[1].store()
        parameters = _add_parameters(choices, predictors[0], predictors[1], score, values, bend)
        population = Population(
            "pre",
            frame,
            before,
            units,
            baseline.matrix,
            parameters["pre_coef"],
            parameters["pre_sd"],
            groups=own_groups,
            effects=parameters.get(LATENT + EFFECT),
        )
        constants = {}
        if by is not None:
            sds = Spread(by, units)
            stored, constants = stored | sds.stored, sds.constants
            predictors.append(sds.predictor)
            parameters["residual_spread"] = sds.add(choices, "residual_spread")
            own = by if assignment == "groups" else without_treatment(" + ".join(by.blocks()))
            if kept := [at for at, term in enumerate(by.terms) if term in own.terms]:
                ratios = parameters["latent_spread"] = sds.add(choices, "latent_spread", kept=kept)
                population = replace(
                    population, mean_square_ratio=partial(sds.mean_square_ratio, ratios)
                )
        if reliability is not None:
            error_sd = score.stated_error_sd(population, "stated_reliability")
            parameters["error_sd"] = pm.Deterministic("error_sd", error_sd)
        means = [units.means(built.matrix, is_observed) for built in (design, baseline)]
        _add_changes(
            parameters, *means, *_curve_moments(parameters, bend, before[:, 0], baseline, units)
        )

        model.add_coord("column", [str(pre), left])
        observe(
            PrePostLikelihood(len(design.terms), bend, limits, len(groups.term_labels)),
            values[is_observed],
            weights=units.weights,
            data={name: units.of(matrix) for name, matrix in stored.items()},
            parameters=parameters | constants,
            dims=("person", "column"),
        )
        record = {
            "treatment": treatment,
            "assignment": assignment,
            "effects": [term for term in design.terms if term not in untreated.terms],
            "arms": _store_arms(frame, treatment),
            "knots": bend and bend.knots.tolist(),
            "bounds": limits,
            "parameters": list(parameters),
            **recipes(*predictors),
        }
        finish("prepost", frame, choices.settled(), record)
    return model


def _curve(
    frame: pd.DataFrame, name: Any, pre: np.ndarray, curve: Any, assignment: Any, reliability: Any
) -> Curve | None:
    if curve is not None and not isinstance(curve, bool | np.bool_):
        raise TypeError(f"`curve` must be True or False, not {curve!r}.")
    if curve and reliability is not None:
        raise ValueError("`curve` follows the observed pretest. Drop it, or drop `reliability`.")
    if not (assignment == "pretest" if curve is None else curve):
        return None
    problem = "`curve=True` needs everyone's pretest. Fill in or drop them, or drop `curve`"
    frames.refuse_rows(frame, np.isnan(pre), name, pre, problem)
    return Curve.of(pre)


def _bounds(
    frame: pd.DataFrame, score: Score, post: str, values: np.ndarray, reliability: Any
) -> list[Bounds | None]:
    """Of each test. Without a reliability the model is of the scores as they stand."""
    limits = read_limits(score.bounds)
    if reliability is None and limits is not None:
        raise ValueError("`bounds` applies to true scores. Give a `reliability`, or drop it.")
    if reliability is None or score.bounds is None:
        return [None, None]
    if limits is not None:
        values[:, 1] = within_limits(frame, post, values[:, 1], limits)
    return [find_bounds(column, limits) for column in values.T]


def _add_parameters(
    priors: Priors,
    outcome: Predictor,
    baseline: Predictor,
    pre: Score,
    values: np.ndarray,
    curve: Curve | None,
) -> dict[str, TensorVariable]:
    post, made, overlap = values[:, 1], {}, None
    centre, unit = GAUSSIAN.link_scale(post)
    if curve is not None:
        # The default priors are on the line that fits best, whatever part of it the curve takes.
        made["curve"], overlap = curve.add(priors, values[:, 0], post, outcome.design.matrix)
    middle = 0.0 if overlap is None else -overlap[-1]
    spread = pm.Normal.dist(0.0, shared(PRIOR_WIDTH * unit / pre.unit))
    slope = priors.variable("pre_slope", partial(rescaled, base=spread, centre=middle, scale=1.0))
    if not priors.has("coef[Intercept]"):
        # The default prior is on the posttest at the mean pretest, wherever that scale starts.
        centre = shared(centre) - (slope - middle) * shared(pre.origin)
    made |= {
        "coef": outcome.add_coefficients(
            priors, Scale(centre, unit), shift=None if overlap is None else -overlap[:-1]
        ),
        "pre_slope": slope,
        "pre_coef": baseline.add_coefficients(priors, Scale(pre.origin, pre.unit)),
        **GAUSSIAN.add_parameters(priors, post),
        "pre_sd": priors.sd("pre_sd", pre.unit),
    }
    made |= outcome.add_effects(priors, [unit], GAUSSIAN.residual_variance(post, made))
    return made | baseline.add_effects(priors, [pre.unit])


def _curve_moments(
    parameters: Mapping[str, TensorVariable],
    curve: Curve | None,
    pre: np.ndarray,
    baseline: Design,
    units: Units,
) -> tuple[Any, Any, Any]:
    """The curve's mean; and given the covariates, its slope and its variance about that."""
    if curve is None:
        return 0.0, 0.0, 0.0
    means, root = units.moments(
        np.column_stack([baseline.matrix[:, 1:], pre, curve.basis(pre, np)])
    )
    first, values = len(baseline.terms), parameters["curve"]
    own = root[shared(first - 1) :, shared(first - 1) :]
    return (
        means[shared(first) :] @ values,
        own[0, 1:] @ values / own[0, 0],
        ((own[1:, 1:] @ values) ** 2).sum(),
    )


def _add_changes(
    parameters: Mapping[str, TensorVariable],
    means: TensorVariable,
    pre_means: TensorVariable,
    *curve: Any,
) -> None:
    slope, true_variance = parameters["pre_slope"], parameters["pre_sd"] ** 2
    change = means @ parameters["coef"] + (slope - 1) * (pre_means @ parameters["pre_coef"])
    before, line = true_variance + parameters.get("error_sd", 0.0) ** 2, slope + curve[1]
    after = line**2 * true_variance + curve[2] + parameters["residual_sd"] ** 2
    pm.Deterministic("mean_change", change + curve[0])
    pm.Deterministic("change_slope", slope - 1)
    pm.Deterministic("rtm_slope", line * true_variance / pt.sqrt(before * after) - 1)
    pm.Deterministic("variance_ratio", after / before)


def _store_arms(frame: pd.DataFrame, treatment: str | None) -> Any:
    """Keep each row's arm for the figure, if there are few. Gives their labels."""
    if treatment is None:
        return None
    codes, labels = frames.groups(frame, frames.column_key(frame, treatment))
    if len(labels) > _MOST_ARMS:
        return None
    pm.Data("arm", codes.astype(np.int8), dims="row")
    return encode_index(labels)
