"""Each cluster's part of the information, gathered across blocks in whichever form is smaller."""

import functools
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from slopewise import limits
from slopewise.arrays import Array
from slopewise.data.block import Block
from slopewise.data.rows import Rows
from slopewise.sampling.leverage import Spectra
from slopewise.sampling.members import Member

_CHUNK_ROWS = 1 << 17


@dataclass(frozen=True)
class _Information:
    """H_g = U S U', among the parameters that the cluster touches. With cluster dummies those are few."""

    touched: Array  # positions among the parameters
    basis: Array  # U: (touched, m), where m is at most their number
    inner: Array  # S: (1 or 2, m, m), the second with the sampling weights squared

    @classmethod
    def of_rows(cls, design: Array, curvatures: Array) -> "_Information":
        """From (predictors, parameters, rows) and (1 or 2, predictors, predictors, rows)."""
        touched = np.flatnonzero(design.any(axis=(0, 2)))
        (predictors, _, rows), design = design.shape, design[:, touched]
        basis = design.swapaxes(0, 1).reshape(len(touched), predictors * rows)
        if basis.shape[1] < len(touched):  # few rows: their own space is the smaller
            inner = curvatures[:, :, None] * np.eye(rows)[:, None]
            return cls(touched, basis, inner.reshape(len(curvatures), predictors * rows, -1))
        weighted = np.einsum("kabn,bpn->kpan", curvatures, design).reshape(len(curvatures), *basis.shape)
        return cls(touched, np.eye(len(touched)), weighted @ basis.T)

    def __add__(self, other: "_Information") -> "_Information":
        touched, size = np.union1d(self.touched, other.touched), self.basis.shape[1]
        basis = np.zeros((len(touched), size + other.basis.shape[1]))
        basis[np.searchsorted(touched, self.touched), :size] = self.basis
        basis[np.searchsorted(touched, other.touched), size:] = other.basis
        inner = np.zeros((len(self.inner), basis.shape[1], basis.shape[1]))
        inner[:, :size, :size], inner[:, size:, size:] = self.inner, other.inner
        if basis.shape[1] < len(touched):
            return _Information(touched, basis, inner)
        return _Information(touched, np.eye(len(touched)), basis @ inner @ basis.T)


ByCluster = dict[int, _Information]


def _merged(first: ByCluster, second: ByCluster) -> ByCluster:
    for cluster, own in second.items():
        first[cluster] = first[cluster] + own if cluster in first else own
    return first


def _in_chunk(member: Member, key: str, wanted: Array, chunk: Block) -> ByCluster:
    ids = chunk.columns[key]
    rows, found = np.flatnonzero(np.isin(ids, wanted)), ByCluster()
    for block in chunk.take(rows[np.argsort(ids[rows], kind="stable")]).split(member.spelt_out_rows()):
        own, (clusters, starts) = member.own_block(block), np.unique(block.columns[key], return_index=True)
        design, curvatures = member.scores.design(own, whitened=False), member.scores.curvatures(own) * block.counts()
        runs = map(slice, starts, [*starts[1:], block.size])
        pairs = zip(clusters.tolist(), runs, strict=True)
        _merged(found, {g: _Information.of_rows(design[..., run], curvatures[..., run]) for g, run in pairs})
    return found


def _merged_within_limit(width: int, first: ByCluster, second: ByCluster) -> ByCluster:
    return _within_limit(width, _merged(first, second))


def _within_limit(width: int, found: ByCluster) -> ByCluster:
    size = width * sum(own.basis.shape[1] for own in found.values())
    limits.CLUSTER_LEVERAGES.check(size, "The clusters' leverage", "Use Stata's formula, as in vcov='CR1~firm'.")
    return found


def cluster_spectra(member: Member, rows: Rows, key: str, wanted: Array) -> list[Spectra]:
    """Of the clusters whose ids, in the column `key`, are `wanted`."""
    if not len(wanted):
        return []
    whitening = member.scores.whitening
    visit = functools.partial(_in_chunk, member, key, wanted)
    merge = functools.partial(_merged_within_limit, len(whitening))
    by_rank = defaultdict(list)
    for cluster, own in sorted(_within_limit(len(whitening), rows.reduce(visit, merge, _CHUNK_ROWS)).items()):
        if own.basis.size:
            by_rank[own.basis.shape[1]].append((cluster, whitening[own.touched].T @ own.basis, own.inner))
    stacks = (map(np.array, zip(*members, strict=True)) for members in by_rank.values())
    return [Spectra.of(ids, np.ones(len(ids)), bases, inners) for ids, bases, inners in stacks]
