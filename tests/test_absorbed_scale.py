"""Fixed effects where size matters: links between groups, many parts, sparse solvers and streams."""

import pickle
import tracemalloc

import numpy as np
import polars as pl
import pytest
from test_absorbed import COLUMNS, OUTCOMES, agree, pair, panel, values

import slopewise as sw
from slopewise.absorbed import effects, members, parts, solvers
from slopewise.absorbed import panel as panels
from slopewise.sources import streams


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


def crowd(rows=6000, seed=2):
    """Many rows for each group, in no order, with a group that is predicted perfectly and a variable that separates."""
    rng = np.random.default_rng(seed)
    firm, year, x = rng.integers(0, 30, rows), rng.integers(0, 4, rows), rng.normal(size=(2, rows))
    eta, ban = 0.4 * x[0] + np.sin(firm) + 0.1 * year, x[1] > 2.5
    outcomes = {
        "y": (rng.random(rows) < 1 / (1 + np.exp(-eta))) * (firm > 0), "amount": eta + rng.normal(size=rows),
        "count": rng.poisson(np.exp(eta) * rng.gamma(2, 0.5, rows)) * (firm > 0) * ~ban,
        "cost": rng.gamma(3, np.exp(eta)),
    }  # fmt: skip
    others = {"state": firm // 3, "lot": rng.integers(0, 1200, rows), "w": rng.uniform(1, 2, rows), "ban": ban * 1}
    return pl.DataFrame(
        {"firm": firm, "year": year, "x": x[0], "z": x[1], "n": rng.integers(1, 4, rows)} | outcomes | others
    )


@pytest.fixture
def small_parts(monkeypatch):
    for module in (parts, members, panels):
        monkeypatch.setattr(module, "PART_ROWS", 200)
    monkeypatch.setattr(streams, "BATCH_ROWS", 3000)


CASES = [
    ("amount ~ x + z", "linear", {"vcov": "~state"}),
    ("log(cost) ~ x + z", "linear", {"vcov": "CR1~firm+year", "freq_weights": "n"}),
    ("y ~ x + z", "probit", {"vcov": "~lot"}),
    ("y ~ x + z", "logit", {"sample_weights": "w"}),
    ("count ~ x + z + ban", "poisson", {"vcov": "~firm", "freq_weights": "n"}),
    ("count ~ x + z", "negbin", {"vcov": "~state"}),
    ("cost ~ x + z", "gamma", {"survey": sw.Survey("w", strata="state", psu="firm")}),
]


@pytest.mark.parametrize("left, family, options", CASES)
def test_parts_streams_and_merged_cells_equal_dummies(small_parts, left, family, options):
    models = pair(left, family, data=crowd(), **options)
    streamed = sw.fit(models[0].formula, crowd().lazy(), family, bias_correction=False, **options)
    # Nested effects do not count in CR1, and past a thousand clusters the lightest are pooled.
    rtol = {"CR1~firm+year": 0.01, "~lot": 1e-3, None: 2e-3}.get(options.get("vcov"), 1e-5)
    for ask in (lambda m: sw.avg_slopes(m, ["x", "z"]), lambda m: sw.avg_predictions(m, by="n")):
        agree(models, ask, COLUMNS if rtol < 1e-4 else COLUMNS[:2], rtol, has_errors=None)
        found = agree([streamed, models[0]], ask, rtol=1e-6, has_errors=None)
        assert found["estimate"].is_not_null().all()
    assert streamed.notes == models[0].notes and streamed.statistics() == pytest.approx(models[0].statistics())


def test_dask_equals_memory():
    frame = pytest.importorskip("dask.dataframe").from_dict(crowd().to_dict(as_series=False), npartitions=3)
    models = [sw.fit("y ~ x + z | firm + year", own, vcov="~state") for own in (frame, crowd())]
    agree(models, sw.avg_slopes)
    agree(models, sw.odds_ratios)


@pytest.mark.parametrize("vcov", ["model", "~state"])
def test_a_streams_memory_does_not_grow_with_its_rows(tmp_path, vcov, monkeypatch):
    monkeypatch.setenv("SLOPEWISE_THREADS", "1")  # with more, timing decides how many blocks are held at once

    def peak(copies):
        for copy in range(copies):
            crowd(30_000, copy).write_parquet(tmp_path / f"{copy}.parquet")
        tracemalloc.start()
        sw.avg_slopes(sw.fit("amount ~ x + z | firm + year", str(tmp_path / "*.parquet"), "linear", vcov=vcov))
        found = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return found

    _, few, many = peak(2), peak(3), peak(15)
    assert many < 1.3 * few


def test_a_pickle_of_a_stream_holds_no_other_column():
    data = crowd().with_columns(secret=pl.lit("a private remark"))
    model = sw.fit("amount ~ x | firm + year", data.lazy(), "linear", vcov="~state")
    text = pickle.dumps(model)
    assert b"private remark" not in text
    agree([pickle.loads(text), model], sw.avg_slopes)


def test_a_link_is_found_among_many_rows_and_levels():
    """Two sets of firms, each well connected, and one worker who moves from the one to the other."""
    rng, worker = np.random.default_rng(0), np.arange(12_000).repeat(3)
    firm = rng.integers(0, 1100, len(worker)) + 1100 * (worker % 2)
    firm[0] = 1100
    data = pl.DataFrame(
        {"worker": worker, "firm": firm, "x": rng.normal(size=len(firm)), "y": rng.normal(size=len(firm))}
    )
    model = sw.fit("y ~ x | worker + firm", data, "linear", vcov="CR1~worker")
    new = pl.DataFrame({"firm": [5, 6, 1105], "x": 0.0, "worker": 2})
    gaps = sw.predictions(model, newdata=new, hypothesis="reference")
    assert gaps["estimate"].is_not_null().all() and gaps["std_error"].is_null().to_list() == [False, True]


@pytest.mark.parametrize("vcov", ["~state", "HC1"])
def test_a_table_too_large_to_hold_its_parts(small_parts, monkeypatch, vcov):
    held = sw.fit("y ~ x + z | firm + year", crowd(2000), vcov=vcov)
    monkeypatch.setattr(panels, "_MOST_HELD", 0)
    agree([sw.fit(held.formula, crowd(2000), vcov=vcov), held], sw.avg_slopes, rtol=1e-9)
