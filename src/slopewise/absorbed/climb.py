"""Newton's method over the slopes and the effects together, and the rows that it shows to be separated."""

import dataclasses
import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from slopewise.absorbed.information import Information, Weighted
from slopewise.absorbed.panel import Panel, nothing_left, open_sides
from slopewise.absorbed.parts import Parts
from slopewise.arrays import Array
from slopewise.errors import SlopewiseError
from slopewise.families.base import Contributions, Family

_STEPS = 200
_SETTLED = 1e-7  # the most that a last step moves any linear predictor, for each thousand rows
_LONGEST = 5.0  # and the most that any step does
_RUNNING = 1e-2  # the least that a step moves a row which may be separated
LEAST_LOG_ALPHA = -13.0


def _linearised(panel: Panel, rows: Contributions) -> tuple[Weighted, Array | None]:
    """An ancillary's cross-derivative with eta is carried as one more column of X, which gives the same information.

    With it comes what that leaves of the ancillary's own curvature, (rows,).
    """
    weights = np.maximum(rows.curvature[0, 0], 1e-300)
    if len(rows.score) == 1:
        return Weighted(panel.dummies, panel.columns, weights), None
    column = rows.curvature[0, 1] / weights
    beyond = rows.curvature[1, 1] - weights * column**2
    return Weighted(panel.dummies, np.column_stack([panel.columns, column]), weights), beyond


@dataclass(frozen=True, eq=False)
class Point(Weighted):
    """Some rows at the estimate. Their weights are the likelihood's curvature in eta."""

    panel: Panel
    eta: Array  # (rows,)
    scores: Array  # (rows,): in eta
    ancillary_scores: Array | None = None  # (rows,)
    ancillary_curvature: Array | None = None  # (rows,): beyond what its column gives


@dataclass(frozen=True, eq=False)
class Peak:
    family: Family
    parameters: Array
    information: Information
    objective: float = np.nan  # unless it is of least squares
    last_step: Array | None = None  # (parameters,): to them, from where the information was taken

    def point(self, panel: Panel) -> Point:
        if self.last_step is None:
            eta, columns = panel.eta(self.parameters), panel.columns
            if self.information.slopes > columns.shape[1]:
                columns = np.pad(columns, [(0, 0), (0, 1)])
            return Point(panel.dummies, columns, panel.weights, panel, eta, (panel.y - eta) * panel.weights)
        # The scores follow the last step linearly, so that they sum to zero and agree with the information.
        before, change = self.parameters - self.last_step, panel.changes(self.last_step)
        eta = panel.eta(before)
        rows = panel.contributions(self.family, eta, _ancillary(panel, before))
        own, beyond = _linearised(panel, rows)
        scores, ancillary = rows.score[0] - own.weights * change, None
        if beyond is not None:
            ancillary = rows.score[1] - rows.curvature[0, 1] * change
        return Point(own.dummies, own.columns, own.weights, panel, eta + change, scores, ancillary, beyond)

    def with_idle_slope(self, value: float) -> "Peak":
        """With a last slope that is in no likelihood, as the smearing factor is not."""
        parameters = np.insert(self.parameters, self.information.slopes, value)
        return Peak(self.family, parameters, self.information.widened(is_kept=False))


def _ancillary(panel: Panel, parameters: Array) -> Array:
    return parameters[panel.columns.shape[1] : -panel.dummies.size]


def _outward(family: Family, step: Array, panel: Panel) -> Array:
    """(rows,): how far the step moves each towards the side on which its likelihood rises without end."""
    return panel.changes(step) * open_sides(family, panel.y)


class Runaway(NamedTuple):
    family: Family
    step: Array  # (parameters,): it moves outward the rows that are predicted perfectly
    escape: Array  # (parameters,): it moves no others

    def others(self, panel: Panel) -> Panel | None:
        return panel.where(_outward(self.family, self.step, panel) <= _RUNNING)


def _largest(panels: Parts[Panel], visit: Callable[[Panel], Array]) -> Array:
    maximum: Any = np.maximum
    return panels.reduce(visit, maximum)


def magnitudes(panels: Parts[Panel]) -> Array:
    """(columns,): the largest in each."""
    return _largest(panels, lambda panel: np.abs(panel.columns).max(axis=0, initial=0))


def _itself(panel: Panel) -> Weighted:
    return panel


def _runaway(panels: Parts[Panel], family: Family, step: Array, count: int) -> Runaway | None:
    """Proves that a step is a way to infinity: made to move no other row, it still moves the running ones outward."""

    def extremes(panel: Panel) -> Array:
        outward, change = _outward(family, step, panel), np.abs(panel.changes(step))
        is_other = outward <= _RUNNING
        return np.array([outward.max(initial=0), change[is_other].max(initial=0), is_other.any()])

    furthest, of_others, has_others = _largest(panels, extremes)
    if furthest <= _RUNNING or of_others > 1e-3:
        return None
    if not has_others:
        raise nothing_left()

    def unweighted(panel: Panel) -> Panel | None:
        others = Runaway(family, step, step).others(panel)
        return others and dataclasses.replace(others, weights=np.ones(len(others.y)))

    escape = (
        step - Information.with_regression(panels.mapped(unweighted), _itself, lambda panel: panel.changes(step))[1]
    )
    escape[:count] *= np.abs(escape[:count]) * magnitudes(panels) > 1e-7
    escape[count:] *= np.abs(escape[count:]) > 1e-7

    def least(panel: Panel) -> float:
        return _outward(family, escape, panel)[_outward(family, step, panel) > _RUNNING].min(initial=np.inf)

    return Runaway(family, step, escape) if panels.reduce(least, min) > 5e-3 else None


