"""The bootstrap and compare_models on streams and Dask."""

import dask.dataframe as dd
import numpy as np
import polars as pl
import pytest
from support import assert_same, refuses, table

import slopewise as sw
from slopewise.data.block import COUNT
from slopewise.data.rows import collected
from slopewise.inference import draws
from slopewise.sources import file_parts, streams

ROWS = 900


@pytest.fixture(scope="module")
def data():
    """Sorted by `h`, so that some batches hold none of a group's rows. `z` has gaps."""
    whole = pl.from_pandas(table(ROWS)).sort("h", "y", maintain_order=True)
    return whole.with_columns(z=pl.when(pl.int_range(ROWS) % 11 > 0).then("z"), n=pl.col("count") + pl.col("fw"))


@pytest.fixture(scope="module")
def files(data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("together")
    for number, part in enumerate(data.iter_slices(400)):
        part.write_parquet(folder / f"{number}.parquet")
    return f"{folder}/*.parquet"


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    for module in (streams, file_parts):
        monkeypatch.setattr(module, "BATCH_ROWS", 250)


@pytest.fixture
def too_large_to_collect(monkeypatch):
    monkeypatch.setattr(draws, "_MOST_COLLECTED", 0)


def opened(kind, files):
    return {"files": str, "lazy": pl.scan_parquet, "dask": dd.read_parquet}[kind](files)


@pytest.mark.parametrize("kind", ["files", "lazy", "dask"])
def test_a_small_stream_has_the_draws_of_memory(data, files, kind):
    found, expected = (
        sw.avg_slopes(sw.fit("y ~ x + z + g", given), by="h", vcov=sw.Bootstrap(20, 1))
        for given in (opened(kind, files), data)
    )
    assert_same(found, expected, rtol=1e-6)


@pytest.mark.usefixtures("too_large_to_collect")
@pytest.mark.parametrize(
    ("kind", "outcome", "family"),
    [("files", "y", "logit"), ("dask", "y", "logit"), ("files", "level", "ordered_logit")],
)
def test_clusters_of_a_large_stream_are_drawn_as_in_memory(data, files, kind, outcome, family):
    found, expected = (
        sw.avg_slopes(sw.fit(f"{outcome} ~ x + g", given, family), where="b == 1", vcov=sw.Bootstrap(12, 1, "firm"))
        for given in (opened(kind, files), data)
    )
    assert_same(found, expected, rtol=1e-6)


@pytest.mark.usefixtures("too_large_to_collect")
@pytest.mark.parametrize(
    ("outcome", "options"), [("y", {}), ("y", {"freq_weights": "fw"}), ("count", {"trials": "n", "vcov": "model"})]
)
def test_rows_of_a_large_stream_are_drawn_apart_and_passes_are_shared(files, outcome, options):
    """The rows hold few distinct values, and batches of one length, so neither may decide a row's count."""
    source = sw.read(files)
    model = sw.fit(f"{outcome} ~ b", source, **options)
    before = source._passes
    found = sw.avg_predictions(model, vcov=sw.Bootstrap(192, 1))
    assert source._passes - before < 50
    assert found["std_error"][0] == pytest.approx(sw.avg_predictions(model, vcov="unconditional")["std_error"][0], 0.15)


@pytest.mark.usefixtures("too_large_to_collect")
def test_a_streamed_draw_is_the_fit_to_its_counts(data, files):
    """Among them are draws that lose a rare level, and so take a search of their own."""
    rare = pl.when(pl.col("x").rank("ordinal", descending=True) <= 2).then(pl.lit("rare")).otherwise("g")
    model = sw.fit("count ~ x + g", pl.scan_parquet(files).with_columns(g=rare), "poisson")
    resamples, _ = draws._resamples(model, sw.Bootstrap(20, 1), None)
    settled = set()
    for refit, resample in resamples.refits(np.random.default_rng(1), 20):
        counts = collected(resamples.rows_of([resample]).mapped(lambda b: b.with_columns({COUNT: b.counts()[0, 0]})))
        alone = sw.fit("count ~ x + g", data.with_columns(g=rare, w=counts.block.counts()), "poisson", freq_weights="w")
        assert refit.predictor.parameters[1] == pytest.approx(alone.predictor.parameters[1], abs=1e-5)
        settled.add(refit.predictor.is_estimable)
    assert settled == {True, False}


@pytest.mark.usefixtures("too_large_to_collect")
def test_a_stream_in_no_fixed_order_is_not_resampled(files):
    shuffled = pl.scan_parquet(files).map_batches(lambda rows: rows.sample(fraction=1, shuffle=True))
    with refuses("another order on each pass"):
        sw.avg_slopes(sw.fit("y ~ x", shuffled), vcov=sw.Bootstrap(10, 1))


PAIRS = {
    "same rows": [{"formula": "y ~ x + g"}, {"formula": "y ~ x + b", "family": "linear"}],
    "gaps": [{"formula": "y ~ x", "freq_weights": "fw"}, {"formula": "y ~ x + z", "freq_weights": "fw"}],
    "subgroups": [{"formula": "y ~ x", "where": "h == 'u'"}, {"formula": "y ~ x", "where": "h != 'u'"}],
    "trials": [{"formula": "count ~ x", "trials": "n"}, {"formula": "count ~ x + b", "trials": "n"}],
    "survey": [{"formula": f, "survey": sw.Survey("pw", psu="firm")} for f in ("y ~ x", "y ~ x + z")],
}


def fitted(pair, open_data):
    return {name: sw.fit(data=open_data(), **options) for name, options in zip("ab", PAIRS[pair], strict=True)}


@pytest.mark.parametrize(("pair", "kind"), [*((pair, "files") for pair in PAIRS), ("gaps", "lazy"), ("gaps", "dask")])
def test_streamed_models_compare_as_in_memory(data, files, pair, kind):
    streamed, held = fitted(pair, lambda: opened(kind, files)), fitted(pair, lambda: data)
    kinds = [None, "unconditional"] + ([] if pair == "survey" or kind != "files" else ["~firm", sw.Bootstrap(10, 1)])
    for vcov in kinds:
        found, expected = (sw.compare_models(models, "x", by="b", vcov=vcov) for models in (streamed, held))
        assert found.notes == expected.notes
        assert_same(sw.hypotheses(found, "pairwise"), sw.hypotheses(expected, "pairwise"), rtol=1e-5)


@pytest.mark.usefixtures("too_large_to_collect")
def test_models_of_a_large_stream_share_their_draws(files):
    models = {name: sw.fit("y ~ x", opened(name, files)) for name in ("files", "lazy")}
    found = sw.compare_models(models, vcov=sw.Bootstrap(10, 1))
    assert sw.hypotheses(found, "pairwise")["std_error"][0] < 1e-6 * found["std_error"][0]
    with refuses("models of the same rows"):
        sw.compare_models(fitted("gaps", lambda: files), vcov=sw.Bootstrap(10, 1))


def test_streams_that_cannot_be_matched_are_refused(data, files):
    whole, part = sw.fit("y ~ x", files), sw.fit("y ~ x", pl.scan_parquet(files).filter(b=1))
    rest = sw.fit("y ~ x", pl.scan_parquet(files).filter(b=0))
    with refuses("different streams"):
        sw.compare_models({"whole": whole, "part": part})
    with refuses("in memory and others to a stream"):
        sw.compare_models({"whole": whole, "held": sw.fit("y ~ x", data)})
    with refuses("different rows or weights"):
        sw.compare_models({"whole": whole, "weighted": sw.fit("y ~ x", files, freq_weights="fw")})
    with refuses("not independent"):
        sw.compare_models({"whole": whole, "again": sw.fit("y ~ x", files, "probit")}, independent=True)
    assert len(sw.compare_models({"part": part, "rest": rest}, independent=True)) == 2
