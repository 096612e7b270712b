"""An estimand row by row, in a model with fixed effects, where a row's gradient meets only its own groups."""

import functools
import operator
from typing import cast

import numpy as np

from slopewise import limits
from slopewise.absorbed.jacobian import AbsorbedJacobian, RowGradients
from slopewise.absorbed.predictor import AbsorbedRegression
from slopewise.absorbed.variance import OfRows
from slopewise.arrays import Array
from slopewise.data.block import Block
from slopewise.engine.estimand import Estimand
from slopewise.engine.evaluate import evaluate
from slopewise.engine.rowwise import RowArrays
from slopewise.notes import Note, Topic
from slopewise.predictors.regression import Regression
from slopewise.sampling.covariance import Covariance

_MOST_EXACT = 500  # rows, up to which each takes a solve of its own, and has its exact degrees of freedom
_TOO_WIDE = Note(
    Topic.NULLS,
    f"The absorbed factors after the largest have over {limits.LEVERAGED_LEVELS.most:,} levels, so rows have no "
    "standard errors. Averages do, and so do a few rows in newdata=.",
)


class AbsorbedRowResults(RowArrays):
    """Gradients as long as the effects are spelt out only if they are kept, with `is_joint`."""

    def __init__(
        self, predictor: Regression, estimand: Estimand, covariance: Covariance | None, is_joint: bool
    ) -> None:
        assert isinstance(predictor, AbsorbedRegression)
        is_many = estimand.outputs * estimand.outcomes * estimand.population.rows.size > _MOST_EXACT
        super().__init__(estimand, covariance, with_errors=not is_joint or is_many)
        self.predictor, self.root = predictor, covariance.root if covariance else None
        if covariance and is_joint:
            self.gradients = np.zeros((*self.values.shape, covariance.root.shape[1]))

    @property
    def _block_rows(self) -> int:
        return self.predictor.block_rows(2 + self.predictor.specification.size)

    def _fill(self, block: Block, place: slice) -> None:
        on_block = self.predictor.on(block)
        for index, effect in enumerate(self.effects):
            found = evaluate(on_block, block, effect, with_jacobian=True)
            self._fill_compared(index, place, found.inputs)
            is_linear = self.predictor.quantity(effect.target).response.is_linear
            each = (cast(AbsorbedJacobian, jacobian).by_row(block.size) for jacobian in found.jacobians)
            for outcome, parts in enumerate(zip(*each, strict=True)):
                rows = functools.reduce(operator.add, parts)
                self._keep((index, outcome, place), found.value[outcome, 0], rows, is_linear)

    def _keep(self, where: tuple[int, int, slice], values: Array, rows: RowGradients, is_linear: bool) -> None:
        """`values` are (rows,), of the output and the outcome in `where`."""
        directions, count = self.predictor.unsettled.directions, self.predictor.specification.size
        size = len(rows.in_effects)
        self.values[where], has_no_error = self.predictor.settled(
            values,
            rows.times(directions),
            rows.magnitudes().times(np.abs(directions)),
            rows.slopes.any(axis=1) | (rows.in_effects != 0),
            is_linear,
        )
        if self.gradients is not None:
            own = self.gradients[where]
            if isinstance(self.root, np.ndarray):
                own[:] = rows.times(self.root)
            else:
                own[:, :count], own[np.arange(size), count + rows.places] = rows.slopes, rows.in_effects
            own[has_no_error] = np.nan
        if self.variance is None or self.std_errors is None:
            return
        if isinstance(self.variance, OfRows) and not self.predictor.has_row_leverages and rows.in_effects.any():
            variances = dof = np.full(size, np.nan)
            self.notes = (_TOO_WIDE,)
        elif isinstance(self.variance, OfRows):
            variances, dof = self.variance.of_rows(rows)
        else:  # replicates have a root with few columns
            own = rows.times(np.asarray(self.root))
            variances, dof = self.variance.of(own), self.variance.dof(own)
        self.std_errors[where] = np.where(has_no_error, np.nan, np.sqrt(variances))
        if self.dof is not None:
            self.dof[where] = dof
