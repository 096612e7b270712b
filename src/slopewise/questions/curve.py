"""The three-parameter logistic curve."""

import numbers
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl
from scipy.special import expit

from slopewise.arrays import Array
from slopewise.errors import SlopewiseError, counted
from slopewise.estimates.gradients import Gradients
from slopewise.estimates.meaning import Meaning
from slopewise.estimates.numbers import Numbers, check_conf_level
from slopewise.estimates.spread import DeltaMethod
from slopewise.estimates.variance import SumOfSquares
from slopewise.notes import Note, Topic
from slopewise.public.estimates import Estimates

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


def _complete(x: Any, y: Any) -> tuple[Array, Array, int]:
    try:
        pairs = np.array([np.asarray(x, dtype=float), np.asarray(y, dtype=float)])
    except (TypeError, ValueError):
        pairs = np.empty(0)
    if pairs.ndim != 2 or np.isinf(pairs).any():
        raise SlopewiseError("x and y must be two equally long lists of finite numbers. Check them.")
    kept = pairs[:, ~np.isnan(pairs).any(axis=0)]
    if kept.shape[1] < 4 or len(np.unique(kept[0])) < 3 or np.ptp(kept[1]) == 0:
        raise SlopewiseError("A curve with three parameters needs four points, three values of x, and a y that varies.")
    return kept[0], kept[1], pairs.shape[1] - kept.shape[1]


@dataclass(frozen=True)
class LogisticCurve:
    """`upper / (1 + exp(-slope * (x - mid)))`. Call it with a number or an array."""

    slope: float
    mid: float
    upper: float = 1

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if not isinstance(value, numbers.Real) or not np.isfinite(float(value)):
                raise SlopewiseError(f"The curve's {name} is {value!r}. Give a finite number.")

    def _index(self, x: Any) -> Array:
        return self.slope * (np.asarray(x, dtype=float) - self.mid)

    def __call__(self, x: Any) -> Any:
        return self.upper * expit(self._index(x))

    def derivative(self, x: Any) -> Any:
        """The curve's slope at `x`."""
        return self.slope * self(x) * expit(-self._index(x))

    @property
    def max_slope(self) -> float:
        """The slope at `mid`, where it is steepest: `upper * slope / 4`."""
        return self.upper * self.slope / 4

    def plot(self, ax: "Axes | None" = None) -> "Figure":
        """The curve with its midpoint and tangent, and its derivative beside it."""
        from slopewise.present.plots import tangents

        x = self.mid + np.linspace(-6, 6, 201) / abs(self.slope or 1)
        return tangents.plot_logistic(x, self(x), self.derivative(x), ax)

    def _gradient(self, x: Array) -> Array:
        density = self(x) * expit(-self._index(x))
        return np.column_stack([density * (x - self.mid), -density * self.slope, expit(self._index(x))])

    @classmethod
    def fit(cls, x: Any, y: Any, *, conf_level: float = 0.95) -> Estimates:
        """Least-squares estimates of `slope`, `mid` and `upper`."""
        from scipy.optimize import least_squares

        x, y, dropped = _complete(x, y)
        center, spread, height = x.mean(), x.std(), y[np.abs(y).argmax()]
        u, v = (x - center) / spread, y / height
        rough = np.clip(v / 1.05, 0.01, None)
        slope, intercept = np.polyfit(u, np.log(rough / (1 - rough)), 1)
        start = [slope, np.clip(-intercept / (slope or 1), -3, 3), 1.05]
        found = least_squares(
            lambda p: cls(*p)(u) - v, start, lambda p: cls(*p)._gradient(u), xtol=1e-14, ftol=1e-15, gtol=1e-14
        )
        if not found.success or np.linalg.cond(found.jac) > 1e6:
            raise SlopewiseError(
                "The points do not settle a logistic curve: they show no rise, or no levelling off. "
                "Add points from the flat ends, or fit a simpler model."
            )
        units, dof = np.array([1 / spread, spread, height]), len(x) - 3
        root = np.linalg.inv(np.linalg.qr(found.jac, mode="r")) * np.sqrt(2 * found.cost / dof) * units[:, None]
        estimates = Numbers(
            found.x * units + [0, center, 0],
            DeltaMethod(Gradients(root), SumOfSquares(np.ones(3), dof)),
            check_conf_level(conf_level),
        )
        meaning = Meaning("curve", "y", profile=f"fitted to {counted(len(x), 'point')}", errors="least squares")
        notes = (
            [Note(Topic.DROPPED_ROWS, f"Dropped {counted(dropped, 'point')} with missing values.")] if dropped else []
        )
        return Estimates.of([pl.Series("term", ["slope", "mid", "upper"])], estimates, meaning, notes)
