"""The bootstrap of a model that only its `Learner` can refit. One refit is held at a time, since each may be large."""

from collections.abc import Iterator

import numpy as np

from slopewise import limits
from slopewise.arrays import Array
from slopewise.data.block import COUNT
from slopewise.data.rows import MemoryRows, Rows
from slopewise.engine.estimand import Estimand
from slopewise.engine.rowwise import RowResults
from slopewise.errors import SlopewiseError
from slopewise.estimates.gradients import Gradients
from slopewise.estimates.spread import DeltaMethod, Draws
from slopewise.estimates.variance import SumOfSquares
from slopewise.inference.draws import Batch, ParameterDraws, require_most_refits, resampled_among
from slopewise.inference.vcov import Bootstrap, Conditional, Default, NoErrors, SharedBootstrap, Vcov
from slopewise.model import FittedModel
from slopewise.notes import Note, Topic
from slopewise.predictors.function import FailedRefit
from slopewise.runtime.progress import progress
from slopewise.sampling.schemes import Clustered, Independent
from slopewise.sampling.survey_variance import adjusted_wald


def require_available(model: FittedModel, vcov: Vcov) -> None:
    """Refuses the kinds of error that a black box cannot have."""
    if not model.predictor.is_black_box or isinstance(vcov, Default | NoErrors | Conditional):
        return
    if model.learner is None:
        raise SlopewiseError(
            "A black box has errors only by the bootstrap, and this one cannot be refitted. Leave vcov out, or give "
            "refit= to sw.from_function, or y to sw.from_sklearn."
        )
    if not isinstance(vcov, Bootstrap):
        raise SlopewiseError(
            "A black box has no coefficients, so it has errors only by the bootstrap. Use vcov=sw.Bootstrap(200), "
            "with cluster= for clusters."
        )


class _OfClusters(SumOfSquares):
    """The draws are the coordinates. However many they are, they tell no more than the clusters do."""

    def joint_test(self, gradients: Array, rank: int) -> tuple[float, float | None]:
        assert self.residual_dof is not None
        return adjusted_wald(self.residual_dof, rank, len(gradients))


class Relearnt(ParameterDraws):
    def __init__(self, model: FittedModel, request: Bootstrap, rows: Rows | None) -> None:
        """`rows` are the estimation rows with the columns of a question, if it averages over them."""
        assert model.learner is not None and model.sample is not None
        self.learner, self.request, self.averaged = model.learner, request, rows
        self.total, self.failures, self.notes = request.draws, 0, []
        self.source = request if isinstance(request, SharedBootstrap) else self.learner
        own = model.covariance.sampling if model.covariance else Independent()
        sampling = Clustered.parse(request.cluster) if request.cluster else own
        units = sampling.with_units(model.sample.rows)
        assert isinstance(units, MemoryRows)
        self.resample, drawn = sampling.resampler(units.block)
        # With no leverages to go by, allow for a mean and one contrast between the clusters.
        self.dof = max(sampling.effective_count(units.block) - 2, 1) if isinstance(sampling, Clustered) else None
        self.key = None if request.seed is None else (request.draws, request.seed, request.cluster)
        if isinstance(request, SharedBootstrap) and request.among is not None:
            self.resample, self.key = resampled_among(sampling, units, *request.among), None
        self.label = f"{request.draws:,} bootstrap draws of {drawn}"

    def _draws(self, seed: int | None) -> Iterator[tuple[Array, int]]:
        """The seeds have a stream of their own, so that the rows are those that our own models draw."""
        rng = np.random.default_rng(seed)
        (of_seeds,) = rng.spawn(1)
        return ((self.resample(rng), int(of_seeds.integers(2**31 - 1))) for _ in range(self.total))

    def spread(self, matrix: Array) -> Draws:
        """From (estimates, draws)."""
        found = Draws(matrix, self.source)
        if self.dof is None:
            return found
        first_order = DeltaMethod(Gradients(found.deviations), _OfClusters(np.ones(self.total), self.dof))
        return Draws(matrix, self.source, first_order=first_order, uses_t=True)

    def failed(self, error: SlopewiseError) -> None:
        self.failures += 1
        require_most_refits(self.failures, self.total, error)
        text = f"{self.failures:,} of {self.total:,} bootstrap refits failed, and are left out. The last said: {error}"
        self.notes = [Note(Topic.ERRORS, text)]

    def batches(self, size: int) -> Iterator[Batch]:
        seed = self.request.seeded().seed
        refits = self.learner.refits(self._draws(seed), self.key)
        for number, (refit, (counts, _)) in enumerate(zip(refits, self._draws(seed), strict=True)):
            if isinstance(refit, SlopewiseError):
                self.failed(refit)
                continue
            assert self.averaged is None or isinstance(self.averaged, MemoryRows)
            rows = self.averaged and self.averaged.with_values(COUNT, counts)
            yield Batch([number], refit.parameters[:, None], rows, refit)


def relearnt_rows(estimand: Estimand, draws: Relearnt) -> Draws:
    """Of a result for each row."""
    rows = estimand.population.rows
    assert isinstance(rows, MemoryRows)
    size = estimand.outputs * estimand.outcomes * rows.size
    limits.STORED_DRAWS.check(size * draws.total, "The question", "Ask for fewer rows or draws, or use the avg_ verb.")
    found = np.full((size, draws.total), np.nan)
    with progress(draws.label, draws.total) as advance:
        for batch in draws.batches(1):
            assert batch.refit is not None
            try:
                found[:, batch.numbers[0]] = RowResults(batch.refit, estimand, None, False).run(rows).values.ravel()
            except FailedRefit as error:
                draws.failed(error)
            advance(1)
    return draws.spread(found)
