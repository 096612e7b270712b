"""Observed against predicted outcomes."""

import numpy as np
from matplotlib.figure import Figure

from slopewise.present.numerals import label
from slopewise.present.plots import style
from slopewise.public.model import Model
from slopewise.questions.predictions import predictions
from slopewise.views.observed import Observed


def plot_calibration(model: Model) -> Figure:
    seen, (ax,), handles = Observed.of(model), style.panels(1, None), {}
    predicted = predictions(model, newdata=seen.rows, vcov=False)["estimate"].to_numpy().reshape(seen.outcomes.shape)
    for index, (level, x, y) in enumerate(zip(model.family.levels or (None,), predicted, seen.outcomes, strict=True)):
        look = style.series_style(index, len(predicted))
        (handles[label(model.labels.level(model.outcome.key, level))],) = ax.plot(
            *seen.binned(x, y), markersize=5, linewidth=0.8, **look
        )
    ends = np.array([ax.get_xlim(), ax.get_ylim()])
    ax.plot(*[[ends.min(), ends.max()]] * 2, color=style.GREY, linewidth=0.8, zorder=1)
    meaning = model.meaning("predictions")
    ax.set_xlabel(style.text(f"Predicted {meaning.event if meaning.is_expectation else meaning.noun}", 44), fontsize=10)
    ax.set_ylabel("Observed share" if model.is_probability() else "Observed mean", fontsize=10)
    for axis in (ax.xaxis, ax.yaxis) if model.is_probability() else ():
        style.as_percent(axis)
    if len(handles) > 1:
        style.legend([ax], handles, None, is_own=True)
    return style.figure_of(ax)
