"""The table of coefficients, beside statsmodels'."""

import functools

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf

import jaxclassic as jc
from tests.helpers import close, rng

pytestmark = pytest.mark.interface

M, TERMS = 600, "area + year + plan + town"
R = rng()
FRAME = pd.DataFrame(
    {
        "area": R.uniform(500, 4000, M),
        "plan": R.choice(list("abc"), M),
        "year": R.integers(1990, 2020, M),
        "town": pd.Categorical(R.choice(["east", "west"], M), ["west", "east"]),
    }
)
SCORES = FRAME.area / 2000 + (FRAME.plan == "b") - (FRAME.year - 2000) / 30 - 1
GROUPS, OFFSET = np.arange(M) % 40, R.normal(0, 0.3, M)
TARGETS = {
    "prices": 1e5 * (SCORES + R.normal(0, FRAME.area / 2000)),
    "left": 1 * (R.logistic(SCORES) > 0),
    "counts": R.poisson(np.exp(SCORES + OFFSET)),
    "amounts": R.gamma(3, 1e4 * np.exp(SCORES)),
    "kinds": np.digitize(R.logistic(SCORES), [-0.5, 1]),
}
DATA = FRAME.assign(**TARGETS)


def summarised(fit, target, *steps, given=None, **options):
    shared = {"offset": options.pop("offset")} if "offset" in options else {}
    model = jc.features.chain(jc.features.one_hot, *steps, fit)(
        FRAME, TARGETS[target], **shared, **options
    )
    return jc.summary(model, FRAME, TARGETS[target], **shared, **given or {})


def assert_same(table, expected, errors=None):
    names = expected.params.index.str.replace(r"\[(T\.)?(.*)\]", r"=\2", regex=True)
    found = table.to_frame().loc[names.str.replace("Intercept", "bias")]
    assert len(table) == len(found)
    close(found.standard_error, expected.bse if errors is None else errors, 5e-4)
    close((found.estimate.to_numpy() - expected.params) / expected.bse, 0, atol=1e-3)
    return found


@pytest.mark.parametrize("steps", [(), (jc.features.standardize,)], ids=["raw", "scaled"])
def test_least_squares_with_each_kind_of_error(steps):
    ols, ours = (
        smf.ols(f"prices ~ {TERMS}", DATA),
        functools.partial(summarised, jc.linear.fit, "prices", *steps),
    )
    clustered = ols.fit(cov_type="cluster", cov_kwds={"groups": GROUPS}, use_t=True)
    for given, expected in [
        ({}, ols.fit()),
        ({"errors": "robust"}, ols.fit(cov_type="HC3", use_t=True)),
        ({"groups": GROUPS}, clustered),
    ]:
        found = assert_same(ours(given=given), expected)
        close(np.log(found.p_value), np.log(expected.pvalues), 2e-3, 1e-3)
        close(
            (found[["low", "high"]].to_numpy() - expected.conf_int()).div(expected.bse, axis=0),
            0,
            atol=2e-3,
        )


def test_without_a_bias_the_first_coded_column_keeps_every_category():
    expected = smf.ols(f"prices ~ 0 + {TERMS}", DATA).fit()
    assert_same(summarised(jc.linear.fit, "prices", fit_bias=False), expected)


def test_logistic_regression_has_odds_ratios_and_says_when_its_penalty_matters():
    expected = smf.logit(f"left ~ {TERMS}", DATA).fit(disp=0)
    table = summarised(jc.logistic.fit, "left", l2=0)
    close(assert_same(table, expected).ratio[1:], np.exp(expected.params)[1:], 1e-3)
    assert "odds ratio" in repr(table) and "doubtful" not in repr(table)
    assert "doubtful" in " ".join(summarised(jc.logistic.fit, "left", l2=30).notes)
    design, p = expected.model.exog, expected.predict()
    bread = expected.cov_params().to_numpy()
    leverage = p * (1 - p) * (design @ bread * design).sum(1)
    influence = (design * ((TARGETS["left"] - p) / (1 - leverage))[:, None]) @ bread
    table = summarised(jc.logistic.fit, "left", l2=0, given={"errors": "robust"})
    assert_same(table, expected, np.linalg.norm(influence, axis=0))


