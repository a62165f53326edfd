"""What `prepost` requires of its formula, its assignment rule and its pairs of tests."""

from typing import Any

import numpy as np
import pandas as pd

from kelley.classical.arguments import one_of
from kelley.data import frames
from kelley.data.collinearity import dependencies
from kelley.data.formulas import Design

_ASSIGNMENTS = ("random", "pretest", "groups")


def check_formula(design: Design, pre: str, outcome_columns: list[str]) -> None:
    if pre in design.columns:
        raise ValueError(
            f"The pretest {pre!r} is added to the model for you. Remove it from the formula. For "
            "a curve in it pass `curve=True`, and for an interaction use `mese`."
        )
    if pre in outcome_columns:
        raise ValueError(
            f"The formula's left side reads the pretest {pre!r}. Write the posttest alone: the "
            "model reports the change."
        )
    if design.terms[:1] != ("Intercept",):
        raise ValueError("The formula needs its intercept. Remove the `0 +` or `- 1`.")


def read_treatment(
    design: Design, frame: pd.DataFrame, treatment: Any, assignment: Any
) -> str | None:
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


def check_rule(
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


def check_pairs(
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
