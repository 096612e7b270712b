"""Time and ordered levels on the x axis, a moderator's distribution, and comparable steps."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from support import column

import slopewise as sw


@pytest.fixture(scope="module")
def panel():
    rng = np.random.default_rng(3)
    rows = pd.DataFrame({"t": np.tile([-3, -2, -1, 0, 1], 80), "treated": np.repeat([0, 1], 200)})
    rows["income"], rows["age"] = rng.normal(5e4, 9e3, 400), rng.integers(20, 30, 400)
    rows["g"], rows["w"] = rng.choice(list("abc"), 400), rng.integers(1, 4, 400)
    rows["y"] = rows.treated * (rows.t >= 0) + rows.income / 2e4 + rng.normal(size=400)
    rows["won"] = (rows.y > 2.7).astype(int)
    return rows


def ticks(axis):
    return [tick.get_text().replace("\N{MINUS SIGN}", "-") for tick in axis.get_ticklabels()]


def points(ax, marker="o"):
    return next(line for line in ax.lines if line.get_marker() == marker).get_xydata()


def reference(ax):
    return next(line for line in ax.lines if line.get_markerfacecolor() == "white").get_xydata().tolist()


@pytest.mark.parametrize("variables", [["treated", "t"], ["t", "treated"]])
def test_an_event_study_runs_through_time_with_its_reference(panel, variables):
    labels = {"t": "Years since", "treated": ("Group", {0: "Control", 1: "Treated"})}
    model = sw.fit("y ~ treated * C(t, ref=-1)", panel, "linear", labels=labels)
    result = sw.avg_interactions(model, variables)
    (ax,) = result.plot().axes
    means = panel.groupby(["treated", "t"]).y.mean()
    gaps = (means[1] - means[0]).to_numpy()
    np.testing.assert_allclose(points(ax), [[place, gaps[place] - gaps[2]] for place in (0, 1, 3, 4)])
    assert ticks(ax.xaxis) == ["-3", "-2", "-1", "0", "1"] and reference(ax) == [[2, 0]]
    assert ax.get_xlabel().startswith("Years since") and ax.get_title() == "Group: Treated - Control"
    cells = ["ref." if place == 2 else f"{gap - gaps[2]:.3f}" for place, gap in enumerate(gaps)]
    for table in (sw.table(result, stars=False), sw.table(model, "coefficients", variables="treated:t", stars=False)):
        rows = [tuple(line.split()) for line in str(table).splitlines() if line.startswith("  ")]
        assert [row for row in rows if len(row) == 2] == list(zip(ticks(ax.xaxis), cells, strict=True))


@pytest.mark.parametrize(
    "names",
    [
        ["Q32010", "Q42010", "Q12011", "Q22011", "Q32011"],
        ["2010Q3", "2010Q4", "2011Q1", "2011Q2", "2011Q3"],
        ["wave 8", "wave 9", "wave 10", "wave 11", "wave 12"],
        ["<5", "5-9", "10-14", "15-19", "20+"],
        [-1000, -2, -1, 0, 1],
        pd.Categorical(["none", "low", "some", "high", "all"], ["none", "low", "some", "high", "all"], ordered=True),
    ],
    ids=lambda names: str(names[0]),
)
def test_levels_keep_their_order_whichever_is_the_reference(panel, names):
    model = sw.fit(f"won ~ C(when, ref={names[2]!r})", panel.assign(when=pd.Series(names).take(panel.t + 3).array))
    ratios, risks = sw.odds_ratios(model).plot().axes[0], sw.plot_predictions(model, "when", points=True).axes[0]
    assert ticks(ratios.xaxis) == ticks(risks.xaxis) == list(map(str, names)) and reference(ratios) == [[2, 1]]
    shares = np.column_stack([range(5), panel.groupby("t").won.mean()])
    np.testing.assert_allclose(points(risks), shares, atol=1e-7)
    np.testing.assert_allclose(sorted(points(risks, "x").tolist()), shares)


def test_two_groups_are_followed_through_time_and_names_stay_in_a_forest(panel):
    model = sw.fit("y ~ treated * C(t) + g", panel, "linear")
    for figure in (sw.plot_predictions(model, ["t", "treated"]), sw.avg_predictions(model, by=["treated", "t"]).plot()):
        assert figure.axes[0].get_xlabel() == "t"
        assert [line.get_linestyle() for line in figure.axes[0].lines] == ["-", "--"]
    assert sw.avg_slopes(model, "treated", by="t").plot().axes[0].get_xlabel() == "t"
    assert ticks(sw.plot_slopes(model, "g").axes[0].yaxis) == ["g: b - a", "g: c - a"]
    assert len(ticks(sw.plot_comparisons(model, {"t": "sequential"}).axes[0].yaxis)) == 4


def test_a_moderators_distribution_is_of_the_weighted_rows_asked_about(panel):
    model = sw.fit("won ~ treated * (age + C(t) + g)", panel, freq_weights="w")
    for name in ("age", "t"):
        (strip,) = sw.plot_comparisons(model, "treated", name, where="g == 'a'").axes[0].child_axes
        heights = np.array([bar.get_height() for bar in strip.patches])
        expected = panel[panel.g == "a"].groupby(name).w.sum()
        np.testing.assert_allclose(heights / heights.sum(), expected / expected.sum())
    share = panel.w[panel.g == "a"].sum() / panel.w.sum()
    assert ticks(sw.plot_slopes(model, "age", "g").axes[0].yaxis)[0] == f"a ({share:.0%} of rows)"


def test_only_the_picture_is_on_comparable_steps(panel):
    model, sd = sw.fit("won ~ income + treated", panel), float(f"{panel.income.std():.2g}")
    for plot, ask, drawn in [
        (sw.plot_slopes, sw.avg_slopes, column(sw.avg_slopes(model)) * [sd, 1]),
        (sw.plot_comparisons, sw.avg_comparisons, column(sw.avg_comparisons(model, {"income": sd, "treated": None}))),
    ]:
        figure = plot(model)
        np.testing.assert_allclose(points(figure.axes[0])[:, 0], drawn)
        assert f"{sd:,.0f} (1 SD)" in ticks(figure.axes[0].yaxis)[0]
        for kept in (figure.estimates, plot(model, draw=False)):
            np.testing.assert_array_equal(column(kept), column(ask(model)))
    chosen = sw.plot_comparisons(model, {"income": 100, "treated": None}).axes[0]
    assert ticks(chosen.yaxis) == ["income: +100", "treated: 1 - 0"]
    assert points(sw.plot_slopes(model, "income").axes[0])[0, 0] == column(sw.avg_slopes(model))[0]


def test_a_finished_step_of_one_gets_its_own_axis(panel):
    result = sw.odds_ratios(sw.fit("won ~ income + treated + age", panel))
    shared, own = result.plot().axes
    assert (ticks(shared.yaxis), ticks(own.yaxis)) == (["treated: 1 - 0", "age: +1"], ["income: +1"])
    assert points(own)[0, 0] == column(result)[0]
    assert len(points(result.plot(Figure().subplots()).axes[0])) == 3


def test_a_table_sets_differences_beside_their_effects_with_each_groups_rows(panel):
    models = {name: sw.fit("won ~ g + age", panel, where=where) for name, where in [("A", "t < 0"), ("B", "t >= 0")]}
    both = sw.compare_models(models)
    gaps = sw.hypotheses(both, "pairwise", by=["term", "contrast"])
    rows = {line.split()[0]: line.split()[1:] for line in str(sw.table([both, gaps], stars=False)).splitlines()}
    first, second = (column(sw.avg_slopes(model))[0] for model in models.values())
    assert rows["b"] == [f"{value:.3f}" for value in (first, second, second - first)]
    assert rows["N"] == ["240", "160"]


def test_a_table_with_fixed_effects_says_only_what_bears_on_its_rows(panel):
    firms = panel.assign(firm=panel.index // 20)
    model = sw.fit("log(income) ~ C(t, ref=-1) + C(firm)", firms, "linear", vcov="~firm")
    text = str(sw.table(model, "coefficients"))
    assert "log scale of income" in text and "Intercept" not in text and "single cluster" not in text
    text = str(sw.table(model, "coefficients", variables=["Intercept", "t"]))
    assert "Intercept" in text and "single cluster" in text
