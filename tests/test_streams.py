"""Streams and Dask give what memory gives."""

import os
import threading
import time

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from distributed import Client, LocalCluster
from support import assert_same, refuses, table

import slopewise as sw
from slopewise.data import stored, summaries
from slopewise.fitting import statistics
from slopewise.sources import file_parts, files, streams

RIGHT = "x * g + bs(z, df=4) + scale(year) + C(fw) + b"
MODELS = [("y", "logit"), ("count", "poisson"), ("level", "multinomial")]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Four partitions: one is empty, one alone has the level d, and one holds whole numbers as floats."""
    folder, data = tmp_path_factory.mktemp("parts"), pl.from_pandas(table(3000))
    data = data.with_columns(
        g=pl.when(pl.int_range(3000) > 2800).then(pl.lit("d")).otherwise("g"),
        x=pl.when(pl.int_range(3000) % 97 > 0).then("x"),
    )
    parts = [
        data[:0],
        data[:1000],
        data[1000:2000].cast(dict.fromkeys(("year", "fw", "level", "firm"), pl.Float64)),
        data[2000:],
    ]
    for number, part in enumerate(parts):
        part.write_parquet(folder / f"part{number}.parquet")
        part.write_csv(folder / f"part{number}.csv")
    data.write_parquet(folder / "whole.pq")
    return folder


@pytest.fixture(scope="module")
def cluster():
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as local,
        Client(local) as client,
    ):
        yield client


def on_dask(folder):
    return dd.from_map(
        lambda path: pl.read_parquet(path).to_pandas(), sorted(folder.glob("*.parquet")), enforce_metadata=False
    )


def answers(model):
    return [
        model.coefficients(),
        sw.avg_slopes(model, by=["h", "b"], wts="pw"),
        sw.avg_comparisons(model, {"x": "sd", "z": "iqr"}, vcov="~firm"),
        sw.avg_predictions(model, "g", vcov="unconditional"),
        sw.avg_interactions(model, ["x", "z"], vcov="robust"),
        sw.predictions(model, newdata="median", vcov=sw.Simulation(20, 1)),
    ]


def assert_like_memory(folder, data, outcome, family):
    whole, streamed = (sw.fit(f"{outcome} ~ {RIGHT}", given, family) for given in (folder / "whole.pq", data))
    assert streamed.notes == whole.notes and streamed.nobs == whole.nobs
    found, expected = (
        {name: value for name, value in model.statistics().items() if value is not None} for model in (streamed, whole)
    )
    assert found == pytest.approx(expected, rel=1e-4) and "aic" in found
    for one, other in zip(answers(streamed), answers(whole), strict=True):
        assert_same(one, other, rtol=1e-8)


@pytest.mark.parametrize(("outcome", "family"), MODELS)
@pytest.mark.parametrize("kind", ["parquet", "csv", "lazy"])
def test_streams_agree(folder, kind, outcome, family, monkeypatch):
    for module in (streams, file_parts):
        monkeypatch.setattr(module, "BATCH_ROWS", 700)
    monkeypatch.setattr(file_parts.DelimitedPartition, "_BATCH_BYTES", 70_000)
    assert_like_memory(
        folder, pl.scan_parquet(folder / "whole.pq") if kind == "lazy" else f"{folder}/part*.{kind}", outcome, family
    )


@pytest.mark.xdist_group("dask")
@pytest.mark.parametrize(("outcome", "family"), MODELS)
def test_dask_agrees(folder, cluster, outcome, family):
    assert_like_memory(folder, on_dask(folder), outcome, family)


@pytest.mark.xdist_group("dask")
def test_the_command_line_uses_a_scheduler(folder, cluster, run):
    words = ["slopes", f"{folder}/part*.parquet", "y ~ x + g", "--digits", 8]
    before = cluster.cluster.scheduler.transition_counter
    assert run(*words, "--scheduler", cluster.scheduler.address)[:2] == run(*words)[:2]
    assert cluster.cluster.scheduler.transition_counter > before


@pytest.mark.xdist_group("dask")
def test_a_worker_lost_during_the_fit_changes_nothing(folder, cluster, tmp_path):
    def read(path):
        visits = tmp_path / f"visit-{time.monotonic_ns()}-{threading.get_ident()}"
        visits.touch()
        if len(list(tmp_path.glob("visit-*"))) > 20 and not (tmp_path / "lost").exists():
            (tmp_path / "lost").touch()
            os._exit(1)
        return pl.read_parquet(path).to_pandas()

    frame = dd.from_map(read, sorted(folder.glob("*.parquet")), enforce_metadata=False)
    assert_same(sw.fit("y ~ x + g", frame).coefficients(), sw.fit("y ~ x + g", folder / "whole.pq").coefficients())
    assert (tmp_path / "lost").exists()


def test_a_large_file_is_streamed_unasked_and_refusals_give_the_way_out(folder, monkeypatch):
    monkeypatch.setattr(files, "STREAM_ROWS", 100)
    model = sw.fit("y ~ x", folder / "whole.pq")
    with refuses("sink_rows"):
        sw.slopes(model)
    assert len(sw.slopes(model, newdata="mean")) == 1


def test_rows_are_written_as_they_are_made(folder, tmp_path, run):
    expected = sw.slopes(sw.fit("y ~ x + g", folder / "whole.pq"), "x").to_polars()
    sw.sink_rows(tmp_path / "a.parquet", sw.slopes, sw.fit("y ~ x + g", f"{folder}/part*.csv"), "x")
    assert (
        run(
            "slopes", f"{folder}/part*.parquet", "y ~ x + g", "--variables", "x", "--rows", "-o", tmp_path / "b.parquet"
        )[0]
        == 0
    )
    for name in ("a", "b"):
        written = pl.read_parquet(tmp_path / f"{name}.parquet")
        assert written["rowid"].equals(expected["rowid"])
        np.testing.assert_allclose(written["std_error"], expected["std_error"], rtol=1e-8)
    assert len(list(tmp_path.iterdir())) == 2


@pytest.mark.parametrize("opener", [pl.scan_parquet, lambda path: sw.read(path, stream=True)], ids=["lazy", "file"])
def test_a_changed_file_is_refused(tmp_path, opener):
    data = pl.from_pandas(table())
    data.write_parquet(path := tmp_path / "data.parquet")
    model = sw.fit("y ~ x", opener(path))
    data.with_columns(pl.col("x") + 1e-9).write_parquet(path)
    with refuses("changed since|Cannot read"):
        sw.avg_slopes(model)


@pytest.mark.parametrize("name", ["x", "y", "b", "g", "fw", "firm"])
def test_a_column_that_changed_its_rows_is_refused_but_not_rows_in_another_order(tmp_path, name):
    data = pl.from_pandas(table())
    data.write_ipc(path := tmp_path / "data.arrow")
    current = [data]
    frame = pl.scan_ipc(path).map_batches(lambda _: current[0], projection_pushdown=False, predicate_pushdown=False)
    model = sw.fit("y ~ x + b + g", frame, freq_weights="fw", vcov="~firm")
    before = sw.avg_slopes(model, vcov="unconditional")
    current[0] = data.reverse()
    assert_same(sw.avg_slopes(model, vcov="unconditional"), before)
    current[0] = data.with_columns(pl.col(name).reverse())
    with refuses("changed since"):
        sw.avg_slopes(model, vcov="unconditional")


@pytest.mark.parametrize("kind", ["whole", "stream", "files", "dask"])
@pytest.mark.parametrize(
    ("chunks", "levels"),
    [
        ([["low", "high"], ["low", "mid", "high"]], ["low", "mid", "high"]),
        ([["c"], ["b", "c"], ["a"]], ["a", "b", "c"]),
        ([["z", "a"], ["z", "a"]], ["z", "a"]),
    ],
)
def test_chunks_with_their_own_categories(tmp_path, kind, chunks, levels):
    parts = [
        table(seed=seed).assign(g=pd.Categorical(np.resize(own, 300), own), unused=pd.Categorical([f"u{seed}"] * 300))
        for seed, own in enumerate(chunks)
    ]
    with pq.ParquetWriter(path := tmp_path / "all.pq", pa.Table.from_pandas(parts[0]).schema) as writer:
        for number, part in enumerate(parts):
            writer.write_table(pa.Table.from_pandas(part))
            part.to_parquet(tmp_path / f"{number}.parquet")
    files = f"{tmp_path}/*.parquet"
    data = {"whole": path, "stream": sw.read(path, stream=True), "files": files, "dask": dd.read_parquet(files)}[kind]
    whole = pd.concat(parts).astype({"g": str}).astype({"g": pd.CategoricalDtype(levels)})
    for formula, family in (("y ~ x + g", "logit"), ("g ~ x", "ordered_logit")):
        found, expected = (sw.fit(formula, given, family).coefficients() for given in (data, whole))
        assert found["term"].equals(expected["term"])
        assert_same(found, expected, rtol=1e-6)


def test_a_fit_decodes_its_stream_twice_unless_the_disk_has_no_room(folder, monkeypatch):
    def fitted():
        source = sw.read(folder / "whole.pq", stream=True)
        return sw.fit("y ~ x + g", source).coefficients(), source._passes

    kept, passes = fitted()
    monkeypatch.setattr(stored, "_MOST_BYTES", 0)
    read_again, more = fitted()
    assert passes == 2 < more
    assert_same(kept, read_again, rtol=1e-10)


def test_the_area_under_the_curve_from_rounded_odds_is_close_even_for_rare_events(monkeypatch):
    from sklearn.metrics import roc_auc_score

    rng = np.random.default_rng(0)
    x = rng.normal(size=200_000)
    y = rng.logistic(size=len(x)) < 0.3 * x - 8
    model = sw.fit("y ~ x", pl.DataFrame({"x": x, "y": y}))
    assert model.statistics()["auc"] == pytest.approx(roc_auc_score(y, x), abs=1e-10)
    monkeypatch.setattr(statistics, "_MOST_EXACT_ROWS", 0)
    monkeypatch.setattr(statistics, "_MOST_PARTS", 3)
    assert model.statistics()["auc"] == pytest.approx(roc_auc_score(y, x), abs=2e-5)


def test_sketched_quantiles_are_close_in_rank():
    values = np.random.default_rng(0).lognormal(size=1_000_000)
    sketch = summaries.Distribution.of(values[:1], None)
    for part in np.array_split(values[1:], 12):
        sketch = sketch.sketch_with(summaries.Distribution.of(part, None))
    for probability in (0, 0.01, 0.25, 0.5, 0.99, 1):
        assert abs((values < sketch.quantile(probability, len(values))).mean() - probability) < 1e-4


def test_a_query_that_fails_late_gives_no_smaller_sample(tmp_path):
    (path := tmp_path / "late.csv").write_text("y,x\n" + "0,1\n1,2\n1,1\n0,2\n" * 300_000 + "1,oops\n")
    with refuses("Cannot read the data"):
        sw.fit("y ~ x", pl.scan_csv(path))
