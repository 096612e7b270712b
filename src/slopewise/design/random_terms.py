"""lme4's terms for random effects, such as `(1 + x | school / class)`, taken out of a formula's tree."""

from slopewise.design.syntax import Bar, Chain, Literal, Node

_ONE = Literal(1.0)


def without_bars(node: Node) -> tuple[Node, list[Bar]]:
    """The sum without the random terms that are added to it, and those. One that stands anywhere else stays."""
    rest, bars = _split(node)
    return _ONE if rest is None else rest, bars


def _split(node: Node) -> tuple[Node | None, list[Bar]]:
    if isinstance(node, Bar):
        return None, [node]
    if not isinstance(node, Chain) or node.first is None or node.rest[0][0] not in "+-":
        return node, []
    kept, bars = list[tuple[str, Node]](), list[Bar]()
    for sign, operand in [("+", node.first), *node.rest]:
        rest, found = _split(operand) if sign == "+" else (operand, [])
        bars += found
        if rest is not None:
            kept.append((sign, rest))
    if not bars:
        return node, []
    if not kept:
        return None, bars
    if kept[0][0] == "-":
        kept.insert(0, ("+", _ONE))
    return kept[0][1] if len(kept) == 1 else Chain(kept[0][1], tuple(kept[1:])), bars
