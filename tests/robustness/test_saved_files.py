"""Frames as pandas reads them from real files: the clean answer, or a message with the cell."""

import io
from functools import cache

import numpy as np
import pandas as pd
import pyreadstat
import pytest

import kelley as kl
from tests.contract_cases import ITEMS, KINDS
from tests.graphs import pointwise
from tests.robustness.studies import applicants, clinics, fleet, pupils


def _mese(frame, **items):
    latent = {"skill": kl.Items(ITEMS, KINDS, **items)}
    return kl.mese("passed ~ skill + age + region", frame, latent=latent, family="bernoulli")


# Each has its frame, its builder, and a numeric column to damage.
CASES = {
    "mese": (pupils()[["region", "passed", "age", *ITEMS]], _mese, "age"),
    "true_score": (
        pupils()[["region", "score"]],
        lambda x: kl.true_score("skill ~ region", x, latent={"skill": kl.Score("score", 0.8)}),
        "score",
    ),
    "prepost": (
        pupils()[["region", "y", "score"]],
        lambda x: kl.prepost("y ~ 1", x, pre="score"),
        "score",
    ),
    "gamma_poisson": (
        clinics()[["region", "events", "hours"]],
        lambda x: kl.gamma_poisson("events ~ 1", x, exposure="hours"),
        "hours",
    ),
    "beta_binomial": (
        clinics()[["region", "successes", "trials", "age"]],
        lambda x: kl.beta_binomial("successes ~ age", x, trials="trials"),
        "age",
    ),
    "range_restriction": (
        applicants()[["region", "gpa", "test"]],
        lambda x: kl.range_restriction("gpa ~ test", x),
        "test",
    ),
}
every_builder = pytest.mark.parametrize("name", CASES)


def clean(name):
    return CASES[name][0].round(2).reset_index(drop=True)


@cache
def expected(name):
    return pointwise(CASES[name][1](clean(name)))


def assert_clean_answer(name, frame, **options):
    np.testing.assert_allclose(
        pointwise(CASES[name][1](frame, **options)), expected(name), rtol=1e-5, atol=1e-14
    )


def assert_refused(name, frame, message):
    with pytest.raises(ValueError, match=message):
        CASES[name][1](frame)


def csv(text, encoding="utf-8", **options):
    return pd.read_csv(io.BytesIO(text.encode()), encoding=encoding, **options)


def excel(frame, title=None, **options):
    file = io.BytesIO()
    with pd.ExcelWriter(file, engine="openpyxl") as writer:
        frame.to_excel(writer, index=False, **options)
        if title:
            writer.book.active["A1"] = title
    return pd.read_excel(file)


def stata(frame, labels=None, **options):
    file = io.BytesIO()
    frame.to_stata(file, write_index=False, value_labels=labels)
    return pd.read_stata(io.BytesIO(file.getvalue()), **options)


@pytest.fixture
def spss(tmp_path):
    def save_and_read(frame, labels=None, missing=None, **options):
        path = tmp_path / "data.sav"
        pyreadstat.write_sav(frame, path, variable_value_labels=labels, missing_ranges=missing)
        return pd.read_spss(path, **options)

    return save_and_read


def with_row(frame, label, statistic):
    row = frame.drop(columns="region").agg(statistic).round(2).to_dict() | {"region": label}
    return pd.concat([frame, pd.DataFrame([row])], ignore_index=True)


@every_builder
def test_untidy_files_give_the_clean_answer(name, spss):
    frame = clean(name)
    untidy = frame.assign(region=frame["region"] + "  ").reindex([0, -1, *frame.index[1:], -2])
    header, *rows = untidy.to_csv(index=False).splitlines()
    lines = [header, *(row.replace(",", ", ") for row in rows)]
    assert_clean_answer(name, csv("\ufeff" + "".join(f"{line},,\r\n" for line in lines)))
    assert_clean_answer(
        name, excel(frame.astype(str).mask(frame.isna()), startcol=1).astype(object)
    )
    assert_clean_answer(name, stata(frame.astype(dict.fromkeys(frame.columns[1:], "float32"))))
    coded = frame.fillna(-99).assign(region=pd.factorize(frame["region"], sort=True)[0])
    labels = {"region": {0: "North", 1: "South", 2: "West"}}
    assert_clean_answer(name, spss(coded, labels, {x: [-99] for x in frame.columns[1:]}))


