"""Quick screens that leave few sets of columns to be tried, so that no loop runs over all pairs or triples."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from slopewise.arrays import Array
from slopewise.design.links.columns import Feature
from slopewise.runtime.chance import apart_from_data

_CURVE_ROWS = 64
_PROBES = 4
_NEAR = 2e-3  # the share of a product's squares that rounding may leave unexplained
_MOST_FOR_TRIPLES = 25  # features


def _standardised(values: Array) -> Array:
    """(features, rows). A constant becomes 0."""
    centred = values - values.mean(axis=1, keepdims=True)
    return centred / (centred.std(axis=1, keepdims=True) + 1e-300)


def curved_pairs(numbers: Sequence[Feature]) -> list[tuple[Feature, Feature]]:
    """Pairs in which one is close to a polynomial in the other, or rises or falls with it without fail."""
    if len(numbers) < 2:
        return []
    values = np.array([own.values for own in numbers])
    # The rows that hold each column's extremes keep a column that is mostly 0 from looking constant.
    rows = np.union1d(np.linspace(0, values.shape[1] - 1, _CURVE_ROWS).astype(int), values[:30].argmax(axis=1))
    z = _standardised(values[:, rows])
    square = z * z
    bases = np.linalg.qr(np.stack([np.ones_like(z), z, square, square * z, square * square], axis=2))[0]
    along = bases.swapaxes(1, 2).reshape(-1, len(rows)) @ z.T
    explained = np.square(along).reshape(len(z), -1, len(z)).sum(axis=1) / len(rows)
    ranks = _standardised(np.array([np.searchsorted(np.sort(own), own) for own in z], dtype=float))
    score = np.maximum(np.maximum(explained, explained.T), np.abs(ranks @ ranks.T) / len(rows))
    np.fill_diagonal(score, 0)
    nearest = np.argsort(-score, axis=1)[:, :6]
    close = np.argwhere(np.take_along_axis(score, nearest, axis=1) > 0.99)
    pairs = sorted({tuple(sorted((row, nearest[row, rank]))) for row, rank in close})
    return [
        (numbers[int(a)], numbers[int(b)])
        for a, b in pairs
        if _is_smooth(values[a], values[b]) or _is_smooth(values[b], values[a])
    ]


def _is_smooth(x: Array, y: Array) -> bool:
    """Along x, a curve travels its own range a few times at most, and noise far further."""
    path = y[np.lexsort((y if np.dot(x - x.mean(), y) > 0 else -y, x))]
    turns = np.count_nonzero(np.diff(np.sign(np.diff(path)[np.diff(path) != 0])))
    return bool(turns <= 3 or (turns < len(x) / 4 and np.abs(np.diff(path)).sum() < 4 * np.ptp(y)))


def spanned_products(features: Sequence[Feature]) -> Iterator[tuple[Feature, tuple[Feature, ...]]]:
    """Products that lie in the span of the columns, each with a column that may be that product.

    Such a product is orthogonal to any residual from all the columns, however it was centred or scaled. So a few
    random residuals u test every pair at once, as X' diag(u) X.
    """
    values = np.array([own.values for own in features])
    z, size = _standardised(values), values.shape[1]
    gram = z @ z.T + 1e-9 * size * np.eye(len(z))
    probes = apart_from_data().standard_normal((_PROBES, size))
    probes -= probes.mean(axis=1, keepdims=True)
    probes -= np.linalg.solve(gram, z @ probes.T).T @ z
    sets: list[tuple[int, ...]] = [(index,) for index in range(len(z))]

    if len(z) <= _MOST_FOR_TRIPLES:
        every = itertools.combinations_with_replacement(range(len(z)), 2)
        sets += [(a, b) for a, b in every if not (features[a].is_indicator and features[a].name == features[b].name)]
    found = _near_span(z, z, probes, sets[: len(z)])
    if pairs := sets[len(z) :]:
        unit = values / (np.sqrt(np.square(values).mean(axis=1, keepdims=True)) + 1e-300)
        found += _near_span(unit[[a for a, _ in pairs]] * unit[[b for _, b in pairs]], unit, probes, pairs)
    is_indicator = np.array([own.is_indicator for own in features])
    found = [own for own in found if _is_proper(features, own)][: 10 * len(z) + 100]
    if not found:
        return
    made = _standardised(np.array([(z if len(own) == 2 else values)[list(own)].prod(axis=0) for own in found]))
    weights = np.abs(np.linalg.solve(gram, z @ made.T)).T * ~is_indicator
    for own, weight in zip(found, weights, strict=True):
        weight[list(own)] = 0
        for target in np.argsort(-weight)[:2]:
            if weight[target] > 0.05:
                yield features[target], tuple(features[index] for index in own)


def _near_span(left: Array, right: Array, probes: Array, sets: Sequence[tuple[int, ...]]) -> list[tuple[int, ...]]:
    """Each of the `sets`, whose products are `left`, with each later column of `right` that keeps it in the span."""
    left, right, probes = (own.astype(np.float32) for own in (left, right, probes))
    outside = sum(np.square((left * probe) @ right.T) for probe in probes) / len(probes)
    share = outside / (np.square(left) @ np.square(right).T)
    is_later = np.array([own[-1] for own in sets])[:, None] <= np.arange(len(right))
    rows, columns = np.nonzero((share < _NEAR) & is_later)
    order = np.argsort(share[rows, columns])[: 100 * len(right)]
    return [(*sets[row], column) for row, column in zip(rows[order].tolist(), columns[order].tolist(), strict=True)]


def _is_proper(features: Sequence[Feature], indices: tuple[int, ...]) -> bool:
    """Not a power of one column, nor a product in which a factor adds nothing or leaves nothing."""
    parts = [features[index] for index in indices]
    discrete = [own.name for own in parts if own.is_indicator]
    if len(set(indices)) == 1 or len(set(discrete)) < len(discrete):
        return False
    for one, other in itertools.permutations(parts, 2):
        if one.is_indicator and not (other.values[one.values == 0].any() and other.values[one.values == 1].any()):
            return False
    return True
