"""Text to syntax trees, for formulas and for arithmetic. Nothing here, or after it, runs the text as code."""

import re
from dataclasses import dataclass, field
from typing import ClassVar

from slopewise import limits
from slopewise.errors import SlopewiseError

_TOKEN = re.compile(
    r"""\s*(?:(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)(?![\w.])
    |(?P<name>(?:[\w.]|[^\x00-\x7f\s])+)
    |`(?P<quoted>[^`]+)`
    |(?P<text>"[^"]*"|'[^']*')
    |(?P<mark>\*\*|[<>=!]=|[-+*/:^~(){}\[\],=<>&|])
    |(?P<other>\S))""",
    re.VERBOSE,
)
_TRUTHS = {"True": 1.0, "TRUE": 1.0, "False": 0.0, "FALSE": 0.0}
# Operators from the loosest to the tightest. Signs and powers bind tighter still.
Grammar = tuple[tuple[str, ...], ...]
FORMULA: Grammar = (("+", "-"), ("*", "/"), (":",))
ARITHMETIC: Grammar = (("|",), ("&",), ("<", "<=", ">", ">=", "==", "!="), ("+", "-"), ("*", "/"))


@dataclass(frozen=True)
class Name:
    text: str


@dataclass(frozen=True)
class Literal:
    value: float | str


@dataclass(frozen=True)
class Items:
    items: tuple["Node", ...]


@dataclass(frozen=True)
class Call:
    function: str
    arguments: tuple["Node", ...]
    keywords: tuple[tuple[str, "Node"], ...]
    source: str = field(compare=False, repr=False)


@dataclass(frozen=True)
class Chain:
    """Operands joined by operators of one precedence. A sign is a chain whose `first` is None."""

    first: "Node | None"
    rest: tuple[tuple[str, "Node"], ...]


@dataclass(frozen=True)
class Raised:
    base: "Node"
    exponent: "Node"
    source: str = field(compare=False, repr=False)


@dataclass(frozen=True)
class Bar:
    """A random term: `(terms | groups)` or, if its effects are not correlated, `(terms || groups)`."""

    terms: "Node"
    groups: "Node"
    is_correlated: bool
    source: str = field(compare=False, repr=False)


Node = Name | Literal | Items | Call | Chain | Raised | Bar


class _Parser:
    def __init__(self, text: str, what: str) -> None:
        limits.FORMULA_LENGTH.check(len(text), f"The {what}", "Shorten it.")
        self.text, self.what = text.rstrip(), what
        self.tokens = list(_TOKEN.finditer(self.text))
        self.position = self.depth = 0

    def mark(self, ahead: int = 0) -> str | None:
        index = self.position + ahead
        return self.tokens[index]["mark"] if index < len(self.tokens) else None

    def accept(self, *marks: str) -> str | None:
        mark = self.mark()
        if mark not in marks:
            return None
        self.position += 1
        return mark

    def refusal(self, expected: str) -> SlopewiseError:
        if self.position >= len(self.tokens):
            return SlopewiseError(f"The {self.what} ends too soon, after {self.text[-30:]!r}. Add {expected}.")
        token = self.tokens[self.position]
        found = token[0].strip()
        near = self.text[max(0, token.start() - 20) : token.end() + 20]
        hints = {"|": " A random term is written (1 + x | group), and fixed effects follow a single bar."}
        hint = hints.get(found, " Put a name that holds spaces or signs in backticks: `my var`.")
        return SlopewiseError(f"The {self.what} has {found!r} in {near!r}, where it needs {expected}.{hint}")

    def expect(self, mark: str) -> None:
        if not self.accept(mark):
            raise self.refusal(repr(mark))

    def finish(self) -> None:
        if self.position < len(self.tokens):
            raise self.refusal("an operator")

    def since(self, start: int) -> str:
        return self.text[self.tokens[start].start() : self.tokens[self.position - 1].end()].strip()

    def chain(self, grammar: Grammar, level: int = 0) -> Node:
        if level == len(grammar):
            return self.signed(grammar)
        first, rest = self.chain(grammar, level + 1), []
        while operator := self.accept(*grammar[level]):
            rest.append((operator, self.chain(grammar, level + 1)))
        return Chain(first, tuple(rest)) if rest else first

    def signed(self, grammar: Grammar) -> Node:
        self.depth += 1
        limits.NESTING.check(self.depth, f"The {self.what}", "Write it with fewer parentheses.")
        start = self.position
        if sign := self.accept("+", "-"):
            node: Node = Chain(None, ((sign, self.signed(grammar)),))
        else:
            node = self.atom(grammar)
            if self.accept("**", "^"):
                node = Raised(node, self.signed(grammar), self.since(start))
        self.depth -= 1
        return node

    def atom(self, grammar: Grammar) -> Node:
        start = self.position
        if self.accept("("):
            inner = self.chain(grammar)
            if grammar is ARITHMETIC and self.accept(","):
                return Items((inner, *self.arguments(")")[0]))
            if grammar is FORMULA and self.accept("|"):
                is_correlated, groups = not self.accept("|"), self.chain(grammar)
                self.expect(")")
                return Bar(inner, groups, is_correlated, self.since(start))
            self.expect(")")
            return inner
        if self.accept("{"):
            inner = self.chain(ARITHMETIC)
            self.expect("}")
            return Call("I", (inner,), (), f"I({self.since(start)[1:-1]})")
        if grammar is ARITHMETIC and self.accept("["):
            return Items(self.arguments("]")[0])
        if start >= len(self.tokens) or self.tokens[start].lastgroup in ("mark", "other"):
            raise self.refusal("a name or a number")
        token = self.tokens[start]
        self.position += 1
        if token["number"] or token["text"]:
            return Literal(float(token["number"]) if token["number"] else token["text"][1:-1])
        if token["name"] in _TRUTHS:
            return Literal(_TRUTHS[token["name"]])
        if not (token["name"] and self.accept("(")):
            return Name(token["name"] or token["quoted"])
        arguments, keywords = self.arguments(")")
        if token["name"] == "Q" and len(arguments) == 1 and isinstance(arguments[0], Literal):
            return Name(str(arguments[0].value))
        return Call(re.sub(r"^(np|numpy)\.", "", token["name"]), arguments, keywords, self.since(start))

    def arguments(self, closing: str) -> tuple[tuple[Node, ...], tuple[tuple[str, Node], ...]]:
        positional, keywords = [], []
        while not self.accept(closing):
            if closing == ")" and self.mark(1) == "=" and (keyword := self.tokens[self.position]["name"]):
                self.position += 2
                keywords.append((keyword, self.chain(ARITHMETIC)))
            else:
                positional.append(self.chain(ARITHMETIC))
            if not self.accept(",") and self.mark() != closing:
                raise self.refusal(repr(closing))
        return tuple(positional), tuple(keywords)