@every_builder
def test_a_misread_layout_is_refused(name):
    frame = clean(name)
    text = frame.to_csv(index=False)
    assert_refused(name, csv(frame.to_csv(index=False, sep=";")), "The columns are 'region;")
    assert_refused(name, csv(frame.to_csv(index=False, sep="\t")), r"columns are 'region\\t")
    assert_refused(name, csv("Results 2024\n" + text), "columns are 'Results 2024'")
    assert_refused(name, excel(frame, "Results 2024", startrow=2), "columns are 'Results 2024'")
    assert_refused(name, csv(text.replace(",", ", ")), "Did you mean ' ")
    assert_refused(name, csv(text + text), r"'(\w+)' (has|holds text, such as) '\1'")
    first = frame.iloc[:, ::-1].to_csv(index=False)
    assert_refused(name, csv("\ufeff" + first, "latin-1"), "columns are 'ï»¿")


@every_builder
@pytest.mark.parametrize(
    "spell",
    [
        lambda x: f"{x:.2f}".replace(".", ","),
        lambda x: f"{x + 2000:,.2f}",
        lambda x: f"{abs(x) * 100 + 1000:,.0f}",
        lambda x: f"{x + 2000:,.2f}".replace(",", "\N{NO-BREAK SPACE}"),
        lambda x: f"{x:.1f}%",
        lambda x: f"${x:.2f}",
        lambda x: f"\N{MINUS SIGN}{abs(x):.1f}",
        lambda x: f"({abs(x):.1f})",
    ],
)
def test_formatted_numbers_are_named(name, spell):
    frame, column = clean(name), CASES[name][2]
    frame[column] = frame[column].map(spell, na_action="ignore")
    frame = csv(frame.to_csv(sep=";"), sep=";")
    assert_refused(name, frame, f"'{column}' has.*row 0.*expected a number")


@every_builder
@pytest.mark.parametrize(
    "add",
    [
        lambda frame: with_row(frame, "Total", "sum"),
        lambda frame: with_row(frame, "Whole country", "sum").sort_index(ascending=False),
        lambda frame: with_row(frame, "Average:", "mean"),
        lambda frame: pd.concat(
            [with_row(frame, "TOTAL", "sum"), with_row(frame, "Mean", "mean")[-1:]]
        ),
    ],
    ids=["total", "unlabelled and first", "mean", "both"],
)
def test_rows_of_totals_are_refused(name, add):
    frame = csv(add(clean(name)).to_csv(index=False))
    assert_refused(name, frame, "Row [0-9]+ looks like a row of totals")


def test_a_count_that_happens_to_be_the_sum_or_an_average_rating_is_data():
    frame = pd.DataFrame({"n": [1, 0, 2, 1, 1, 1, 0, 6.0], "hours": np.arange(1, 9)})
    assert len(pointwise(kl.gamma_poisson("n ~ 1", frame, exposure="hours"))) == 8
    frame = pd.DataFrame({"n": [1, 3, 0, 4, 2], "rating": ["low", "average"] * 2 + ["average"]})
    assert len(pointwise(kl.gamma_poisson("n ~ rating", frame))) == 5


@every_builder
@pytest.mark.parametrize("code", [999, -99])
def test_missing_value_codes_read_as_numbers_are_named(name, code, spss):
    frame, column = clean(name), CASES[name][2]
    frame.loc[[10, 20], column] = code
    frame = spss(frame, missing={column: [code]}, user_missing=True)
    assert_refused(name, frame, rf"'{column}' has {code} in rows? 10.*code")


def test_small_negative_codes_are_named_but_changes_and_top_marks_are_not():
    rng = np.random.default_rng(0)
    wages = np.append(rng.lognormal(3, 0.5, 50).round(2), [-1, -4, -4])
    with pytest.raises(ValueError, match="'y' has -4, -1 in rows 50, 51, 52"):
        kl.mese("y ~ 1", pd.DataFrame({"y": wages}))
    for values in ([*rng.integers(1, 8, 60), -9, -9], [*rng.integers(0, 90_000, 60), -4, -4, -4]):
        with pytest.raises(ValueError, match=r"'y' has -[94] in rows 60, 61"):
            kl.mese("y ~ 1", pd.DataFrame({"y": values}))
    tail = [-3, -1, *range(2, 80, 3)]
    for values in (tail, rng.integers(-3, 12, 200), np.arange(40, 100), [*range(60), 99]):
        kl.mese("y ~ 1", pd.DataFrame({"y": values}))


