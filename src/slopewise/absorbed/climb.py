"""Newton's method over the slopes and the effects together, and the rows that it shows to be separated."""

import dataclasses
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from slopewise.absorbed.factors import Dummies
from slopewise.absorbed.information import Information
from slopewise.arrays import Array
from slopewise.data.block import spans
from slopewise.errors import SlopewiseError
from slopewise.families.base import Contributions, Family

_STEPS = 200
_SETTLED = 1e-7  # the most that a last step moves any linear predictor, for each thousand rows
_LONGEST = 5.0  # and the most that any step does
LEAST_LOG_ALPHA = -13.0


@dataclass(frozen=True, eq=False)
class Panel:
    """The rows of a fit, as arrays."""

    dummies: Dummies
    columns: Array  # (rows, columns): X
    offset: Array  # (rows,)
    y: Array  # (rows,)
    weights: Array  # (rows,): counts times sampling weights

    def take(self, rows: Array) -> "Panel":
        return Panel(self.dummies.take(rows), self.columns[rows], self.offset[rows], self.y[rows], self.weights[rows])

    def changes(self, parameters: Array) -> Array:
        """Of eta: (parameters, ...) to (rows, ...)."""
        effects = parameters[-self.dummies.size :]
        return self.columns @ parameters[: self.columns.shape[1]] + self.dummies.times(effects)

    def contributions(self, family: Family, eta: Array, ancillary: Array) -> Contributions:
        """Of all the observations in each row. `eta` is (rows,), and `ancillary` holds one parameter or none."""
        count, size = 1 + len(ancillary), len(eta)
        found = Contributions(np.empty(size), np.empty((count, size)), np.empty((count, count, size)))
        for span in spans(size, 1 << 15):
            own = family.contributions([eta[None, span], *ancillary.reshape(-1, 1, 1)], self.y[span])
            for part, whole in zip(own, found, strict=True):
                np.multiply(part, self.weights[span], out=whole[..., span])
        return found


class Point(NamedTuple):
    """The likelihood's derivatives at some parameters."""

    parameters: Array
    eta: Array  # (rows,)
    objective: float
    scores: Array  # (rows,): in eta
    ancillary_scores: Array  # (ancillaries, rows): what `within` times those leaves of the scores in the ancillaries
    information: Information
    ancillary_information: Array | None = None  # (rows,): each one's part of the last entry of `gram`


def linearised(
    panel: Panel, parameters: Array, eta: Array, rows: Contributions, kept: Array, known: Information | None = None
) -> Point:
    """An ancillary's cross-derivative with eta is carried as one more column of X, which gives the same information."""
    weights, objective = np.maximum(rows.curvature[0, 0], 1e-300), float(rows.objective.sum())
    if len(rows.score) == 1:
        information = known or Information.of(panel.dummies, weights, panel.columns, kept)
        return Point(parameters, eta, objective, rows.score[0], rows.score[1:], information)
    column = rows.curvature[0, 1] / weights
    kept = np.append(kept, panel.columns.shape[1])
    information = Information.of(panel.dummies, weights, np.column_stack([panel.columns, column]), kept)
    beyond = rows.curvature[1, 1] - weights * column**2
    information.gram[-1, -1] += beyond.sum()
    left, own = rows.score[1:] - column * rows.score[0], beyond + weights * information.within[:, -1] ** 2
    return Point(parameters, eta, objective, rows.score[0], left, information, own)


class Runaway(NamedTuple):
    rows: Array  # (rows,): true for those that it predicts perfectly
    escape: Array  # (parameters,)


def open_sides(family: Family, y: Array) -> Array:
    """(rows,): the way, -1 or 1, in which each row's likelihood rises without end; 0 where it has a peak."""
    sides = np.zeros(len(y))
    for boundary in family.boundaries:
        if boundary.equation == 0:
            sides[boundary.suits.hold(y)] = boundary.direction[0]
    return sides


def perfect_groups(dummies: Dummies, sides: Array, is_used: Array) -> tuple[Array, Array]:
    """The push of each group whose rows all rise one way, (effects,), and the used (rows,) in no such group.

    Without those rows other groups may be found, whose push is weaker.
    """
    pushes, is_left, strength = np.zeros(dummies.size), is_used.copy(), 1.0
    while sides.any():
        totals, counts = dummies.sums(sides * is_left), dummies.sums(is_left.astype(float))
        if not (is_perfect := (counts > 0) & (np.abs(totals) == counts)).any():
            break
        pushes[is_perfect] = strength * np.sign(totals[is_perfect])
        is_left &= dummies.times(is_perfect.astype(float)) == 0
        strength = max(strength / (len(dummies.places) + 1), 1e-300)
    return pushes, is_left