class _ConditionParser(_Parser):
    """Arithmetic with words for logic. `not` and `in` bind as comparisons do, so tighter than `and`."""

    _WORDS: ClassVar = {"or": "|", "and": "&", "not": "not", "in": "in"}
    _COMPARING = 2  # their level in ARITHMETIC

    def mark(self, ahead: int = 0) -> str | None:
        index = self.position + ahead
        word = self.tokens[index]["name"] if index < len(self.tokens) else None
        return self._WORDS.get(word or "") or super().mark(ahead)

    def refusal(self, expected: str) -> SlopewiseError:
        if self.mark() == "=":
            return SlopewiseError(f"The condition {self.text[:80]!r} has a single =. To compare, write ==.")
        if self.mark() in ("&", "|") or (
            self.position < len(self.tokens) and self.tokens[self.position]["other"] == "!"
        ):
            return SlopewiseError(f"The condition {self.text[:80]!r} needs {expected}. Join parts with and, or, not.")
        return super().refusal(expected)

    def chain(self, grammar: Grammar, level: int = 0) -> Node:
        if level != self._COMPARING:
            return super().chain(grammar, level)
        is_negated = False
        while self.accept("not", "~"):
            is_negated = not is_negated
        node = super().chain(grammar, level)
        if (self.mark(), self.mark(1)) == ("not", "in"):
            self.position, is_negated = self.position + 1, not is_negated
        if self.accept("in"):
            node = Chain(node, (("in", self.chain(grammar, level + 1)),))
        return Chain(None, (("not", node),)) if is_negated else node


def parse_condition(text: str) -> Node:
    parser = _ConditionParser(text, "condition")
    node = parser.chain(ARITHMETIC)
    parser.finish()
    return node


def parse_formula(text: str) -> tuple[Node, Node, Node | None]:
    """The outcome, the predictors, and any fixed effects, which follow a bar."""
    if not isinstance(text, str) or "~" not in text:
        shown = repr(text) if isinstance(text, str) else f"a {type(text).__name__}"
        raise SlopewiseError(f"The formula must be text of the form 'outcome ~ x + z', but it is {shown[:80]}.")
    parser = _Parser(text, "formula")
    outcome = parser.chain(FORMULA)
    parser.expect("~")
    predictors = parser.chain(FORMULA)
    absorbed = parser.chain(FORMULA) if parser.accept("|") else None
    parser.finish()
    return outcome, predictors, absorbed


def parse_terms(text: str) -> Node:
    parser = _Parser(text, "formula")
    node = parser.chain(FORMULA)
    parser.finish()
    return node


def parse_equation(text: str) -> tuple[Node, Node | None]:
    """The two sides, of which a bare expression has only the left."""
    parser = _Parser(text, "hypothesis")
    left = parser.chain(ARITHMETIC)
    right = parser.chain(ARITHMETIC) if parser.accept("=") else None
    parser.finish()
    return left, right


def children(node: Node) -> tuple[Node, ...]:
    match node:
        case Chain(first, rest):
            return (*([] if first is None else [first]), *(operand for _, operand in rest))
        case Raised(base, exponent):
            return base, exponent
        case Call(_, arguments):
            return arguments
        case Items(items):
            return items
    return ()
