"""Observed against predicted outcomes."""

from matplotlib.figure import Figure

from slopewise.present.plots import calibration, style
from slopewise.public.model import Model
from slopewise.questions.predictions import predictions
from slopewise.views.observed import Observed


def plot_calibration(model: Model) -> Figure:
    seen, (ax,), meaning = Observed.of(model), style.panels(1, None), model.meaning("predictions")
    predicted = predictions(model, newdata=seen.rows, vcov=False)["estimate"].to_numpy().reshape(seen.outcomes.shape)
    handles = calibration.draw(ax, model, predicted, seen.outcomes, seen.weights)
    ax.set_xlabel(style.text(f"Predicted {meaning.event if meaning.is_expectation else meaning.noun}", 44), fontsize=10)
    ax.set_ylabel("Observed share" if model.is_probability() else "Observed mean", fontsize=10)
    if len(handles) > 1:
        style.legend([ax], handles, None, is_own=True)
    return style.figure_of(ax)
