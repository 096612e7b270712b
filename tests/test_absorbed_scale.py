"""Fixed effects where size matters: links between groups, many parts, sparse solvers and streams."""

import numpy as np
import polars as pl
import pytest
from test_absorbed import OUTCOMES, agree, pair, panel, values

import slopewise as sw
from slopewise.absorbed import effects, solvers


def movers(seed, workers=40, firms=14, years=4, rate=0.12):
    """Workers who seldom change firm, so that many are the only link between some firms."""
    rng = np.random.default_rng(seed)
    steps = (rng.random((workers, years)) < rate) * rng.integers(-3, 4, (workers, years))
    firm = ((rng.integers(0, firms, (workers, 1)) + steps.cumsum(1)) % firms).ravel()
    worker, year = np.divmod(np.arange(len(firm)), years)
    x = rng.normal(size=len(firm))
    columns = {"worker": worker, "firm": firm, "year": year, "team": worker % 13, "lot": rng.integers(0, 30, len(x))}
    return pl.DataFrame(columns | {"x": x, "y": x + rng.normal(size=len(x))})


@pytest.mark.parametrize("vcov", ["~worker", "CR1~team", "~lot", "CR1~firm", "HC1"])
@pytest.mark.parametrize("absorbed", [("worker", "firm"), ("worker", "firm", "year")])
def test_gaps_between_firms_have_errors_just_where_dummies_do(absorbed, vcov):
    nulls = known = 0
    for seed in range(3):
        data = movers(seed)
        models = pair("y ~ x", "linear", absorbed, data, vcov=vcov)
        new = pl.DataFrame({"firm": data["firm"].unique().sort()}).with_columns(x=0.0, worker=0, year=0)
        found = [sw.predictions(model, newdata=new, hypothesis="pairwise") for model in models]
        rows = [values(sw.predictions(model), "std_error") for model in models]
        for ours, theirs in ([values(own, "std_error") for own in found], rows):
            assert np.array_equal(np.isnan(ours), np.isnan(theirs))
            nulls, known = nulls + np.isnan(ours).sum(), known + np.isfinite(ours).sum()
    assert nulls and (known or vcov == "CR1~firm")


@pytest.mark.parametrize("left, family", [*zip(OUTCOMES.values(), OUTCOMES, strict=True), ("log(cost)", "linear")])
def test_plain_variables_share_their_sums(left, family):
    data = panel().with_columns(pl.col("z").shuffle(seed).alias(f"z{seed}") for seed in range(5))
    names = ["x", *(f"z{seed}" for seed in range(5))]
    models = pair(f"{left} ~ {' + '.join(names)}", family, data=data, vcov="HC0", sample_weights="w")
    agree(models, lambda m: sw.avg_slopes(m, names, by="g"))
    agree(models, lambda m: sw.avg_comparisons(m, names))
    corrected = sw.fit(models[0].formula, data, family)
    together, alone = sw.avg_slopes(corrected, names, type="link"), sw.avg_slopes(corrected, "x", type="link")
    assert together["std_error"][0] == pytest.approx(alone["std_error"][0])


@pytest.mark.parametrize("vcov", ["~worker", "~team", "HC2"])
@pytest.mark.parametrize("absorbed", ["worker + firm", "worker + firm + year"])
def test_inverting_in_blocks_equals_inverting_at_once(monkeypatch, absorbed, vcov):
    data = movers(1, workers=900, firms=400, rate=0.3).with_columns(team=pl.col("worker") // 3)
    whole = sw.fit(f"y ~ x | {absorbed}", data, "linear", vcov=vcov)
    monkeypatch.setattr(effects, "MOST_DENSE", 2)
    monkeypatch.setattr(solvers, "_LEAST_BLOCK", 8)
    models = [sw.fit(whole.formula, data, "linear", vcov=vcov), whole]
    agree(models, sw.avg_slopes)
    agree(models, lambda m: sw.predictions(m, vcov="model"))
    assert models[0].statistics() == pytest.approx(whole.statistics())
