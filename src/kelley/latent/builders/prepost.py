"""Change from a pretest to a posttest, and the effect of a treatment between them."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from kelley.classical.arguments import one_of
from kelley.data import formulas, frames
from kelley.data.collinearity import dependencies
from kelley.data.formulas import Design
from kelley.data.labels import encode_index
from kelley.graph.observed import observe
from kelley.graph.precomputed import shared
from kelley.graph.settings import new_model
from kelley.graph.units import Units, finish
from kelley.latent.measures.population import Population
from kelley.latent.measures.score import Score
from kelley.latent.prepost_likelihood import PrePostLikelihood
from kelley.regression.families.gaussian import FAMILY as GAUSSIAN
from kelley.regression.outcome import read_outcome
from kelley.regression.predictor import Predictor, Scale, recipes
from kelley.regression.priors import PRIOR_WIDTH, Prior, Priors

_ASSIGNMENTS = ("random", "pretest", "groups")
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
        Such as `"post ~ treated + age"`, or `"post ~ 1"`. The pretest is added for you.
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
        pre), `pre_coef`, `pre_sd`, and with a reliability `error_sd`.

    Examples
    --------
    >>> import kelley as kl
    >>> pupils = kl.simulate.prepost(seed=1).assign(tutored=lambda frame: frame["pre"] <= 2)
    >>> kl.prepost("post ~ tutored", pupils, pre="pre", assignment="pretest").coords["term"]
    ('Intercept', 'tutored')
    """
    left, right = formulas.split_formula(formula)
    formulas.warn_of_unused_context(context, formula)
    frame, choices = frames.read_frame(data, trust=trust), Priors(priors)
    outcome = read_outcome(left, frame, GAUSSIAN, context)
    post = outcome.values
    frames.column(frame, pre)
    design = formulas.build_design(right, frame, context=context)
    outcome.refuse_as_covariate(design.columns)
    _check_formula(design, str(pre), outcome.columns)
    treatment = _treatment(design, frame, treatment, assignment)
    _check_rule(design, treatment, assignment, reliability, within)
    score, before = Score(pre, 1.0 if reliability is None else reliability, within=within).bind(
        frame
    )
    values = np.column_stack([before, post])
    _check_pairs(frame, values, design, pre, left, assignment)

    untreated = design
    if treatment is not None:
        covariates = formulas.error_free_part(right, [treatment], frame=frame, context=context)
        untreated = formulas.build_design(covariates, frame, context=context)
    # Only groups that existed already have baselines of their own to regress towards.
    baseline = design if assignment == "groups" else untreated
    if reliability is not None:
        score.refuse_conflict(frame, before, baseline.matrix, {"the outcome": post})

    predictors = Predictor(design), Predictor(baseline, "pre_coef", "pre_design", "pre_term")
    with new_model() as model:
        is_observed = ~np.isnan(values).all(axis=1)
        units = Units.one_per_row(is_observed)
        stored = {predictor.data: predictor.store() for predictor in predictors}
        parameters = _add_parameters(choices, *predictors, score, post)
        if reliability is not None:
            spread = parameters["pre_coef"], parameters["pre_sd"]
            population = Population("pre", frame, before, units, baseline.matrix, *spread)
            error_sd = score.stated_error_sd(population, "stated_reliability")
            parameters["error_sd"] = pm.Deterministic("error_sd", error_sd)
        means = [units.means(built.matrix, is_observed) for built in (design, baseline)]
        _add_changes(parameters, *means)

        model.add_coord("column", [str(pre), left])
        observe(
            PrePostLikelihood(),
            values[is_observed],
            weights=units.weights,
            data={name: units.of(matrix) for name, matrix in stored.items()},
            parameters=parameters,
            dims=("person", "column"),
        )
        record = {
            "treatment": treatment,
            "assignment": assignment,
            "effects": [term for term in design.terms if term not in untreated.terms],
            "arms": _store_arms(frame, treatment),
            "parameters": list(parameters),
            **recipes(*predictors),
        }
        finish("prepost", frame, choices.settled(), record)
    return model


def _check_formula(design: Design, pre: str, outcome_columns: list[str]) -> None:
    if pre in design.columns:
        raise ValueError(
            f"The pretest {pre!r} is added to the model for you. Remove it from the formula. For "
            "an interaction or a curve in it, use `mese`."
        )
    if pre in outcome_columns:
        raise ValueError(
            f"The formula's left side reads the pretest {pre!r}. Write the posttest alone: the "
            "model reports the change."
        )
    if design.terms[:1] != ("Intercept",):
        raise ValueError("The formula needs its intercept. Remove the `0 +` or `- 1`.")


