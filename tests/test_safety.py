"""Nothing is lost, and nothing leaks."""

import copy
import pickle

import dask.dataframe as dd
import numpy as np
import polars as pl
import pyarrow as pa
import pytest
import statsmodels.formula.api as smf
from sklearn.linear_model import LinearRegression
from support import assert_same, refuses

import slopewise as sw

SECRET = 1234.56789


@pytest.fixture
def private(data):
    """The first row is dropped."""
    data.loc[0, ["x", "z", "g"]] = np.nan, SECRET, "dropped-level"
    return data.assign(remark="private-remark", salary=SECRET)


def assert_discreet(thing):
    pickled = pickle.dumps(thing)
    for secret in (b"private-remark", np.float64(SECRET).tobytes(), str(SECRET).encode()):
        assert secret not in pickled
    return pickle.loads(pickled)


def saved(path, write):
    write(path)
    return path


TABLES = {
    "pandas": lambda data, _: data,
    "polars": lambda data, _: pl.from_pandas(data),
    "arrow": lambda data, _: pa.Table.from_pandas(data),
    "dict": lambda data, _: data.to_dict("list"),
    "csv": lambda data, folder: saved(folder / "a.csv", data.to_csv),
    "stata": lambda data, folder: saved(folder / "a.dta", data.to_stata),
    "streamed csv": lambda data, folder: sw.read(saved(folder / "a.csv", data.to_csv), stream=True),
    "streamed parquet": lambda data, folder: sw.read(saved(folder / "a.pq", data.to_parquet), stream=True),
    "lazy": lambda data, _: pl.from_pandas(data[1:]).lazy(),
    "dask": lambda data, _: dd.from_pandas(data[1:], 2),
}


@pytest.mark.parametrize("kind", TABLES)
def test_a_pickle_holds_only_what_the_fit_used(private, tmp_path, kind):
    model = sw.fit("y ~ x + z + g + C(b)", TABLES[kind](private, tmp_path), sample_weights="pw", vcov="~firm")
    by_remark = sw.avg_slopes(model, "x", by="remark")
    back = assert_discreet(assert_discreet(model))
    assert b"dropped-level" not in pickle.dumps(model)
    for options in ({"by": "g", "vcov": "unconditional"}, {"by": "b", "wts": "pw", "vcov": "~firm"}):
        assert_same(sw.avg_slopes(back, "x", **options), sw.avg_slopes(model, "x", **options))
    for options in ({"by": "h"}, {"wts": "fw"}, {"vcov": "~year"}):
        with refuses("a pickled model keeps only"):
            sw.avg_slopes(back, **options)
    for copied in (copy.copy(model), copy.deepcopy(model)):
        assert_same(sw.avg_slopes(copied, "x", by="remark"), by_remark)


def test_pickled_results_and_foreign_fits_hold_no_other_column(private):
    model = sw.fit("y ~ x * z", private)
    for result in (sw.slopes(model), sw.predictions(model), sw.avg_interactions(model, ["x", "z"])):
        assert_same(assert_discreet(result), result)
    rows = private[1:]
    clustered = smf.logit("y ~ x + g", rows).fit(disp=0, cov_type="cluster", cov_kwds={"groups": rows.firm})
    linear = LinearRegression().fit(rows[["x"]], rows.amount)
    for model in (sw.from_statsmodels(clustered), sw.from_sklearn(linear, rows[["x"]], rows.amount)):
        assert_same(*(sw.avg_slopes(one, vcov="unconditional") for one in (assert_discreet(model), model)))
