"""Models compared on the same rows, on overlapping rows, and on different tables."""

import numpy as np
import pytest
from support import table

import slopewise as sw

DATA = table(240)
SHOWN = ("estimate", "std_error", "p_value", "conf_low", "conf_high")


def fits(wheres=("z < 3.2", "z > 1.8"), **more):
    families = zip(("logit", "linear"), wheres, strict=True)
    return {family: sw.fit("y ~ x + b", DATA, family, where=where, **more) for family, where in families}


def assert_as_alone(compared, alone):
    for name in SHOWN:
        np.testing.assert_allclose(compared[name], np.concatenate([each[name] for each in alone]), rtol=1e-6)


@pytest.mark.parametrize("wheres", [(None, None), ("z < 3.2", "z > 1.8"), ("firm < 12", "firm >= 12")])
@pytest.mark.parametrize("vcov", ["model", "robust", "HC1", "HC3", "~firm", "CR1~firm", "CR1~firm+year", "~firm+year"])
def test_each_model_keeps_its_own_errors_and_degrees_of_freedom(vcov, wheres):
    models = fits(wheres)
    alone = [sw.avg_comparisons(model, comparison="ratio", vcov=vcov) for model in models.values()]
    assert_as_alone(sw.compare_models(models, comparison="ratio", vcov=vcov), alone)


@pytest.mark.parametrize("comparison", ["difference", "lnor", "lift", "nnt", "attributable", lambda hi, lo: hi * lo])
@pytest.mark.parametrize("vcov", [None, "unconditional"])
def test_any_comparison(comparison, vcov):
    models, asked = fits(vcov="CR1~firm", sample_weights="pw"), {"comparison": comparison, "vcov": vcov, "by": "h"}
    alone = [sw.avg_comparisons(model, "b", **asked) for model in models.values()]
    assert_as_alone(sw.compare_models(models, "b", **asked), alone)


def test_fits_keep_their_different_corrections():
    models = {kind: sw.fit("y ~ x + b", DATA, vcov=kind) for kind in ("HC3", "HC1")}
    assert_as_alone(sw.compare_models(models), [sw.avg_slopes(model) for model in models.values()])


@pytest.mark.parametrize("cluster", [None, "firm"])
def test_overlapping_rows_covary_by_their_influences(cluster):
    influences, wheres = [], ("z < 3.2", "z > 1.8")
    for where in wheres:
        inside = DATA.eval(where).to_numpy()
        design = np.column_stack([np.ones(len(DATA)), DATA.x]) * inside[:, None]
        inverse = np.linalg.pinv(design)
        own = inverse[1] * (DATA.amount - design @ inverse @ DATA.amount)
        influences.append(own.groupby(DATA[cluster]).sum() if cluster else own)
    models = {where: sw.fit("amount ~ x", DATA, "linear", where=where) for where in wheres}
    found = sw.compare_models(models, vcov=f"CR1~{cluster}" if cluster else "robust")
    errors = found["std_error"].to_numpy()
    assert found.vcov[0, 1] / errors.prod() == pytest.approx(np.corrcoef(influences)[0, 1])
    assert f"share {len(DATA.query('1.8 < z < 3.2'))}" in " ".join(found.notes)


@pytest.mark.parametrize("vcov", [sw.Bootstrap(200, 1), sw.Simulation(2000, 1), "model"])
def test_draws_keep_the_overlap(vcov):
    models = fits(("z < 3.7", "z > 1.3"))
    found, delta = (sw.compare_models(models, "x", vcov=kind, hypothesis="pairwise") for kind in (vcov, None))
    assert found["std_error"][0] == pytest.approx(delta["std_error"][0], rel=0.2)


def test_different_tables_need_vouching_for():
    models = {seed: sw.fit("y ~ x + b", table(200, seed)) for seed in (1, 2)}
    with pytest.raises(sw.SlopewiseError, match="independent=True"):
        sw.compare_models(models)
    alone = [sw.avg_slopes(model, "x") for model in models.values()]
    assert_as_alone(sw.compare_models(models, "x", independent=True), alone)
    expected = np.hypot(*(each["std_error"][0] for each in alone))
    for vcov, tolerance in [(None, 1e-9), ("unconditional", 0.2), (sw.Simulation(2000, 1), 0.1)]:
        gap = sw.compare_models(models, "x", independent=True, vcov=vcov, hypothesis="pairwise")
        assert gap["std_error"][0] == pytest.approx(expected, rel=tolerance)


def test_shared_rows_cannot_be_vouched_apart():
    with pytest.raises(sw.SlopewiseError, match="not independent"):
        sw.compare_models(fits(), independent=True)
