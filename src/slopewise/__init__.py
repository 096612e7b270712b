"""slopewise says what a logistic regression, or another nonlinear model, means: in probabilities."""

import importlib
from typing import TYPE_CHECKING, Any

from slopewise.release import __version__ as __version__
from slopewise.runtime.forks import fork_guarded

if TYPE_CHECKING:
    from slopewise.builders.coefficients import from_coefficients
    from slopewise.builders.fit import fit
    from slopewise.builders.function import from_function
    from slopewise.builders.load import load
    from slopewise.builders.sklearn.adapter import from_sklearn
    from slopewise.builders.statsmodels.adapter import from_statsmodels
    from slopewise.checks.check import check
    from slopewise.checks.johnson_neyman import johnson_neyman
    from slopewise.checks.likelihood_ratio import lr_test
    from slopewise.checks.residuals import residuals
    from slopewise.errors import SlopewiseError
    from slopewise.inference.vcov import Bootstrap, Simulation
    from slopewise.public.estimates import Estimates
    from slopewise.public.exposure import Exposure
    from slopewise.public.model import Model
    from slopewise.public.table import Table
    from slopewise.questions.changes import changes
    from slopewise.questions.compare_models import compare_models
    from slopewise.questions.curve import LogisticCurve
    from slopewise.questions.effects import avg_comparisons, avg_slopes, comparisons, slopes
    from slopewise.questions.exposure import exposure
    from slopewise.questions.grids import datagrid
    from slopewise.questions.hypotheses import hypotheses
    from slopewise.questions.interactions import avg_interactions, interactions
    from slopewise.questions.midpoint import midpoint
    from slopewise.questions.options import Options
    from slopewise.questions.predictions import avg_predictions, predictions
    from slopewise.questions.ratios import odds_ratios, percent_changes
    from slopewise.questions.sink import sink_rows
    from slopewise.questions.steepest import max_slopes
    from slopewise.sampling.survey import Survey
    from slopewise.sources.files import read
    from slopewise.views.curves import plot_curve
    from slopewise.views.interactions import plot_interactions
    from slopewise.views.profiles import plot_comparisons, plot_predictions, plot_slopes
    from slopewise.views.report import report
    from slopewise.views.table import table

# Each name is loaded on first use: imports take longer than most jobs, and the command line must start before them.
_MODULES = {
    "Bootstrap": "inference.vcov",
    "Estimates": "public.estimates",
    "Exposure": "public.exposure",
    "LogisticCurve": "questions.curve",
    "Model": "public.model",
    "Options": "questions.options",
    "Simulation": "inference.vcov",
    "SlopewiseError": "errors",
    "Survey": "sampling.survey",
    "Table": "public.table",
    "avg_comparisons": "questions.effects",
    "avg_interactions": "questions.interactions",
    "avg_predictions": "questions.predictions",
    "avg_slopes": "questions.effects",
    "changes": "questions.changes",
    "check": "checks.check",
    "compare_models": "questions.compare_models",
    "comparisons": "questions.effects",
    "datagrid": "questions.grids",
    "exposure": "questions.exposure",
    "fit": "builders.fit",
    "from_coefficients": "builders.coefficients",
    "from_function": "builders.function",
    "from_sklearn": "builders.sklearn.adapter",
    "from_statsmodels": "builders.statsmodels.adapter",
    "hypotheses": "questions.hypotheses",
    "interactions": "questions.interactions",
    "johnson_neyman": "checks.johnson_neyman",
    "load": "builders.load",
    "lr_test": "checks.likelihood_ratio",
    "max_slopes": "questions.steepest",
    "midpoint": "questions.midpoint",
    "odds_ratios": "questions.ratios",
    "percent_changes": "questions.ratios",
    "plot_comparisons": "views.profiles",
    "plot_curve": "views.curves",
    "plot_interactions": "views.interactions",
    "plot_predictions": "views.profiles",
    "plot_slopes": "views.profiles",
    "predictions": "questions.predictions",
    "read": "sources.files",
    "report": "views.report",
    "residuals": "checks.residuals",
    "sink_rows": "questions.sink",
    "slopes": "questions.effects",
    "table": "views.table",
}

__all__ = [
    "Bootstrap", "Estimates", "Exposure", "LogisticCurve", "Model", "Options", "Simulation", "SlopewiseError", "Survey",
    "Table",
    "avg_comparisons", "avg_interactions", "avg_predictions", "avg_slopes", "changes", "check", "compare_models",
    "comparisons", "datagrid", "exposure", "fit", "from_coefficients", "from_function", "from_sklearn",
    "from_statsmodels", "hypotheses", "interactions", "johnson_neyman", "load", "lr_test", "max_slopes", "midpoint",
    "odds_ratios", "percent_changes", "plot_comparisons", "plot_curve", "plot_interactions", "plot_predictions",
    "plot_slopes", "predictions", "read", "report", "residuals", "sink_rows", "slopes", "table",
]  # fmt: skip


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'slopewise' has no attribute {name!r}")
    found = getattr(importlib.import_module(f"slopewise.{_MODULES[name]}"), name)
    if not isinstance(found, type):
        from slopewise.questions.signatures import spell_out

        found = fork_guarded(found)
        spell_out(found)
        found.__module__ = __name__  # where pickle looks for it
    return globals().setdefault(name, found)


def __dir__() -> list[str]:
    return __all__