def _runaway(panel: Panel, sides: Array, step: Array, change: Array) -> Runaway | None:
    """Proves that a step is a way to infinity: made to move no other row, it still moves the running ones outward."""
    is_running = change * sides > 1e-2
    if not is_running.any() or np.abs(change[~is_running]).max(initial=0) > 1e-3:
        return None
    if is_running.all():
        return Runaway(is_running, step)
    others, count = panel.take(np.flatnonzero(~is_running)), panel.columns.shape[1]
    information = Information.of(others.dummies, np.ones(len(others.y)), others.columns)
    escape = step - information.original(information.solve(information.sums(change[~is_running])))
    escape[:count] *= np.abs(escape[:count]) * np.abs(panel.columns).max(axis=0) > 1e-7
    escape[count:] *= np.abs(escape[count:]) > 1e-7
    return Runaway(is_running, escape) if (panel.changes(escape) * sides)[is_running].min() > 5e-3 else None


def start(panel: Panel, family: Family, information: Information) -> Array:
    """(parameters,), for a family with no ancillary. `information` is that of least squares."""
    count = panel.columns.shape[1]
    if family.link is not None or family.is_least_squares:
        rough = np.reshape(family.starts(panel.y, panel.weights)[0][0], -1) - panel.offset
        return information.original(information.solve(information.sums(rough * panel.weights)))
    # With a log link, one factor's effects have a closed form, which spares Newton's method a step for each e-fold.
    effects, observed = np.zeros(panel.dummies.size), panel.dummies.sums(panel.y * panel.weights)
    for span in panel.dummies.spans:
        expected = panel.dummies.sums(np.exp(panel.offset + panel.dummies.times(effects)) * panel.weights)[span]
        effects[span] = np.where(observed[span] > 0, np.log(observed[span] / expected), 0)
    return np.concatenate([np.zeros(count), effects])


def _no_convergence() -> SlopewiseError:
    return SlopewiseError(
        "The fit with fixed effects did not converge. Predictors may separate the outcomes within groups: drop terms, "
        "or absorb fewer factors."
    )


def climb(panel: Panel, family: Family, parameters: Array, kept: Array) -> Point | Runaway:
    """From (parameters,), in which only the columns `kept` count. It stops early if an ancillary's logarithm dives."""
    ancillary, sides = slice(panel.columns.shape[1], -panel.dummies.size), open_sides(family, panel.y)
    eta = panel.offset + panel.changes(parameters)
    rows, slack = panel.contributions(family, eta, parameters[ancillary]), 1e-11 * panel.weights.sum()
    for number in range(_STEPS):
        if not np.isfinite(rows.objective.sum() + rows.curvature.sum()):
            break
        at = linearised(panel, parameters, eta, rows, kept)
        sums = at.information.sums(at.scores)
        sums[ancillary] += at.ancillary_scores.sum(axis=1)
        step = at.information.original(at.information.solve(sums))
        change = panel.changes(step)
        moved = max(change.max(), -change.min(), 2.5 * np.abs(step[ancillary]).max(initial=0))
        if moved < _SETTLED * np.clip(len(eta) / 1e3, 1, 1e3) or (parameters[ancillary] < LEAST_LOG_ALPHA).any():
            scores = at.scores - at.information.effects.weights * change
            return at._replace(parameters=parameters + step, eta=eta + change, scores=scores)
        if number >= 5 and not len(step[ancillary]) and (found := _runaway(panel, sides, step, change)):
            return found
        # A row that is far out on its own side may move any distance, since the likelihood no longer feels it.
        felt = max(np.abs(change[change * sides <= 0]).max(initial=0), 2.5 * np.abs(step[ancillary]).max(initial=0))
        length, objective = min(1.0, _LONGEST / max(felt, 1e-300)), at.objective
        del at, rows
        for _ in range(40):
            rows = panel.contributions(family, eta + length * change, (parameters + length * step)[ancillary])
            if rows.objective.sum() >= objective - 1e-11 * abs(objective) - slack:
                break
            length /= 2
        else:
            break
        parameters, eta = parameters + length * step, eta + length * change
    raise _no_convergence()


def least_squares(panel: Panel, family: Family, information: Information) -> Point:
    parameters = start(panel, family, information)
    eta = panel.offset + panel.changes(parameters)
    scores = (panel.y - eta) * panel.weights
    return Point(parameters, eta, -0.5 * float(scores @ (panel.y - eta)), scores, np.empty((0, len(eta))), information)


def with_idle_slope(at: Point, value: float) -> Point:
    """With a last slope that is in no likelihood, as the smearing factor is not."""
    old, count = at.information, at.information.slopes
    wider = [(0, 0), (0, 1)]
    information = dataclasses.replace(
        old, explained=np.pad(old.explained, wider), within=np.pad(old.within, wider), gram=np.pad(old.gram, (0, 1))
    )
    return at._replace(parameters=np.insert(at.parameters, count, value), information=information)
