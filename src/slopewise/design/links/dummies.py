"""Links among 0/1 columns, from how often each two meet: products, and sets that code one factor."""

import functools
import itertools
import math
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from slopewise.arrays import Array
from slopewise.data.block import COUNT, Block
from slopewise.data.rows import Rows
from slopewise.design import expressions as ex
from slopewise.design.links.columns import Feature
from slopewise.design.links.forms import Candidate
from slopewise.design.links.links import Dummies

_BY_CHANCE = math.log(1e-3)
_BY_CHANCE_IF_NAMED_ALIKE = math.log(1e-2)


def _log_choose(n: float, k: float) -> float:
    return math.lgamma(n + 1) - math.lgamma(k + 1) - math.lgamma(max(n - k, 0) + 1)


def _meetings(expressions: Sequence[ex.Expression], block: Block) -> Array:
    """(1 + features, 1 + features). Single precision counts a block's rows exactly."""
    values = np.ones((1 + len(expressions), block.size), dtype=float if COUNT in block.columns else np.float32)
    for row, expression in zip(values[1:], expressions, strict=True):
        row[:] = np.ravel(expression.value(block.columns))
    return np.dot(values * block.counts() if COUNT in block.columns else values, values.T).astype(float)


def _stem(name: str) -> str:
    """What get_dummies and its like put before the level: region in region_south, and y in y82."""
    found = re.match(r"(.+?)[_.\[ ]|(\D+)\d", name)
    return found[1] or found[2] if found and not re.fullmatch(r"x\d+", name) else name


@dataclass(frozen=True, eq=False)
class Meetings:
    features: Sequence[Feature]
    both: Array  # (features, features): the observations in which both are 1
    total: float
    copies: int  # of each observation

    @classmethod
    def of(cls, features: Sequence[Feature], rows: Rows, copies: int = 1) -> "Meetings | None":
        """Over all the rows; None if those searched already show that no dummy lies within or apart from another."""
        if len(features) < 2:
            return None
        values = np.array([own.values for own in features], dtype=np.float32)
        both, is_dummy = values @ values.T, np.array([own.is_dummy for own in features])
        is_suspect = (both == both.diagonal()[:, None]) | ((both == 0) & is_dummy)
        np.fill_diagonal(is_suspect, False)
        if not is_suspect[is_dummy].any():
            return None
        found = np.rint(rows.reduce(functools.partial(_meetings, [own.expression for own in features])))
        return cls(features, found[1:, 1:], float(found[0, 0]), copies)

    @functools.cached_property
    def counts(self) -> Array:
        return self.both.diagonal()

    def _log_deals(self, places: float, ones: float) -> float:
        """The ways to deal a column's ones. An observation's copies are no further evidence."""
        return _log_choose(places / self.copies, ones / self.copies)

    def products(self) -> Iterator[Candidate]:
        """A product lies within each of its factors, or outside one that enters as 1 less itself."""
        both, counts, features = self.both, self.counts, self.features
        tried = 3 * math.log(len(features))
        for index, target in enumerate(features):
            count = counts[index]
            if not target.is_dummy or tried - self._log_deals(self.total, count) > _BY_CHANCE:
                continue
            around = np.flatnonzero((both[index] == count) & (counts > count)).tolist()
            found = []
            for one in around:
                # Unless the two meet in all four ways, their product is only a sum of them.
                is_crossed = (both[one] > 0) & (both[one] < counts) & (counts[one] + counts - both[one] < self.total)
                for other in np.flatnonzero(is_crossed & (both[index] == count) & (both[one] == count)).tolist():
                    if one < other:
                        found.append(_product(target, [features[one], features[other]]))
                for other in np.flatnonzero(
                    is_crossed & (both[index] == 0) & (counts[one] - both[one] == count)
                ).tolist():
                    found.append(_product(target, [features[one]], features[other]))
            yield from found
            for three in itertools.islice(itertools.combinations([features[i] for i in around], 3), 0 if found else 20):
                if np.array_equal(math.prod(own.values for own in three), target.values):
                    yield _product(target, three)

    def _apart_by_chance(self, member: int, others: Collection[int]) -> float:
        """The log probability that a column's ones, dealt at random, would miss all of the others'."""
        free = self.total - self.counts[list(others)].sum()
        return self._log_deals(free, self.counts[member]) - self._log_deals(self.total, self.counts[member])

    def _without_strays(self, members: list[int], stems: Sequence[str], pool: int) -> list[int]:
        """A rare event may miss a whole factor by luck. It stays only if it is named like a member, or completes it."""
        while len(members) > 1 and self.counts[members].sum() < self.total:
            own = [stems[index] for index in members]
            chances = {
                index: self._apart_by_chance(index, set(members) - {index})
                for index in members
                if own.count(stems[index]) == 1
            }
            if max(chances.values(), default=-np.inf) < _BY_CHANCE - math.log(max(pool - len(members), 1)):
                break
            members.remove(max(chances, key=chances.__getitem__))
        return sorted(members)

    def factors(self, without: Collection[str]) -> Iterator[Dummies]:
        """Sets that never meet, where chance cannot explain that, given how many sets might have been found."""
        pool = [index for index, own in enumerate(self.features) if own.is_dummy and own.name not in without]
        stems, free = [_stem(own.name) for own in self.features], set(pool)
        alike = Counter(stems[index] for index in pool)
        for seed in sorted(pool, key=lambda index: (-alike[stems[index]], -self.counts[index])):
            if seed not in free:
                continue
            members, is_apart = [seed], self.both[seed] == 0
            others = free.intersection(np.flatnonzero(is_apart).tolist())
            for index in sorted(others, key=lambda index: (stems[index] != stems[seed], -self.counts[index], index)):
                if is_apart[index]:
                    members.append(index)
                    is_apart &= self.both[index] == 0
            if not self._is_factor(sorted(members), stems, pool):
                continue
            if self._is_factor(members := self._without_strays(members, stems, len(pool)), stems, pool):
                free -= set(members)
                is_complete = bool(self.counts[members].sum() == self.total)
                yield Dummies(tuple(self.features[index].variable for index in members), is_complete)

    def _is_factor(self, members: Sequence[int], stems: Sequence[str], pool: Sequence[int]) -> bool:
        counts = self.counts[list(members)]
        free = self.total - np.cumsum(counts) + counts
        chance = sum(
            self._log_deals(left, k) - self._log_deals(self.total, k) for left, k in zip(free, counts, strict=True)
        )
        is_alike = len({stems[index] for index in members}) == 1
        if is_alike:
            rivals = _log_choose(sum(stems[index] == stems[members[0]] for index in pool), len(members))
        elif pool.index(members[-1]) - pool.index(members[0]) < len(members):  # side by side in the formula
            rivals = math.log(len(pool) - len(members) + 1)
        else:
            rivals = _log_choose(len(pool), len(members))
        return len(members) > 1 and chance + rivals < (_BY_CHANCE_IF_NAMED_ALIKE if is_alike else _BY_CHANCE)


def _product(target: Feature, parents: Sequence[Feature], negated: Feature | None = None) -> Candidate:
    parts = {own.label: own.expression for own in parents}
    if negated:
        parts[f"(1 - {negated.label})"] = ex.minus(ex.ONE, negated.expression)
        parents = [*parents, negated]
    return Candidate(target, tuple(parents), ex.times(*parts.values()), " * ".join(parts), int(negated is not None))
