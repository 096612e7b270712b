"""The algebra of Wilkinson formulas: a syntax tree to a list of terms, each a product of atoms."""

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeGuard

from slopewise import limits
from slopewise.design.random_terms import without_bars
from slopewise.design.syntax import Bar, Call, Chain, Literal, Name, Node, Raised, children, parse_formula, parse_terms
from slopewise.errors import SlopewiseError

Atom = Name | Call
Product = tuple[Atom, ...]
FACTOR_FUNCTIONS = ("C", "factor")
_ONE, _ZERO = Literal(1.0), Literal(0.0)


def label_of(atom: Atom) -> str:
    return atom.text if isinstance(atom, Name) else atom.source


def _distinct(terms: Iterable[Product]) -> list[Product]:
    found: dict[frozenset[Atom], Product] = {}
    for term in terms:
        found.setdefault(frozenset(term), term)
        limits.TERMS.check(len(found), "The formula", "Ask for fewer products.")
    return list(found.values())


def _joined(atoms: Iterable[Atom]) -> Product:
    term = tuple(dict.fromkeys(atoms))
    limits.TERM_DEGREE.check(len(term), "A term of the formula", "Ask for products of lower order.")
    return term


def _crossed(left: Sequence[Product], right: Sequence[Product]) -> list[Product]:
    return _distinct(_joined(a + b) for a in left for b in right)


def _signed(node: Node, sign: str) -> Iterator[tuple[str, Node]]:
    """The operands of a sum with their signs; a leading `-1` is one of them."""
    if isinstance(node, Chain) and node.first is None:
        inner, operand = node.rest[0]
        yield from _signed(operand, "+" if inner == sign else "-")
    else:
        yield sign, node


def _sum(node: Node, others: Sequence[str], terms: list[Product]) -> list[Product]:
    is_sum = isinstance(node, Chain) and node.first is not None and node.rest[0][0] in "+-"
    operands = [("+", node.first), *node.rest] if isinstance(node, Chain) and is_sum else [("+", node)]
    found = {frozenset(term): term for term in terms}
    for outer, written in operands:
        assert written is not None
        for sign, operand in _signed(written, outer):
            if operand == _ZERO:
                sign, operand = "-" if sign == "+" else "+", _ONE
            for term in _expand(operand, others):
                if sign == "+":
                    found.setdefault(frozenset(term), term)
                elif found.pop(frozenset(term), None) is None and any(map(is_offset, term)):
                    raise SlopewiseError(
                        f"A minus removes a term, so -{label_of(term[0])} would do nothing. Write offset(-...)."
                    )
        limits.TERMS.check(len(found), "The formula", "Ask for fewer products.")
    return list(found.values())


def _power(node: Raised, others: Sequence[str]) -> list[Product]:
    base = terms = _expand(node.base, others)
    if len(base) == 1:
        raise SlopewiseError(
            f"In a formula, {node.source} would silently mean no power at all. Write I({node.source})."
        )
    exponent = node.exponent.value if isinstance(node.exponent, Literal) else None
    if not isinstance(exponent, float) or exponent < 1 or not exponent.is_integer():
        raise SlopewiseError(f"The power in {node.source} must be a whole number from 1. For arithmetic, use I(...).")
    for _ in range(int(min(exponent, len(base), limits.TERM_DEGREE.most + 1)) - 1):
        terms = _crossed(terms, base)
    return terms


def _expand(node: Node, others: Sequence[str]) -> list[Product]:
    match node:
        case Name("."):
            return _distinct((Name(name),) for name in others)
        case Name() | Call():
            return [(node,)]
        case Literal(1.0):
            return [()]
        case Raised():
            return _power(node, others)
        case Bar():
            raise SlopewiseError(f"The random term {node.source} can only be added to a formula. Write + before it.")
        case Chain(first, rest) if first is None or rest[0][0] in "+-":
            return _sum(node, others, [])
        case Chain(first, rest) if first is not None:
            terms = _expand(first, others)
            for operator, operand in rest:
                right = _expand(operand, others)
                if operator == "/":
                    terms = _distinct([*terms, *_crossed([_joined(itertools.chain(*terms))], right)])
                else:
                    terms = _distinct([*([] if operator == ":" else terms + right), *_crossed(terms, right)])
            return terms
    shown = f"{node.value!r}" if isinstance(node, Literal) else "A list"
    raise SlopewiseError(
        f"{shown} cannot be a term of a formula. Put arithmetic in I(...), and odd names in backticks."
    )