def test_a_softmax_is_measured_against_its_first_class():
    expected = smf.mnlogit(f"kinds ~ {TERMS}", DATA).fit(disp=0)
    table = summarised(jc.logistic.fit, "kinds", l2=0).to_frame()
    for j in (1, 2):
        for ours, theirs in [("area", "area"), ("plan=b", "plan[T.b]"), ("bias", "Intercept")]:
            found, error = table.loc[f"{j}: {ours}"], expected.bse.loc[theirs, j - 1]
            close(found.standard_error, error, 1e-3)
            close(found.estimate, expected.params.loc[theirs, j - 1], atol=2e-3 * error)


def test_the_families_have_statsmodels_errors():
    poisson = smf.glm(f"counts ~ {TERMS}", DATA, family=sm.families.Poisson(), offset=OFFSET)
    assert_same(summarised(jc.glm.fit, "counts", offset=OFFSET), poisson.fit())
    clustered = poisson.fit(cov_type="cluster", cov_kwds={"groups": GROUPS})
    assert_same(
        summarised(jc.glm.fit, "counts", offset=OFFSET, given={"groups": GROUPS}), clustered
    )
    gamma = smf.glm(f"amounts ~ {TERMS}", DATA, family=sm.families.Gamma(sm.families.links.Log()))
    assert_same(summarised(jc.glm.fit, "amounts", family="gamma"), gamma.fit())
    scaled = DATA.assign(prices=DATA.prices / 1e5, year=DATA.year - 2000)  # or it does not converge
    median = smf.quantreg(f"prices ~ {TERMS}", scaled).fit(vcov="iid", max_iter=10**4)
    table = summarised(jc.glm.fit, "prices", family="quantile").to_frame()
    close(table.standard_error[["area", "year"]], 1e5 * median.bse[["area", "year"]], 0.01)


def test_weights_count_as_repeats():
    X, y, weight = FRAME[["area", "year"]], TARGETS["prices"], rng().integers(3, size=M)
    rows = np.repeat(np.arange(M), weight)
    model = jc.linear.fit(X, y, sample_weight=weight)
    expected = sm.OLS(y[rows], sm.add_constant(X.iloc[rows])).fit(cov_type="HC3")
    close(
        jc.summary(model, X, y, errors="robust", sample_weight=weight).standard_errors,
        expected.bse,
        5e-4,
    )


@pytest.mark.parametrize("l2", [0, 1])
def test_what_is_not_identified_has_no_numbers_even_with_a_penalty(l2):
    X = FRAME[["area", "year"]].assign(twice=2 * FRAME.area, one=np.arange(M) == 0)
    y = TARGETS["prices"]
    model = jc.linear.fit(X, y, l2=l2)
    table = jc.summary(model, X, y)
    assert np.isnan(table.to_frame().loc[["area", "twice"]]).all(axis=None)
    assert np.isfinite(table.to_frame().loc[["bias", "year", "one"]]).all(axis=None)
    assert "area, twice" in table.notes[0]
    if l2 == 0:
        robust = jc.summary(model, X, y, errors="robust").standard_errors
        assert np.isnan(robust).tolist() == [False, True, False, True, True]


def test_a_lasso_gives_no_errors_for_the_columns_that_it_removed():
    table = summarised(jc.linear.fit, "prices", l1=3e6)
    removed = table.estimates == 0
    assert removed.any() and (np.isnan(table.p_values) == removed).all()
    assert "l1 penalty makes this inference doubtful" in " ".join(table.notes)