@every_builder
def test_statas_missing_values_are_explained(name):
    frame, column = clean(name), CASES[name][2]
    frame.loc[10, column] = np.nan
    kept = stata(frame, convert_missing=True)
    with pytest.raises(ValueError, match=r"has '?\.'? in row.*missing"):
        CASES[name][1](kept)
    assert_refused(name, frame.fillna({column: 2.0**1023}), "row.*code for a missing value")


@every_builder
@pytest.mark.parametrize("is_used", [True, False])
def test_a_label_on_one_code_never_turns_numbers_into_dummies(name, is_used, spss):
    frame, column = clean(name), CASES[name][2]
    frame.loc[10, column] = 999 if is_used else frame.loc[10, column]
    frame = spss(frame, {column: {999: "Refused"}})
    if is_used or name in ("mese", "beta_binomial", "range_restriction"):
        assert_refused(name, frame, f"'{column}'.*('Refused'|convert_categoricals=False)")
    else:
        assert_clean_answer(name, frame)


def test_labelled_items_and_outcomes(spss):
    frame, scale = clean("mese"), {0: "Never", 1: "Sometimes", 2: "Always"}
    for read in (stata, spss):
        labelled = read(frame, {"q3": scale})
        assert_refused("mese", labelled, "'q3' holds text.*`categories=`")
        assert_clean_answer("mese", labelled, categories={"q3": list(scale.values())})
        ends = read(frame, {"q3": {0: "Never", 2: "Always"}})
        assert_refused("mese", ends, "'q3' has '(Never|Always)'")
        outcome = read(frame, {"passed": {0: "Failed", 1: "Passed"}})
        assert_refused("mese", outcome, "'passed' has '(Failed|Passed)'.*Recode it as one")


def test_true_false_and_yes_no():
    frame = clean("mese")

    def spelt(no, yes):
        words = {x: frame[x].map({0: no, 1: yes}) for x in ("passed", "q0")}
        return csv(frame.assign(**words).to_csv())

    assert_clean_answer("mese", spelt("FALSE", "TRUE"))
    assert_refused("mese", spelt("no", "yes"), "'passed' has '(no|yes)'.*Recode it as one")


@pytest.mark.parametrize("term", ["I(region == 'north')", "isin(region, ['north', 'west'])"])
def test_a_padded_label_does_not_silently_fail_a_comparison(term):
    frame = clean("prepost")
    frame.loc[3, "region"] = "North "
    with pytest.raises(ValueError, match="'region' has 'North ', which differs from 'north'"):
        kl.mese(f"y ~ {term}", frame)


def test_single_precision_keeps_a_cutoff_and_cannot_hold_long_identifiers():
    frame = pd.DataFrame({"n": [1, 4, 2, 7], "share": [0.6, 0.7, 0.8, 0.7]})
    frame = stata(frame.assign(id=20240001 + np.arange(4)).astype("float32"))
    model = kl.gamma_poisson("n ~ I(share >= 0.7) + I(0.7 == share)", frame)
    np.testing.assert_array_equal(
        model["design"].get_value()[:, 1:].T, [[0, 1, 1, 1], [0, 1, 0, 1]]
    )
    with pytest.raises(ValueError, match=r"'id'.*single precision"):
        kl.gamma_poisson("n ~ 1", frame, unit="id")


def test_period_labels_that_pandas_sorted_by_alphabet_are_not_taken_for_time(spss):
    frame = fleet()[["events", "unit", "period", "treated"]].astype(float)
    frame = frame[frame["period"] >= frame["period"].max() - 1]
    labels = {
        "period": dict(
            zip(np.unique(frame["period"]).astype(int).tolist(), ["before", "after"], strict=True)
        )
    }

    def build(data):
        return kl.gamma_poisson(
            "events ~ 1", data, unit="unit", period="period", treatment="treated"
        )

    np.testing.assert_allclose(pointwise(build(stata(frame, labels))), pointwise(build(frame)))
    with pytest.raises(ValueError, match=r"'period'.*order in time is unclear"):
        build(spss(frame, labels))
