"""Long runs of `range_restriction`. Add `-s` to see their figures."""

import sys

import pytest

from models.admissions import error_table, replicate
from tests.memory import figures_and_peak

pytestmark = pytest.mark.slow

MILLION = """
import kelley as kl

people = kl.simulate.admissions(1_000_000, seed=1)
model = kl.range_restriction("gpa ~ test + grades", people, selected_on="composite")
table = kl.compare_estimators(kl.fit(model, seed=1, progressbar=False))
row = table.set_index(["estimator", "quantity"]).loc["model", "validity[test]"]
print(row["estimate"], row["se"])
"""


@pytest.mark.parametrize(
    ("family", "rate"),
    [("gaussian", 0.1), ("bernoulli", 0.2), ("gaussian", 0.2), ("gaussian", 0.3)],
)
def test_as_accurate_as_em_with_intervals_that_cover(family, rate):
    table = error_table(replicate(rate, 200, family))
    print(f"\n{family}, {rate:.0%} selected\n{table.sort_index().round(4).to_string()}")
    model, em = (table.xs(name, level="estimator") for name in ("model", "EM"))
    assert (model["rmse"][em.index] <= 1.05 * em["rmse"]).all()
    assert model["coverage"].between(0.85, 0.93).all()


@pytest.mark.skipif(sys.platform == "win32", reason="needs the `resource` module")
def test_a_million_applicants_need_under_two_gigabytes():
    estimate, se, peak = figures_and_peak(MILLION)
    print(f"\nvalidity {estimate:.4f} ({se:.4f}), peak {peak:.2f} GB")
    assert abs(estimate - 0.6) < 4 * se < 0.01
    assert peak < 2
