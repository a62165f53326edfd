import numpy as np
import pytensor.tensor as pt
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kelley.graph.precomputed import Values, join_arrays, precompute_constants, row_weights, shared
from kelley.graph.rows import Rows, distinct, summarised


def example(seed, n):
    rng = np.random.default_rng(seed)
    value = rng.integers(0, 3, (n, 2)).astype(float)
    value[rng.random(value.shape) < 0.2] = np.nan
    data = {
        "x": shared(rng.integers(0, 2, (n, 2)) + 2000.0),
        "se": shared(rng.choice([1.0, 2.0], n)),
    }
    return Rows(shared(value), row_weights(n), data), rng.uniform(0, 2, n)


def quadratic_total(rows, weights):
    value, mass, x, se = Values(weights).of([rows.value, rows.weights, *rows.data.values()])
    residuals = value - (x @ [0.5, -0.5])[:, None]
    return mass @ np.nansum(residuals**2 / se[:, None] + np.log(se[:, None]), axis=1)


@given(st.integers(0, 1000), st.integers(1, 400))
def test_reduced_rows_keep_the_total_under_any_weights(seed, n):
    rows, weights = example(seed, n)
    for reduced in (distinct(rows)[0], summarised(rows, exact=["se"])):
        for chosen in (None, weights):
            assert quadratic_total(reduced, chosen) == pytest.approx(quadratic_total(rows, chosen))


def test_reduced_rows_do_not_grow_with_the_sample():
    rows, _ = example(0, 50_000)
    unique, position = distinct(rows, order=np.arange(50_000)[::-1])
    value, kept, places = Values().of([rows.value, unique.value, position])
    np.testing.assert_array_equal(kept[places], value)
    assert len(kept) == 4 * 4 * 4 * 2
    assert len(Values().of([summarised(rows, exact=["se"]).value])[0]) <= 8 * 8


def test_folded_and_bundled_graphs_still_follow_the_weights():
    weights, x, slope = row_weights(3), shared([1.0, 2.0, 3.0]), pt.dscalar()
    [total] = precompute_constants([slope * (weights * x).sum() + shared(np.int8(2))])
    join_arrays([total], "data")
    assert total.eval({slope: 2.0}, mode="FAST_COMPILE") == 14
    product = total.owner.inputs[0].owner.inputs[1]
    assert Values(np.array([0.0, 0.0, 3.0])).of([product]) == [9]