def _treatment(design: Design, frame: pd.DataFrame, treatment: Any, assignment: Any) -> str | None:
    if treatment is not None:
        frames.column(frame, treatment)
        if str(treatment) not in design.columns:
            raise ValueError(
                f"`treatment` is {frames.show(treatment)}, which the formula does not use. Add it "
                "to the right side."
            )
        return str(treatment)
    if len(design.columns) > 1:
        raise ValueError(
            f"Say which of {frames.listing(design.columns)} is the `treatment`, or the group to "
            "compare, and give its `assignment`."
        )
    if not design.columns and assignment is not None:
        raise ValueError("`assignment` describes a treatment. Add one to the formula, or drop it.")
    return design.columns[0] if design.columns else None


def _check_rule(
    design: Design, treatment: str | None, assignment: Any, reliability: Any, within: Any
) -> None:
    if treatment is not None:
        if assignment is None:
            raise ValueError(
                f"`assignment` must say how {treatment!r} was decided, since the same data give "
                'different effects under each rule (Lord\'s paradox): "random" for a lottery, '
                '"pretest" for a rule on the observed pretest, or "groups" for groups that existed '
                "already."
            )
        one_of("assignment", assignment, _ASSIGNMENTS)
    if assignment == "groups" and reliability is None:
        raise ValueError(
            '`assignment="groups"` needs the pretest\'s `reliability`, a number or a prior: each '
            "group regresses to its own mean, by as much as the pretest is unreliable."
        )
    if assignment == "pretest" and reliability is not None:
        raise ValueError(
            'Drop `reliability`. With `assignment="pretest"` the observed score decided the '
            "treatment, error and all, so correcting it would bias the effect."
        )
    if within is not None and reliability is None:
        raise ValueError("`within` says what `reliability` refers to. Give that, or drop it.")
    if within is not None and str(within) not in design.columns:
        raise ValueError(
            f"`within` is {frames.show(within)}, which the formula does not use. Add it as "
            f"`C({within})`, so that each of its groups has a mean."
        )


def _check_pairs(
    frame: pd.DataFrame, values: np.ndarray, design: Design, pre: Any, post: str, assignment: Any
) -> None:
    is_blank = np.isnan(values)
    if assignment == "pretest":
        problem = "the pretest decided the treatment, so everyone needs one. Fill in or drop them"
        frames.refuse_rows(frame, is_blank[:, 0], pre, values[:, 0], problem)
    table = np.column_stack([design.matrix, values])[~is_blank.any(axis=1)]
    if len(table) <= table.shape[1]:
        raise ValueError(
            f"{len(table)} rows have both tests, too few for {table.shape[1] - 1} coefficients."
        )
    labels = [*design.terms, str(pre), post]
    for column, others in dependencies(table):
        raise ValueError(
            f"Among the people with both tests, {frames.show(labels[column])} is fixed exactly by "
            f"{frames.listing([labels[at] for at in others] or ['Intercept'])}, so the model "
            "cannot be estimated. Check the columns."
        )


def _add_parameters(
    priors: Priors, outcome: Predictor, baseline: Predictor, pre: Score, post: np.ndarray
) -> dict[str, TensorVariable]:
    centre, unit = GAUSSIAN.link_scale(post)
    steepest = shared(PRIOR_WIDTH * unit / pre.unit)
    slope = priors.variable("pre_slope", partial(pm.Normal, mu=0.0, sigma=steepest))
    if not priors.has("coef[Intercept]"):
        # The default prior is on the posttest at the mean pretest, wherever that scale starts.
        centre = shared(centre) - slope * shared(pre.origin)
    return {
        "coef": outcome.add_coefficients(priors, Scale(centre, unit)),
        "pre_slope": slope,
        "pre_coef": baseline.add_coefficients(priors, Scale(pre.origin, pre.unit)),
        **GAUSSIAN.add_parameters(priors, post),
        "pre_sd": priors.sd("pre_sd", pre.unit),
    }


def _add_changes(
    parameters: Mapping[str, TensorVariable], means: TensorVariable, pre_means: TensorVariable
) -> None:
    slope, true_variance = parameters["pre_slope"], parameters["pre_sd"] ** 2
    change = means @ parameters["coef"] + (slope - 1) * (pre_means @ parameters["pre_coef"])
    before = true_variance + parameters.get("error_sd", 0.0) ** 2
    after = slope**2 * true_variance + parameters["residual_sd"] ** 2
    pm.Deterministic("mean_change", change)
    pm.Deterministic("change_slope", slope - 1)
    pm.Deterministic("rtm_slope", slope * true_variance / pt.sqrt(before * after) - 1)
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
