"""Predictive validity among all applicants, from the outcomes of those who were selected."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from kelley.classical.arguments import one_of
from kelley.data import formulas, frames
from kelley.data.group_checks import refuse_unidentified
from kelley.data.groupings import read_groups
from kelley.data.terms import split_groups
from kelley.graph.coordinates import rescaled
from kelley.graph.observed import observe
from kelley.graph.precomputed import shared
from kelley.graph.settings import new_model
from kelley.graph.units import Units, finish
from kelley.regression.outcome import read_outcome
from kelley.regression.predictor import Predictor, Scale, recipes
from kelley.regression.priors import PRIOR_WIDTH, Priors
from kelley.selection.applicant_moments import (
    moment_labels,
    moments_from_rows,
    moments_from_summary,
    representatives,
    unpack,
)
from kelley.selection.applicants import moment_root, read_summary, refuse_own_summary, whiten
from kelley.selection.columns import Columns, refuse_blank_predictors
from kelley.selection.likelihood import FAMILIES, SelectionLikelihood, outcome_predictor
from kelley.selection.validities import add_validities


def range_restriction(
    formula: str,
    data: Any,
    *,
    family: str = "gaussian",
    selected_on: str | None = None,
    applicants: Mapping[str, Any] | None = None,
    marginalize: bool = True,
    priors: Mapping[str, Any] | None = None,
    trust: Sequence[Any] = (),
    context: Mapping[str, Any] | None = None,
) -> pm.Model:
    """How well predictors would forecast an outcome if every applicant had been selected.

    ::

        outcome ~ Normal(formula's terms @ coef, residual_sd), seen only for the selected
        validity = corr(predictor, outcome) under the applicants' covariance, itself estimated

    Selection may follow any rule, but only on what the formula and `selected_on` name. The line
    and the spread about it must hold for the rejected too, which no data can confirm.

    Parameters
    ----------
    formula
        Such as `"gpa ~ test + grades"`. A composite may stand beside all its parts. With group
        effects, such as `(1 | college)`, the correlations are those within a typical group, and
        the rejected may have a blank group.
    data
        A pandas or polars frame, one row for each applicant, with a blank outcome for those who
        were not selected.
    family
        `"gaussian"`, or `"bernoulli"` for a pass/fail outcome (probit link).
    selected_on
        The column of the score that selection used. It adds Thorndike's case C to
        `compare_estimators`. If the formula's terms do not determine it, the model conditions on it
        too, and still reports on the formula's terms alone.
    applicants
        `{"mean": ..., "cov": ..., "n": ...}` of the predictors among all applicants, for a frame
        of the selected only. Labelled by term, or in the formula's order.
    marginalize
        False keeps the unseen outcomes in the model, as `imputed`.
    priors
        Priors or fixed numbers by key. `describe_priors` lists the keys with their defaults.
    trust
        Columns whose far-off values are real, and not codes for missing values or slips.
    context
        The user's own functions in the formula, by name.

    Returns
    -------
    pm.Model
        With `coef`, and among applicants `validity`, `semipartial` and `multiple_r`. A Gaussian
        outcome adds `residual_sd`, `outcome_mean` and `outcome_sd`. For a pass/fail outcome the
        correlations are with its liability, beside `point_biserial` and `pass_rate`. Group
        effects add `group_sd`, `group_corr`, `group_effect` and `icc`.

    Examples
    --------
    >>> import kelley as kl
    >>> people = kl.simulate.admissions(seed=1)
    >>> model = kl.range_restriction("gpa ~ test + grades", people, selected_on="composite")
    >>> model.coords["predictor"]
    ('test', 'grades')
    """
    one_of("family", family, tuple(FAMILIES))
    left, right = formulas.split_formula(formula)
    formulas.warn_of_unused_context(context, formula)
    frame, choices = frames.read_frame(data, trust=trust), Priors(priors)
    distribution = FAMILIES[family]
    read = read_outcome(left, frame, distribution, context)
    outcome = read.values
    seen = ~np.isnan(outcome)
    if applicants is None and seen.all():
        raise ValueError(
            f"Every row has a value of {left!r}, so the data show no rejected applicants and "
            "nothing can be corrected. If a code such as 0 stands for their outcome, blank it. "
            "Otherwise add their rows, with predictors and a blank outcome, or summarise all the "
            'applicants in `applicants={"mean": ..., "cov": ..., "n": ...}`.'
        )
    if not marginalize and seen.all():
        raise ValueError("`marginalize=False` needs rows with a blank outcome. Leave it out.")
    read.refuse_as_covariate({selected_on})
    right, group_terms = split_groups(right)
    refuse_blank_predictors(right, selected_on, frame, seen)
    design = formulas.build_design(right, frame, context=context, check_rank=False)
    groups = read_groups(group_terms, frame, context=context, among=seen)
    predictor = Predictor(design).with_groups(groups)
    read.refuse_as_covariate(predictor.columns)
    refuse_unidentified(groups, design, seen)
    columns = Columns.read(design, frame, selected_on, seen)
    basis, summary = columns.matrix[:, columns.kept], None
    if applicants is not None:
        summary = read_summary(applicants, columns.labels[1:], columns.matrix, columns.kept)
        refuse_own_summary(*summary, basis[seen])
    distribution.warn_of_design(outcome, basis, columns.kept_labels)

    with new_model() as model:
        units = Units.one_per_row(seen | (summary is None))
        model.add_coords({"term": design.terms, "predictor": design.terms[1:]})
        model.add_coord("selection_term", columns.labels)
        model.add_coord("moment", moment_labels(columns.kept_labels))
        if columns.selector is not None:
            pm.Data("selector", columns.selector, dims="row")
        stored = {"design": pm.Data("design", columns.matrix, dims=("row", "selection_term"))}
        stored |= predictor.effects.store() if predictor.effects else {}
        if summary is None:
            parameters, modelled = moments_from_rows(basis, units.row_weights), columns.kept[1:]
        else:
            pm.Data("applicant_summary", summary[0])
            parameters, modelled = moments_from_summary(*summary), []
        root = unpack(parameters["moments"], parameters["places"], 1.0, pt)
        parameters |= distribution.add_parameters(choices, outcome)
        scale = Scale(*distribution.link_scale(outcome))
        slopes = parameters["slopes"] = _add_slopes(choices, predictor, columns, seen, root, scale)
        residual_sd = parameters.get("residual_sd")
        if groups:
            noise = distribution.residual_variance(outcome, parameters)
            parameters |= predictor.add_effects(choices, [scale.unit], noise, groups.matrix[seen])

        shape = None
        if family == "bernoulli" and summary is None:
            whitened = whiten(basis)
            rough = whitened @ np.linalg.lstsq(whitened[seen], outcome[seen])[0]
            shape = representatives(basis, rough, units.row_weights)
        add_validities(columns, root, slopes, residual_sd, shape)
        if not marginalize:
            _add_imputed(outcome_predictor(stored, parameters), residual_sd, np.flatnonzero(~seen))

        model.add_coord("column", [*(columns.labels[at] for at in modelled), left])
        values = np.column_stack([columns.matrix[:, modelled], outcome])
        observe(
            SelectionLikelihood(distribution, modelled),
            values if summary is None else values[seen],
            weights=units.weights,
            data={name: units.of(values) for name, values in stored.items()},
            parameters=parameters,
            dims=("person", "column"),
        )
        record = {
            "family": family,
            "outcome": left,
            **recipes(predictor),
            "selected_on": None if selected_on is None else str(selected_on),
            "kept": columns.kept,
            "entangled": columns.entangled,
            "has_summary": summary is not None,
        }
        per_person = () if marginalize else ("imputed_liability", "imputed")
        finish("range_restriction", frame, choices.settled(), record, per_person)
    return model


def _add_slopes(
    priors: Priors,
    predictor: Predictor,
    columns: Columns,
    seen: np.ndarray,
    root: TensorVariable,
    scale: Scale,
) -> TensorVariable:
    """Add `coef`, and give the outcome's slope on every stored column."""
    kept, selected = columns.kept_terms, columns.matrix[seen]
    matrices = [selected[:, : len(columns.terms)]]
    coef = predictor.add_coefficients(priors, scale, matrices=matrices, kept=kept)
    if len(columns.labels) == len(columns.terms):
        return coef

    # The selector enters as its residual among applicants, so that `coef` stays the regression
    # on the formula's terms alone.
    unit = shared(scale.unit / moment_root(selected[:, columns.kept])[-1, -1])
    default = partial(rescaled, base=pm.Normal.dist(0.0, PRIOR_WIDTH), centre=0.0, scale=unit)
    slope = priors.variable("selector_slope", default)
    to_terms = shared(np.eye(len(columns.terms))[:, kept])
    explained = to_terms @ pt.linalg.solve_triangular(root[:-1, :-1], root[:-1, -1], b_ndim=1)
    slopes = pt.concatenate([coef - slope * explained, slope[None]])
    return pm.Deterministic("selection_coef", slopes, dims="selection_term")


def _add_imputed(
    predictor: TensorVariable, residual_sd: TensorVariable | None, rows: np.ndarray
) -> None:
    """Non-centred, or the unseen outcomes would hold the slopes where they are."""
    pm.modelcontext(None).add_coord("unselected", rows)
    name, sd = ("imputed_liability", 1.0) if residual_sd is None else ("imputed", residual_sd)
    noise = pm.Normal.dist(shape=shared(len(rows)))
    imputed = rescaled(name, noise, predictor[shared(rows)], sd, "unselected")
    if residual_sd is None:
        pm.Deterministic("imputed", (imputed > 0).astype("float64"), dims="unselected")
