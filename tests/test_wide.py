"""Questions of many variables or groups share their work, and give what they would one at a time."""

import pickle

import numpy as np
import polars as pl
import pytest
from support import MODELS, assert_same, fit, table, table_in_parts

import slopewise as sw
from slopewise.data import inventory
from slopewise.data.lazy_columns import LazyColumns
from slopewise.engine import averages, plain
from slopewise.fitting.likelihood import Likelihood
from slopewise.predictors.interpolation import Interpolation
from slopewise.sampling import cluster_meat, row_meat
from slopewise.sources import frames

CHANGES = {"x": 0.5, "z": "10%", "b": None, "year": [3, 12], "pw": -1}
OPTIONS = [
    {"by": "g", "wts": "fw"},
    {"comparison": "ratio"},
    {"at": {"g": ["a", "c"], "z": [1.5, 3]}},
    {"vcov": "unconditional"},
    {"vcov": sw.Simulation(20, 1)},
]


def assert_alike(found, expected):
    for name in ("estimate", "std_error", "conf_low"):
        assert np.isfinite(found[name].to_numpy()).all()
        np.testing.assert_allclose(found[name], expected[name], rtol=1e-8, atol=1e-12)


@pytest.mark.parametrize("name", ["logit", "loglinear", "multinomial", "zero_inflated_poisson", "scaled_probit"])
@pytest.mark.parametrize("options", OPTIONS)
def test_plain_variables_change_together_as_they_do_alone(name, options, monkeypatch):
    outcome, family, more = MODELS[name]
    model = sw.fit(f"{outcome} ~ x + z + b + year + pw + g", table_in_parts(), family, **more)
    together = sw.avg_comparisons(model, CHANGES, **options)
    monkeypatch.setattr(plain, "_LEAST_PLAIN", 99)
    assert_alike(together, sw.avg_comparisons(model, CHANGES, **options))


@pytest.mark.parametrize("effects", ["| firm", "+ (1 + x | firm)"])
@pytest.mark.parametrize("options", OPTIONS[:3])
def test_so_they_do_beside_fixed_and_random_effects(effects, options, monkeypatch):
    model = sw.fit(f"y ~ x + z + b + year + pw + g {effects}", table(600))
    together = sw.avg_comparisons(model, CHANGES, **options)
    monkeypatch.setattr(plain, "_LEAST_PLAIN", 99)
    assert_alike(together, sw.avg_comparisons(model, CHANGES, **options))


@pytest.mark.parametrize("effects", ["", "| firm"])
def test_a_separating_dummy_is_not_moved_as_a_plain_variable(effects, monkeypatch):
    data = table(600).assign(count=lambda rows: rows["count"] * (1 - rows.b))
    model = sw.fit(f"count ~ x + z + b + year + pw {effects}", data, "poisson")
    together = sw.avg_comparisons(model, CHANGES)
    monkeypatch.setattr(plain, "_LEAST_PLAIN", 99)
    assert_same(together, sw.avg_comparisons(model, CHANGES))
    assert together["estimate"][2] < -1


@pytest.mark.parametrize("name", ["logit", "zero_inflated_poisson"])
def test_plain_slopes_at_several_cells(name, monkeypatch):
    outcome, family, more = MODELS[name]
    model = sw.fit(f"{outcome} ~ x + z + b + year + pw + g", table_in_parts(), family, **more)
    asked = {"at": {"g": ["a", "c"], "z": [1.5, 3]}, "by": "h"}
    together = sw.avg_slopes(model, ["x", "z", "b", "year", "pw"], **asked)
    monkeypatch.setattr(plain, "_LEAST_PLAIN", 99)
    assert_alike(together, sw.avg_slopes(model, ["x", "z", "b", "year", "pw"], **asked))


@pytest.mark.parametrize(
    ("family", "options"),
    [("poisson", {}), ("poisson", {"vcov": "HC3"}), ("gamma", {"sample_weights": "pw"}), ("linear", {"vcov": "~unit"})],
)
def test_a_wide_factor_needs_no_design_spelt_out(family, options, monkeypatch):
    """Levels are of all sizes, from one row."""
    data = table(8000).assign(site=np.sqrt(np.arange(8000)).astype(int), unit=np.arange(8000) % 1500)

    def answers():
        formula = "amount ~ x + g + C(site) + offset(log(z))"
        model = sw.fit(formula, data, family, **options)
        assert model.fit.likelihood.is_sparse == is_sparse
        return [sw.avg_slopes(model, ["x", "g"], by="b", vcov=vcov) for vcov in (None, "unconditional")]

    is_sparse = True
    found = answers()
    monkeypatch.setattr(Likelihood, "is_sparse", is_sparse := False)
    for one, other in zip(found, answers(), strict=True):
        assert_alike(one, other)


def test_plain_changes_share_their_batches(monkeypatch):
    model, plans = sw.fit("y ~ x + z + year + pw + fw", table()), []
    monkeypatch.setattr(averages, "_sums", lambda *given, sums=averages._sums: plans.append(given[0]) or sums(*given))
    ratios = sw.odds_ratios(model)
    assert [batch.width for _, batch in plans[0].batches] == [6]
    np.testing.assert_allclose(ratios["estimate"], np.exp(model.coefficients()["estimate"][1:]), rtol=1e-12)


