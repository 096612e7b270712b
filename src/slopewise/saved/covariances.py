"""The uncertainty of the parameters, and how the rows were drawn."""

from typing import Any, cast

import numpy as np

from slopewise import limits
from slopewise.arrays import Array
from slopewise.errors import SlopewiseError
from slopewise.estimates.variance import SumOfSquares, Variance
from slopewise.predictors.quoting import Quoted
from slopewise.predictors.regression import Regression
from slopewise.sampling.covariance import Covariance
from slopewise.sampling.designs import Replicated, Stratified
from slopewise.sampling.sandwich_variance import ModelPart, SandwichVariance
from slopewise.sampling.schemes import Clustered, Independent, Sampling, Unrepeatable
from slopewise.sampling.survey import Survey
from slopewise.sampling.survey_variance import DesignDof, ReplicateVariance
from slopewise.saved import schema
from slopewise.saved.consistency import Inconsistent, array, require, unsaveable
from slopewise.saved.leverages import SummedSandwich, read_way, write_way
from slopewise.saved.variables import read_level, read_notes, write_level, write_notes
from slopewise.sources.table import level_text


def write_sampling(sampling: Sampling) -> schema.Sampling | None:
    match sampling:
        case Clustered(ways):
            return schema.Clusters([list(way) for way in ways])
        case Stratified(survey, strata):
            design = [
                schema.Stratum(None if name is None else write_level(name), int(psus), float(rate))
                for name, psus, rate in sorted(strata, key=lambda stratum: level_text(stratum[0]))
            ]
            fpc = survey.fpc if isinstance(survey.fpc, str | None) else float(survey.fpc)
            return schema.StratifiedSurvey(
                design, survey.weights, survey.strata, survey.psu, fpc, cast(Any, survey.lonely)
            )
        case Replicated(survey, names):
            scales: Any = list(survey.scales) if isinstance(survey.scales, tuple) else survey.scales
            return schema.ReplicateSurvey(list(names), survey.weights, survey.method, float(survey.fay), scales)
        case Unrepeatable(description, read):
            return schema.OtherSampling(description, list(read))
    assert isinstance(sampling, Independent)
    return None


def _survey(**arguments: Any) -> Survey:
    try:
        return Survey(**arguments)
    except SlopewiseError:
        raise Inconsistent("the survey's design cannot be right") from None


def read_sampling(record: schema.Sampling | None) -> Sampling:
    match record:
        case schema.Clusters(ways):
            return Clustered(tuple(map(tuple, ways)))
        case schema.StratifiedSurvey(design, weights, strata, psu, fpc, lonely):
            found = frozenset(
                (None if own.name is None else read_level(own.name), own.psus, own.rate) for own in design
            )
            return Stratified(_survey(weights=weights, strata=strata, psu=psu, fpc=fpc, lonely=lonely), found)
        case schema.ReplicateSurvey(names, weights, method, fay, scales):
            return Replicated(
                _survey(weights=weights, replicates=names, method=method, fay=fay, scales=scales), tuple(names)
            )
        case schema.OtherSampling(description, columns):
            return Unrepeatable(description, tuple(columns))
    return Independent()


def coefficient_gradients(predictor: Regression, root: Array) -> Array:
    """(coefficients, coordinates): of those that a table quotes."""
    quoted = Quoted(predictor.of_coefficients).changes(predictor.coefficient_changes(root))
    return np.vstack([quoted, *(np.nan_to_num(own.gradient) @ root for own in predictor.components)])


def triangular(root: Array) -> Array:
    """A lower-triangular root of the same covariance, in which no column is any longer one replicate's."""
    return np.transpose(np.linalg.qr(root.T, mode="r"))


def plain_dof(variance: Variance) -> float | None:
    return None if variance.common_dof is None else float(variance.common_dof)


def sandwich_record(variance: SandwichVariance, meats: list[Array], ways: list[schema.Way]) -> schema.Variance:
    clusters = None if variance.clusters is None else int(variance.clusters)
    if variance.design is not None:
        return schema.Linearised(meats[0].tolist(), clusters or 0, int(variance.residual_dof or 0), ways[0].lone)
    return schema.Sandwich(
        [meat.tolist() for meat in meats], ways, clusters, variance.is_corrected, plain_dof(variance)
    )


