"""Schools with a known truth, whose intakes and effects are not normal as the models assume."""

import numpy as np
import pandas as pd

import kelley as kl
from tests.departures import skewed

ITEMS = pd.DataFrame(
    {"a": np.linspace(0.8, 1.8, 15), "b": np.cos(np.arange(15.0) ** 2) * 1.5},
    index=[f"q{at}" for at in range(15)],
)
ERROR_SD = 0.6


def schools(rng, count=60, size=25, *, context=0.0, effect_sd=0.25, items=False):
    """`attrs["effects"]` has each school's true effect, and `attrs["intakes"]` its true mean."""
    school = np.arange(count).repeat(rng.integers(max(1, size // 3), 5 * size // 3 + 1, count))
    intakes = rng.uniform(-0.9, 0.9, count)
    effects = effect_sd * skewed(rng, count, 0.6)
    frame = pd.DataFrame({"school": school, "girl": rng.integers(0, 2, len(school))})
    frame["true"] = rng.normal(intakes[school], 0.85)
    frame["score"] = rng.normal(frame["true"], ERROR_SD)
    mean = 0.7 * frame["true"] + 0.1 * frame["girl"] + (context * intakes + effects)[school]
    frame["maths"] = rng.normal(mean, 0.6)
    if items:
        frame = frame.join(kl.simulate.item_responses(frame["true"], ITEMS, seed=rng))
    frame.attrs = {"effects": effects, "intakes": intakes}
    return frame


def measure(items=False):
    if items:
        return {"prior": kl.Items(ITEMS.index, parameters=ITEMS, scaling=1)}
    return {"prior": kl.Score("score", se=ERROR_SD)}