@pytest.mark.parametrize(
    ("outcome", "options"),
    [("y", {}), ("y", {"sample_weights": "pw"}), ("level", {"family": "multinomial", "freq_weights": "fw"})],
)
def test_unconditional_errors_of_many_groups(outcome, options, monkeypatch):
    data = table(3000).assign(county=np.arange(3000) % 330)
    model = sw.fit(f"{outcome} ~ x + b", data, **options)
    asked = {"by": "county", "where": "county != 7 and z > 1.1", "vcov": "unconditional"}
    found = sw.avg_slopes(model, "x", **asked)
    alone = sw.avg_slopes(model, "x", where="county == 0 and z > 1.1", vcov="unconditional")
    assert_alike(found.to_polars().filter(county=0), alone)
    monkeypatch.setattr(row_meat, "_MANY_GROUPS", 1000)
    np.testing.assert_allclose(found.vcov, sw.avg_slopes(model, "x", **asked).vcov, rtol=1e-8, atol=1e-16)


@pytest.mark.parametrize(("right", "is_null"), [("x * g + z + b", False), ("x * g + z + b + own", True)])
def test_a_sample_rules_out_lone_clusters_only_where_there_are_none(right, is_null, monkeypatch):
    data = table(20_000).assign(site=lambda rows: rows.firm % 5, own=lambda rows: rows.firm % 5 == 3)
    searched, search = [], cluster_meat.cluster_spectra
    monkeypatch.setattr(cluster_meat, "cluster_spectra", lambda *given: searched.append(1) or search(*given))
    model = sw.fit(f"y ~ {right}", data, vcov="CR1~site")
    assert bool(searched) == is_null == model.coefficients()["std_error"].has_nulls()


@pytest.mark.parametrize("kind", ["pandas", "polars"])
def test_a_large_table_is_not_copied_to_drop_rows_or_to_convert_numbers(kind, monkeypatch):
    monkeypatch.setattr(frames, "_MANY_CELLS", 0)
    data = table(20_000).astype({"z": "float32", "year": "int8"})
    dropped = np.float64(0.123456789)
    data.loc[::7, "x"], data.loc[7, "pw"] = np.nan, dropped
    given = data if kind == "pandas" else pl.from_pandas(data)

    def fitted():
        return sw.fit("y ~ x * g + z + log(pw) + year + b", given, freq_weights="fw")

    copied = fitted()
    monkeypatch.setattr(inventory, "_MOST_COPIED", 0)
    lazy = fitted()
    data.loc[:, "z"] = np.float32(1)
    assert isinstance(lazy.sample.rows.block.columns, LazyColumns)
    assert dropped.tobytes() not in pickle.dumps(lazy)
    for ask in (sw.slopes, sw.changes, lambda model: sw.avg_slopes(model, by="h", where="z > 2", vcov="~firm")):
        assert_alike(ask(lazy), ask(copied))


@pytest.mark.parametrize("name", ["logit", "probit", "cloglog", "negbin", "loglinear", "ordered_logit"])
def test_sums_under_many_shifts_are_interpolated_to_rounding(name, monkeypatch):
    data = table(16_000).assign(site=np.arange(16_000) % 120)
    model, used = fit(name, data, "bs(z, df=4) + x * g + C(site)"), []
    monkeypatch.setattr(
        Interpolation, "__call__", lambda *given, own=Interpolation.__call__: used.append(1) or own(*given)
    )

    def answers():
        curve = sw.avg_predictions(model, at={"z": np.linspace(1, 4, 100)}, by="b", wts="pw")
        return curve, sw.avg_comparisons(model, "site", comparison="ratio")

    found = answers()
    assert len(used) >= 2
    monkeypatch.setattr(averages, "_MANY_SCENARIOS", 10_000)
    for one, other in zip(found, answers(), strict=True):
        assert_same(one, other, rtol=1e-10)


@pytest.mark.parametrize("pure", ["site < 9", "site > 110", "site == 5 or b == 1"])
def test_separated_levels_are_left_out_of_the_interpolation(pure, monkeypatch):
    data = table(16_000).assign(site=np.arange(16_000) % 120, twice=lambda rows: 2 * rows.x)
    model = sw.fit("y ~ x + twice + b + C(site)", data.assign(y=data.y * ~data.eval(pure)), linked=False)
    found = sw.avg_predictions(model, at={"site": range(120)})
    monkeypatch.setattr(averages, "_MANY_SCENARIOS", 10_000)
    assert_same(found, sw.avg_predictions(model, at={"site": range(120)}), rtol=1e-10)
    assert 0 < found["std_error"].null_count() < 10


@pytest.mark.parametrize("effects", ["| firm", "+ (1 | firm)"])
def test_many_shifts_keep_fixed_and_random_effects(effects):
    model, points = sw.fit(f"y ~ x + z {effects}", table(3000)), np.linspace(1, 4, 100)
    many, few = (sw.avg_predictions(model, at={"z": own}) for own in (points, points[::33]))
    assert_alike(many.to_polars()[::33], few)


def test_a_curve_that_the_nodes_do_not_settle_is_not_interpolated():
    interpolation = Interpolation.at(np.linspace(-2, 2, 200))
    assert interpolation.is_exact(1 / (1 + np.exp(interpolation.nodes)))
    assert not interpolation.is_exact(1 / (1 + np.exp(10 * interpolation.nodes)))