def write_variance(covariance: Covariance, predictor: Regression) -> tuple[Array, schema.Variance]:
    """The root to keep, and the variance in its coordinates."""
    root, variance = covariance.root, covariance.variance
    if isinstance(variance, SumOfSquares):
        signs = None if (variance.signs == 1).all() else variance.signs.astype(int).tolist()
        return root, schema.Plain(plain_dof(variance), signs)
    if isinstance(variance, ReplicateVariance):
        deviations, unsettled = np.split(root, [variance.replicates], axis=1)
        return np.hstack([triangular(deviations), unsettled]), schema.Replicates(
            variance.replicates, unsettled.shape[1]
        )
    if not isinstance(variance, SandwichVariance):
        raise unsaveable(f"the format has no place for its errors ({covariance.label})", "Fit it with another vcov")
    coefficients = coefficient_gradients(predictor, root)
    ways = [write_way(variance, number, coefficients) for number in range(len(variance.models[0].leverages))]
    return root, sandwich_record(variance, list(variance.meats), ways)


def write_covariance(own: Covariance, root: Array, variance: schema.Variance) -> schema.Covariance:
    return schema.Covariance(
        own.label,
        root.tolist() if np.isfinite(root).all() else None,
        variance,
        model_based=own.is_model_based,
        by_default=own.is_default,
        correction=cast(Any, own.correction),
        dispersion=None if own.dispersion is None else float(own.dispersion),
        notes=write_notes(own.notes),
        notes_on_nulls=write_notes(own.null_notes),
    )


def _sandwich(record: schema.Sandwich | schema.Linearised, coefficients: Array) -> SandwichVariance:
    """`coefficients` is (coefficients, coordinates): their gradients."""
    width = coefficients.shape[1]
    span, design = slice(0, width), None
    if isinstance(record, schema.Linearised):
        design = DesignDof(np.array([record.df]), [span], np.ones((1, 1), dtype=bool), np.empty((0, 1), dtype=bool))
        record = schema.Sandwich([record.meat], [schema.Way(record.lone)], record.psus, df=record.df)
    require((len(record.meats), len(record.ways)) in ((1, 1), (3, 2)), "the number of meats")
    meats = [array(meat, [width, width], "a meat") for meat in record.meats]
    part = ModelPart(span, cast(Any, [read_way(way, coefficients) for way in record.ways]))
    return SummedSandwich(meats, [part], record.clusters, record.satterthwaite, record.df, design=design)


def read_root(record: schema.Covariance, size: int) -> Array:
    """(size, coordinates)."""
    if record.root is None:
        return np.full((size, 1), np.nan)
    root = array(record.root, [size, None], "the covariance's root")
    require(0 < root.shape[1] <= 2 * limits.COEFFICIENTS.most, "the covariance's root")
    return root


def read_variance(record: schema.Variance, root: Array, predictor: Regression) -> Variance:
    """In the coordinates of `root`, which is (parameters, coordinates)."""
    width = root.shape[1]
    if isinstance(record, schema.Plain):
        return SumOfSquares(array(record.signs or [1] * width, [width], "the signs"), record.df)
    if isinstance(record, schema.Satterthwaite):
        from slopewise.saved.random_effects import read_freedom  # only then, for the sake of a cold start

        return read_freedom(record, width)
    if isinstance(record, schema.Replicates):
        require(record.unsettled < width, "the unsettled directions")
        return ReplicateVariance(record.count, width - record.unsettled)
    return _sandwich(record, coefficient_gradients(predictor, root))


def read_covariance(record: schema.Covariance, root: Array, variance: Variance, sampling: Sampling) -> Covariance:
    return Covariance(
        root,
        variance,
        record.label,
        sampling,
        read_notes(record.notes),
        dispersion=record.dispersion,
        correction=record.correction,
        is_model_based=record.model_based,
        is_default=record.by_default,
        null_notes=read_notes(record.notes_on_nulls),
    )