def test_names_stay_text_and_other_rows_are_refused():
    X, y = (
        FRAME[["area", "year"]].set_axis(["<b>$1</b>", "two\nlines\x1b[2J"], axis=1),
        TARGETS["prices"],
    )
    model = jc.linear.fit(X, y)
    table = jc.summary(model, X, y)
    assert "&lt;b&gt;<span>$</span>1" in table._repr_html_() and "<b>" not in table._repr_html_()
    assert r"two\nlines\x1b[2J" in repr(table) and "\x1b" not in repr(table)
    assert table.to_frame(backend="polars")["name"].to_list() == ["bias", *X]
    with pytest.raises(jc.InputError, match="not at the optimum"):
        jc.summary(model, X, y.to_numpy()[::-1])
    with pytest.raises(jc.InputError, match="must be a fitted Linear"):
        jc.summary(jc.pca.fit(X), X, y)


def test_robust_errors_hold_for_overdispersed_counts_and_classical_ones_say_that_they_do_not():
    generator = rng(3)
    x = generator.normal(size=(M, 1))
    mean = np.exp(1 + 0.3 * x[:, 0])
    y = generator.poisson(mean * generator.gamma(1, size=M))
    design, model = sm.add_constant(x), jc.glm.fit(x, y)
    bread = np.linalg.inv(design.T * mean @ design)
    true = np.sqrt(np.diag(bread @ (design.T * (mean + mean**2) @ design) @ bread))
    table, classical = jc.summary(model, x, y, errors="robust"), jc.summary(model, x, y)
    close(table.standard_errors, true, 0.2)
    assert "robust" in table.title and "too small" not in repr(table)
    close(classical.standard_errors, sm.GLM(y, design, sm.families.Poisson()).fit().bse, 5e-4)
    assert "too small" in classical.notes[-1]


def test_a_blank_category_is_printed_as_one_and_keeps_its_name():
    X = FRAME.assign(plan=FRAME.plan.map({"a": "<", "b": "<=", "c": None}))
    model = jc.features.chain(jc.features.one_hot, jc.linear.fit)(X, TARGETS["prices"])
    table = jc.summary(model, X, TARGETS["prices"])
    assert table.names[2:4] == ("plan=<=", "plan=")
    assert [line.split()[0] for line in repr(table).splitlines()[5:7]] == [
        "plan=<=",
        "plan=(blank)",
    ]


def test_the_printed_digits_tell_a_ratio_from_one_and_an_interval_from_its_estimate():
    estimates, errors = np.array([1234.5678, 3e-4]), np.array([0.01, 1e-5])
    names, normal = ("bias", "area"), np.full(2, np.inf)
    table = jc.Summary(names, estimates, errors, normal, "", (), "ratio", names)
    bias, area = (line.split() for line in repr(table).splitlines()[3:])
    assert [bias[1], *bias[5:7]] == ["1234.568", "1234.548", "1234.587"]
    assert area[-1] == "1.0003"


@pytest.mark.parametrize("n_rows", [20_000, 300_000])
def test_idle_columns_of_a_nearly_exact_fit_do_not_look_significant(n_rows):
    X = rng().normal(size=(n_rows, 16))
    X[:, :2] = np.exp([7, 5] + X[:, :2]).round(2)
    X = X.astype(np.float32).astype(float)
    total = (X[:, :2] @ [1.0725, 1.2]).round(2).astype(np.float32).astype(float)
    peer = sm.OLS(total, sm.add_constant(X)).fit()
    errors = (jc.linear.fit(X, total).weights - peer.params[1:]) / peer.bse[1:]
    assert np.abs(errors[2:]).max() < 0.3


def test_survey_weights_are_said_to_count_as_repeats():
    X, y, weight = rng().normal(size=(50, 1)), rng(1).normal(size=50), rng(2).uniform(500, 1500, 50)

    def notes(weight):
        return jc.summary(
            jc.linear.fit(X, y, sample_weight=weight), X, y, sample_weight=weight
        ).notes

    assert "divide them by their mean" in notes(weight)[0]
    assert notes(weight / weight.mean()) == notes(weight.round()) == ()