def single_term(text: str) -> Product:
    terms = _expand(parse_terms(text), ())
    if len(terms) != 1 or any(map(is_offset, terms[0])):
        raise SlopewiseError(
            f"{text!r} is not one term with one coefficient. Write products as x:z, and sums in I(...)."
        )
    return terms[0]


def names_in(node: Node) -> Iterator[str]:
    """The variables that a piece of a formula mentions, in order."""
    if isinstance(node, Name):
        yield node.text
    takes_options = isinstance(node, Call) and node.function not in ("I", "offset")
    for child in children(node)[: 1 if takes_options else None]:
        yield from names_in(child)


def compared_with_text(node: Node) -> Iterator[str]:
    """The variables in comparisons such as `g == "a"`."""
    parts = children(node)
    if isinstance(node, Chain) and any(isinstance(part, Literal) and isinstance(part.value, str) for part in parts):
        yield from (part.text for part in parts if isinstance(part, Name))
    for part in parts:
        yield from compared_with_text(part)


def is_factor_call(atom: Atom) -> TypeGuard[Call]:
    return isinstance(atom, Call) and atom.function in FACTOR_FUNCTIONS


def is_offset(atom: Atom) -> bool:
    return isinstance(atom, Call) and atom.function == "offset"


def calls_in(node: Node, wanted: Callable[[Call], bool]) -> Iterator[Call]:
    if isinstance(node, Call) and wanted(node):
        yield node
    for child in children(node):
        yield from calls_in(child, wanted)


def _combined(node: Node) -> list[str]:
    """The columns of one fixed effect: `firm`, or `state^year`, which may also be written `state:year`."""
    match node:
        case Name(text) | Call("C" | "factor", (Name(text),), ()):
            return [text]
        case Raised():
            return [name for part in children(node) for name in _combined(part)]
        case Chain(first, rest) if first is not None and rest[0][0] == ":":
            return [name for part in children(node) for name in _combined(part)]
    raise SlopewiseError(
        "After | come the columns whose effects are absorbed, as in 'y ~ x | firm + state^year'. Put other terms "
        "before the bar, and write a random effect in parentheses."
    )


def _fixed_effects(node: Node | None) -> tuple[tuple[str, ...], ...]:
    if node is None:
        return ()
    is_sum = isinstance(node, Chain) and node.first is not None and all(sign == "+" for sign, _ in node.rest)
    effects = (tuple(dict.fromkeys(_combined(part))) for part in (children(node) if is_sum else [node]))
    return tuple({frozenset(names): names for names in effects}.values())


def _groupings(bar: Bar) -> list[tuple[str, ...]]:
    """`a / b` gives a, and its combinations with b."""
    products = _expand(bar.groups, ())
    if not products or not all(own and all(isinstance(a, Name) or is_factor_call(a) for a in own) for own in products):
        raise SlopewiseError(
            f"After the bar of {bar.source} come the columns that group the rows, as in (1 | school) or "
            "(1 | school/class). Make a column of the groups first."
        )
    return [tuple(dict.fromkeys(name for atom in own for name in names_in(atom))) for own in products]


@dataclass(frozen=True)
class RandomFormula:
    """One random term."""

    formula: "Formula"  # of its columns z
    groups: tuple[str, ...]  # the columns whose combinations are its groups
    is_correlated: bool

    @property
    def text(self) -> str:
        return self.formula.text


