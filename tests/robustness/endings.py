"""How an attempt to build and evaluate a model ends."""

import dis
import re
import warnings
from pathlib import Path

import numpy as np
import pytensor
import pytensor.tensor as pt
from pymc.pytensorf import rewrite_pregrad
from pytensor.graph.replace import graph_replace

import kelley
from kelley.fitting.fingerprint import fingerprint
from kelley.graph.precomputed import INTERPRETED, Values, stored_inputs

_FUNCTIONS = {}


def density_and_gradient(model):
    """Of the log-posterior at the initial point, interpreted.

    As in `fit`, models of one structure share a function, which makes thousands affordable.
    """
    logp = model.logp()
    stored = stored_inputs([logp])
    data = [variable.type() for variable in stored]
    logp = graph_replace(logp, dict(zip(stored, data, strict=True)))
    inputs = [*model.value_vars, *data]
    key = fingerprint(inputs, [logp])
    if key is None or key not in _FUNCTIONS:
        logp = rewrite_pregrad(logp)
        outputs = [logp, *pt.grad(logp, model.value_vars)]
        _FUNCTIONS[key] = pytensor.function(
            inputs, outputs, mode=INTERPRETED, on_unused_input="ignore"
        )
    point = model.initial_point()
    with np.errstate(all="ignore"):
        total, *parts = _FUNCTIONS[key](
            *(point[variable.name] for variable in model.value_vars), *Values().of(stored)
        )
    return float(total), np.concatenate([part.ravel() for part in parts])


def is_ours(error):
    """Whether a `raise` in the package made it, and not a library or a failed operation."""
    last = error.__traceback__
    while last.tb_next is not None:
        last = last.tb_next
    code = last.tb_frame.f_code
    return (
        type(error) in (ValueError, TypeError)
        and Path(code.co_filename).is_relative_to(Path(kelley.__file__).parent)
        and dis.opname[code.co_code[last.tb_lasti]] == "RAISE_VARARGS"
    )


def names_something(message, columns):
    """Whether a message holds a column, a row or an `argument`."""
    names = "|".join(re.escape(repr(str(column))[1:-1]) for column in columns)
    pattern = rf"""`.+`|\brows?\b|['"].*(?<!\w)({names})(?!\w).*['"]"""
    return bool(re.search(pattern, message)) or any(repr(x) in message for x in columns)


def ending(build, columns):
    """Gives "refused" or "finite". Anything else raises."""
    with warnings.catch_warnings(action="error"):
        # Ours point at the caller's line.
        warnings.filterwarnings("ignore", category=UserWarning, module=r"tests\.")
        try:
            model = build()
        except (ValueError, TypeError) as error:
            if not (is_ours(error) and names_something(str(error), columns)):
                raise
            return "refused"
        total, gradient = density_and_gradient(model)
    assert np.isfinite(total), f"The log-density is {total}"
    assert np.isfinite(gradient).all(), "The gradient is not finite"
    return "finite"
