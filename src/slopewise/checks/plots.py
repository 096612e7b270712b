"""The picture of a model's checks."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy import special

from slopewise.arrays import Array
from slopewise.checks.remedies import ORIGINAL
from slopewise.checks.residuals import fitted_values, residual_columns
from slopewise.data.block import OUTCOME, Block
from slopewise.data.sample import thinned
from slopewise.estimates.result import rows_by
from slopewise.present.numerals import label
from slopewise.present.plots import calibration, ranks, style
from slopewise.public.estimates import Estimates
from slopewise.public.model import Model
from slopewise.runtime.parallel import numerics

_MOST_ROWS = 50_000


def _labelled(ax: Axes, title: str, x: str, y: str) -> None:
    ax.set_title(style.text(title, 44), fontsize=10, loc="left")
    ax.set_xlabel(style.text(x, 44), fontsize=10)
    ax.set_ylabel(y, fontsize=10)


def _calibration(ax: Axes, model: Model, block: Block) -> None:
    with numerics():
        fitted, y = fitted_values(model, block), block.columns[OUTCOME]
    observed = model.family.observed(y) if model.family.levels else y[None]
    if len(handles := calibration.draw(ax, model, fitted, observed, block.fit_weights_or_ones())) > 1:
        style.legend([ax], handles, None, is_own=False)
    _labelled(ax, "Calibration", "Predicted, in tenths of the rows", "Observed")


def _residuals(ax: Axes, columns: dict[str, Array]) -> None:
    dots: dict[str, Any] = {"color": style.COLORS[0], "markersize": 3, "rasterized": True}
    if not len(ordered := np.sort(columns["quantile"][np.isfinite(columns["quantile"])])):
        ax.plot(columns["fitted"], columns["pearson"], ".", **dots)
        _labelled(ax, "Residuals", "Fitted", "Pearson residual")
        return
    ax.plot(special.ndtri((np.arange(len(ordered)) + 0.5) / len(ordered)), ordered, ".", **dots)
    calibration.diagonal(ax)
    _labelled(ax, "Distribution", "Normal quantile", "Quantile residual")


def _influence(ax: Axes, distances: Array, is_whole: bool) -> None:
    distances = np.nan_to_num(distances)
    x = np.arange(len(distances))
    ax.vlines(x, 0, distances, color=style.COLORS[0], linewidth=0.8, rasterized=True)
    if is_whole:
        worst = distances.argmax()
        ax.annotate(str(x[worst]), (x[worst], distances[worst]), (3, -3), textcoords="offset points", fontsize=8)
    _labelled(ax, "Influence", "rowid" if is_whole else "Rows chosen at random", "Cook's distance")


def _remedies(ax: Axes, model: Model, effects: Estimates) -> None:
    table = effects.to_polars()
    remedies = table["remedy"].unique(maintain_order=True).to_list()
    keys = [key for key in effects.keys if key != "remedy" and table[key].n_unique() > 1]
    series = table.partition_by(keys, maintain_order=True) if keys else [table]
    for index, own in enumerate(series):
        look: dict[str, Any] = style.series_style(index, len(series)) | {"linestyle": "none"}
        y = np.array([remedies.index(name) for name in own["remedy"]]) + 0.7 * ((index + 0.5) / len(series) - 0.5)
        estimate, low, high = (own[name].to_numpy().astype(float) for name in ("estimate", "conf_low", "conf_high"))
        ax.hlines(y, low, high, color=look["color"], linewidth=1.2)
        shown = effects.meaning.labelled(own.row(0, named=True))
        ax.plot(estimate, y, markersize=4, label=style.text(", ".join(label(shown[key]) for key in keys), 24), **look)
        ax.axvline(estimate[remedies.index(ORIGINAL)], color=look["color"], linewidth=0.6, linestyle=":")
    ax.set_yticks(range(len(remedies)), [style.text(name, 24) for name in remedies])
    ax.invert_yaxis()
    ax.locator_params(axis="x", nbins=4)
    meaning = model.meaning("slopes")
    style.value_axis(ax.xaxis, meaning, 0)
    if keys:
        ax.legend(frameon=False, fontsize=8, loc="upper left", bbox_to_anchor=(1, 1))
    _labelled(ax, effects.meaning.heading, "", "")
    ax.set_xlabel(style.text(style.value_label(meaning), 44), fontsize=10)


def plot_checks(model: Model, effects: Estimates | None, ax: Any) -> Figure:
    count, model = len(model.imputations), model.fits[0]
    rows = model.estimated("This plot")[1].rows
    shown, axes = thinned(rows, _MOST_ROWS), style.panels(3 if effects is None else 4, ax, (5.4, 3.8))
    columns = residual_columns(model, shown.block)
    _calibration(axes[0], model, shown.block)
    _residuals(axes[1], columns)
    if model.predictor.groupings:
        effects_of_groups = model.group_effects()
        first = next(iter(rows_by(effects_of_groups, ["group", "term"]).values()))
        ranks.panel(effects_of_groups, first, axes[2], most_named=20)
    else:
        _influence(axes[2], columns["cooks_distance"], shown is rows)
    for panel in axes[:3] if count else ():  # residuals belong to one completed table
        panel.set_title(f"{panel.get_title('left')}\n(imputation 1 of {count:,})", loc="left", fontsize=10)
    if effects is not None:
        _remedies(axes[3], model, effects)
    return style.figure_of(axes[0])
