"""slopewise says what a logistic regression, or another nonlinear model, means: in probabilities."""

import importlib
from typing import TYPE_CHECKING, Any

from slopewise.builders import pickling  # noqa: F401
from slopewise.builders.coefficients import from_coefficients
from slopewise.builders.fit import fit
from slopewise.errors import SlopewiseError
from slopewise.estimates.result import Estimates
from slopewise.inference.resampling import Bootstrap, Simulation
from slopewise.model import Model
from slopewise.questions.changes import changes
from slopewise.questions.compare_models import compare_models
from slopewise.questions.curve import LogisticCurve
from slopewise.questions.effects import avg_comparisons, avg_slopes, comparisons, slopes
from slopewise.questions.grids import datagrid
from slopewise.questions.hypotheses import hypotheses
from slopewise.questions.interactions import avg_interactions, interactions
from slopewise.questions.midpoint import midpoint
from slopewise.questions.options import Options
from slopewise.questions.predictions import avg_predictions, predictions
from slopewise.questions.ratios import odds_ratios, percent_changes
from slopewise.questions.sink import sink_rows
from slopewise.questions.steepest import max_slopes
from slopewise.sources.files import read

if TYPE_CHECKING:
    from slopewise.builders.sklearn.adapter import from_sklearn
    from slopewise.builders.statsmodels.adapter import from_statsmodels
    from slopewise.present.plots.curves import plot_curve
    from slopewise.present.plots.interactions import plot_interactions
    from slopewise.present.plots.profiles import plot_comparisons, plot_predictions, plot_slopes
    from slopewise.present.report import report

__version__ = "0.1.0"

# Loaded on first use, because matplotlib alone takes longer to import than most jobs take to run.
_ON_FIRST_USE = {
    "from_sklearn": "builders.sklearn.adapter",
    "from_statsmodels": "builders.statsmodels.adapter",
    "plot_comparisons": "present.plots.profiles",
    "plot_curve": "present.plots.curves",
    "plot_interactions": "present.plots.interactions",
    "plot_predictions": "present.plots.profiles",
    "plot_slopes": "present.plots.profiles",
    "report": "present.report",
}

__all__ = [
    "Bootstrap", "Estimates", "LogisticCurve", "Model", "Options", "Simulation", "SlopewiseError", "avg_comparisons",
    "avg_interactions", "avg_predictions", "avg_slopes", "changes", "compare_models", "comparisons", "datagrid", "fit",
    "from_coefficients", "from_sklearn", "from_statsmodels", "hypotheses", "interactions", "max_slopes", "midpoint",
    "odds_ratios", "percent_changes", "plot_comparisons", "plot_curve", "plot_interactions", "plot_predictions",
    "plot_slopes", "predictions", "read", "report", "sink_rows", "slopes",
]  # fmt: skip


def __getattr__(name: str) -> Any:
    if name not in _ON_FIRST_USE:
        raise AttributeError(f"module 'slopewise' has no attribute {name!r}")
    return getattr(importlib.import_module(f"slopewise.{_ON_FIRST_USE[name]}"), name)


def __dir__() -> list[str]:
    return __all__