def start(panels: Parts[Panel], family: Family) -> tuple[Information, Array]:
    """The information of least squares, and (parameters,) for a family with no ancillary."""

    def rough(panel: Panel) -> Array:
        return np.reshape(family.starts(panel.y, panel.weights)[0][0], -1) - panel.offset

    if family.link is not None or family.is_least_squares:
        return Information.with_regression(panels, _itself, rough)
    # With a log link, one factor's effects have a closed form, which spares Newton's method a step for each e-fold.
    information = Information.of(panels, _itself)
    effects = np.zeros(information.effects.size)
    observed = panels.reduce(lambda panel: panel.dummies.part_sums(panel.y * panel.weights)).total()

    def expected(panel: Panel) -> Any:
        return panel.dummies.part_sums(np.exp(panel.offset + panel.dummies.times(effects)) * panel.weights)

    for span in information.effects.spans:
        effects[span] = np.where(observed > 0, np.log(observed / panels.reduce(expected).total()), 0)[span]
    return information, np.concatenate([np.zeros(information.slopes), effects])


def _no_convergence() -> SlopewiseError:
    return SlopewiseError(
        "The fit with fixed effects did not converge. Predictors may separate the outcomes within groups: drop terms, "
        "or absorb fewer factors."
    )


def _derivatives(family: Family, parameters: Array, explained: Array, panel: Panel) -> tuple[Any, ...]:
    """The objective; and for [X - D explained, D], the scores, the information, and an ancillary's remainder."""
    rows = panel.contributions(family, panel.eta(parameters), _ancillary(panel, parameters))
    own, beyond = _linearised(panel, rows)
    within = Weighted(own.dummies, own.less(explained), own.weights)
    of_slopes, of_effects = within.sums(rows.score[0])
    if beyond is not None:
        of_slopes[-1] += rows.score[1].sum() - own.columns[:, -1] @ rows.score[0]
    return rows.objective.sum(), of_slopes, of_effects, within.information_sums(), 0 if beyond is None else beyond.sum()


def _newton(before: Information, derivatives: tuple[Any, ...]) -> tuple[Information, Array]:
    """The information, and the step, (parameters,). The `derivatives` took their `explained` from the one before."""
    objective, of_slopes, of_effects, sums, beyond = derivatives
    if not np.isfinite(objective + sums[-1].sum() + beyond):
        raise _no_convergence()
    information, of_effects = before.updated(sums), of_effects.total()
    information.gram[-1, -1] += beyond
    of_slopes = of_slopes - of_effects @ (information.explained - before.explained)
    return information, information.original(information.solve(np.concatenate([of_slopes, of_effects])))


def _reach(family: Family, step: Array, panel: Panel) -> Array:
    """The most that the step moves any row; and any whose likelihood feels it, as one far out on its side does not."""
    change = panel.changes(step)
    moved = max(change.max(initial=0), -change.min(initial=0))
    if moved <= _LONGEST:  # then it does not matter which
        return np.array([moved, 0])
    return np.array([moved, np.abs(change[change * open_sides(family, panel.y) <= 0]).max(initial=0)])


def climb(panels: Parts[Panel], family: Family, parameters: Array, near: Information, weight: float) -> Peak | Runaway:
    """From (parameters,), and the information under other weights, which says what columns count.

    `weight` is that of all the rows. It stops early if an ancillary's logarithm dives.
    """
    count, information = near.slopes, near
    ancillary = slice(count, -near.effects.size)
    if has_ancillary := len(parameters) > near.size:
        information = near.widened(is_kept=True)
    found = panels.reduce(functools.partial(_derivatives, family, parameters, information.explained))
    for number in range(_STEPS):
        objective, (information, step) = float(found[0]), _newton(information, found)
        del found
        reach = _largest(panels, functools.partial(_reach, family, step))
        moved, felt = np.maximum(reach, 2.5 * np.abs(step[ancillary]).max(initial=0))
        if (
            moved < _SETTLED * np.clip(panels.rows.size / 1e3, 1, 1e3)
            or (parameters[ancillary] < LEAST_LOG_ALPHA).any()
        ):
            return Peak(family, parameters + step, information, objective, step)
        if number >= 5 and not has_ancillary and (runaway := _runaway(panels, family, step, count)):
            return runaway
        length = min(1.0, _LONGEST / max(felt, 1e-300))
        for _ in range(40):
            trial = parameters + length * step
            found = panels.reduce(functools.partial(_derivatives, family, trial, information.explained))
            if found[0] >= objective - 1e-11 * abs(objective) - 1e-11 * weight:
                break
            length /= 2
        else:
            break
        parameters = trial
    raise _no_convergence()
