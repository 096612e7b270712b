"""Averages over the sample, redone with each column of replicate weights and its refit."""

import dataclasses
from collections.abc import Iterator, Sequence

import numpy as np

from slopewise.data.block import COUNT, runs
from slopewise.data.rows import MemoryRows
from slopewise.estimates.gradients import Gradients
from slopewise.estimates.spread import DeltaMethod
from slopewise.inference.draws import Batch, ParameterDraws, is_alike
from slopewise.inference.replay import draw_averages
from slopewise.inference.replicates import ReplicateCovariance
from slopewise.inference.unconditional import Averaged, require_sample, unconditional_label
from slopewise.notes import Note, Topic
from slopewise.predictors.regression import Regression
from slopewise.sampling.covariance import Covariance
from slopewise.sampling.designs import Replicated

_MOST_HELD_WEIGHTS = 1 << 22


class _Replicates(ParameterDraws):
    def __init__(self, full: Regression, refits: Sequence[Regression], design: Replicated, rows: MemoryRows) -> None:
        self.full, self.refits, self.design, self.rows = full, refits, design, rows
        self.label, self.total, self.source, self.notes = design.described, len(refits), design, []

    def _batch(self, numbers: Sequence[int], refit: Regression | None = None) -> Batch:
        counts = np.array([self.design.multipliers(self.rows, number) for number in numbers]) * self.rows.block.counts()
        parameters = np.column_stack([self.refits[number].parameters for number in numbers])
        return Batch(numbers, parameters, self.rows.with_values(COUNT, counts[:, None]), refit)

    def batches(self, size: int) -> Iterator[Batch]:
        size, usual = min(size, 1 + _MOST_HELD_WEIGHTS // self.rows.size), []
        for number, refit in enumerate(self.refits):
            if is_alike(refit, self.full):
                usual.append(number)
            else:
                yield self._batch([number], refit)
        for some in runs(len(usual), size):
            yield self._batch(usual[some])


def replicated_averages(asked: Averaged, own: ReplicateCovariance) -> tuple[DeltaMethod, Covariance]:
    design, model, is_known = own.sampling, asked.model, ~asked.outputs.has_no_error
    assert isinstance(design, Replicated)
    require_sample(asked.estimand)
    rows = design.held(asked.estimand.population.whole)
    draws = _Replicates(model.estimated("This vcov")[0].predictor, own.refits, design, rows)
    found = draw_averages(model.predictor, asked.estimand, asked.averages.groups, draws, is_known)
    deviations = (found - asked.outputs.values[:, None]) * np.sqrt(design.scales)
    notes = own.notes
    if (is_lost := is_known & ~np.isfinite(deviations).all(axis=1)).any():
        deviations[is_lost] = np.nan
        text = "An average that some replicate cannot give, as when it drops all of a group, has no standard error."
        notes += (Note(Topic.NULLS, text),)
    gradients = Gradients(np.pad(deviations, [(0, 0), (0, own.root.shape[1] - draws.total)]))
    labelled = dataclasses.replace(own, label=unconditional_label(asked, own), notes=notes)
    return DeltaMethod(gradients, own.variance), labelled
