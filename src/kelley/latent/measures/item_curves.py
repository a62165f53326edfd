"""Item curves in plain PyTensor, for sampled latents and as the kernels' oracle."""

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from kelley.graph.precomputed import shared
from kelley.kernels.curves import Test


def item_logp(
    responses: TensorVariable, theta: TensorVariable, test: Test, guesses: np.ndarray
) -> TensorVariable:
    """Log-probabilities (person, node, item) of `responses` (person, 1, item)."""
    slopes, steps, guessing, first_step, is_partial = test
    counts = np.diff(first_step)
    shapes = np.select([counts == 1, is_partial == 1], [guesses.astype(int), 2], 3)
    parts = []
    for shape in np.unique(shapes):
        items = np.flatnonzero(shapes == shape)
        chosen = shared(items)
        category, slope = responses[:, :, chosen].astype("int64"), slopes[chosen]
        first, count = shared(first_step[items]), shared(counts[items])
        if shape == 0:
            parts.append(-pt.softplus((1 - 2 * category) * slope * (theta - steps[first])))
        elif shape == 1:
            logit, floor = slope * (theta - steps[first]), guessing[chosen]
            right = pt.log(floor + (1 - floor) * pt.sigmoid(logit))
            parts.append(pt.where(category, right, pt.log1p(-floor) - pt.softplus(logit)))
        elif shape == 2:
            parts.append(_partial(category, theta, slope, steps, first, count))
        else:
            parts.append(_graded(category, theta, slope, steps, first, count))
    if len(parts) == 1:
        return parts[0]
    order = np.argsort(np.argsort(shapes, kind="stable"))
    return pt.concatenate(parts, axis=2)[:, :, shared(order)]


def _graded(*arguments: TensorVariable) -> TensorVariable:
    category, theta, slope, steps, first, count = arguments
    lower = steps[first + pt.maximum(category - 1, 0)]
    upper = steps[first + pt.minimum(category, count - 1)]
    has_lower, has_upper = category > 0, category < count
    gap = pt.where(has_lower & has_upper, slope * (upper - lower), 1.0)
    return (
        (has_lower & has_upper) * pt.log1mexp(-gap)
        - has_lower * pt.softplus(slope * (lower - theta))
        - has_upper * pt.softplus(slope * (theta - upper))
    )


def _partial(*arguments: TensorVariable) -> TensorVariable:
    category, theta, slope, steps, first, count = arguments
    passed = pt.concatenate([pt.zeros(1), steps.cumsum()])
    every = pt.arange(count.max() + 1)[:, None, None, None]
    logits = slope * (every * theta - passed[first + pt.minimum(every, count)] + passed[first])
    norm = pt.logsumexp(pt.where(every <= count, logits, -1e300), axis=0)
    return slope * (category * theta - passed[first + category] + passed[first]) - norm