def _random_terms(outcome: Atom, bars: Sequence[Bar]) -> tuple[RandomFormula, ...]:
    found: dict[object, RandomFormula] = {}
    for bar in bars:
        own = Formula._of(bar.source, outcome, bar.terms, ())
        if own.offsets or not own.terms or "." in names_in(bar.terms):
            raise SlopewiseError(f"Before the bar of {bar.source} come 1 or slopes, as in (1 + x | group). Name some.")
        for groups in _groupings(bar):
            key = frozenset(own.terms), frozenset(groups), bar.is_correlated
            found.setdefault(key, RandomFormula(own, groups, bar.is_correlated))
            limits.RANDOM_TERMS.check(len(found), "The formula", "Use fewer.")
    return tuple(found.values())


@dataclass(frozen=True)
class Formula:
    text: str
    outcome: Atom
    terms: tuple[Product, ...]  # the intercept is the empty product
    offsets: tuple[Call, ...]
    predictors: tuple[str, ...]  # outside offsets, in the order written
    absorbed: tuple[tuple[str, ...], ...] = ()  # the fixed effects, each the columns whose combinations are its groups
    random: tuple[RandomFormula, ...] = ()

    @classmethod
    def parse(
        cls, text: str, columns: Sequence[str] = (), *, may_absorb: bool = False, may_mix: bool = False
    ) -> "Formula":
        """`columns` are what a `.` stands for."""
        outcome, right, after_bar = parse_formula(text)
        right, bars = without_bars(right)
        if bars and not may_mix:
            raise SlopewiseError(
                f"The random term {bars[0].source} belongs in the main formula of sw.fit. Drop it here."
            )
        if (absorbed := _fixed_effects(after_bar)) and not may_absorb:
            raise SlopewiseError(f"Effects after | cannot be absorbed here. Write C({absorbed[0][0]}) as a term.")
        if not isinstance(outcome, Name | Call):
            raise SlopewiseError(
                f"The left of ~ must be one outcome, but it is {text.split('~')[0].strip()!r}. "
                "Put arithmetic in I(...). For successes out of trials, pass trials=."
            )
        random = _random_terms(outcome, bars)
        own = {*names_in(outcome), *itertools.chain(*absorbed, *(term.groups for term in random))}
        found = cls._of(text, outcome, right, [name for name in columns if name and name not in own])
        return dataclasses.replace(found, absorbed=absorbed, random=random)

    @classmethod
    def _of(cls, text: str, outcome: Atom, right: Node, others: Sequence[str]) -> "Formula":
        terms = _sum(right, others, [()])
        for term in terms:
            if len(term) > 1 and any(map(is_offset, term)):
                raise SlopewiseError(f"{':'.join(map(label_of, term))} multiplies an offset. Add offsets on their own.")
            if term == (outcome,):
                raise SlopewiseError(f"{label_of(outcome)} is on both sides of the formula. Remove it from the right.")
        offsets = tuple(atom for term in terms for atom in term if isinstance(atom, Call) and is_offset(atom))
        for atom in itertools.chain(*terms):
            if isinstance(atom, Call) and "." in names_in(atom):
                raise SlopewiseError(f"A dot stands for many columns, so it cannot be in {atom.source}. Name one.")
        kept = sorted((term for term in terms if not any(map(is_offset, term))), key=len)
        used = {name for term in kept for atom in term for name in names_in(atom)}
        written = [name for word in names_in(right) for name in (others if word == "." else [word])]
        predictors = tuple(name for name in dict.fromkeys(written) if name in used)
        return cls(text, outcome, tuple(kept), offsets, predictors)

    @property
    def atoms(self) -> list[Atom]:
        """Those on the right of ~."""
        return list(dict.fromkeys([*itertools.chain(*self.terms), *self.offsets]))

    @property
    def variables(self) -> list[str]:
        """Those on the right of ~."""
        return list(dict.fromkeys([*self.predictors, *(name for call in self.offsets for name in names_in(call))]))
