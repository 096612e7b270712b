"""What terms are products of: factors, arithmetic in the variables, and the bases that were learnt."""

from collections.abc import Mapping

import numpy as np

from slopewise import limits
from slopewise.data.variables import Variable
from slopewise.design import bases
from slopewise.design import expressions as ex
from slopewise.design.compiler import Compiler
from slopewise.design.terms import Categorical, Component, Numeric
from slopewise.saved import schema
from slopewise.saved.consistency import Inconsistent, array, named, require, unsaveable

Variables = Mapping[str, Variable]
_DEEPEST = 4 * limits.NESTING.most  # a formula's level of nesting may be a sum, a product, a power and a function
_LONGEST_PRODUCT = 50


def write_expression(expression: ex.Expression, label: str) -> schema.Expression:
    name: object
    match expression:
        case ex.Constant(number):
            return float(number)
        case ex.Column(variable):
            return variable
        case ex.ByLevel(variable, table):
            return schema.ByLevel(variable, table.astype(float).tolist())
        case ex.Function(name) | ex.Comparison(name):
            pass
        case ex.Sum() | ex.Product() | ex.Quotient() | ex.Power():
            name = {ex.Sum: "+", ex.Product: "*", ex.Quotient: "/", ex.Power: "^"}[type(expression)]
        case _:
            raise unsaveable(
                f"the term {label} runs Python code, which a file never holds", "Add it to the table as a column"
            )
    return schema.Operation(name, [write_expression(part, label) for part in expression.parts()])  # type: ignore[arg-type]


def _operation(name: str, parts: list[ex.Expression]) -> ex.Expression:
    match name, parts:
        case "+", [_, _, *_]:
            return ex.Sum(tuple(parts))
        case "*", [_, _, *_] if len(parts) <= _LONGEST_PRODUCT:
            return ex.Product(tuple(parts))
        case "/", [above, below]:
            return ex.Quotient(above, below)
        case "^", [base, exponent]:
            return ex.Power(base, exponent)
        case _, [left, right] if name in ex.COMPARISONS:
            return ex.Comparison(name, left, right)
        case _, [argument] if name in ex.FUNCTIONS:
            return ex.Function(name, argument)
    raise Inconsistent(f"the operation {name} has the wrong number of operands")


def read_expression(record: schema.Expression, variables: Variables, depth: int = 0) -> ex.Expression:
    if depth > _DEEPEST:
        raise Inconsistent("it is nested too deeply")
    match record:
        case str():
            require(named(variables, record).kind != "factor", "a factor in arithmetic")
            return ex.Column(record)
        case schema.ByLevel():
            variable = named(variables, record.variable)
            require(variable.kind == "factor", "a number with levels")
            return ex.ByLevel(variable.name, array(record.values, [len(variable.levels)], "a factor's values"))
        case schema.Operation():
            return _operation(record.name, [read_expression(part, variables, depth + 1) for part in record.of])
    return ex.Constant(record)


def _write_basis(part: Numeric, basis: bases.Basis) -> schema.Component:
    curves, of = basis.curves, write_expression(basis.argument, part.label)
    if isinstance(curves, bases.Polynomials):
        shape = float(curves.center), float(curves.scale), curves.coefficients.tolist()
        return schema.Polynomials(part.label, of, *shape, part.sums_to_one)
    assert isinstance(curves, bases.Splines)
    spline = curves.spline
    if hasattr(spline, "k"):  # SciPy's BSpline, and else its PPoly
        return schema.BSplines(part.label, of, spline.t.tolist(), int(spline.k), spline.c.tolist(), part.sums_to_one)
    return schema.CubicSplines(part.label, of, spline.x.tolist(), spline.c.tolist(), part.sums_to_one)


def write_component(part: Component) -> schema.Component:
    if isinstance(part, Categorical):
        return schema.Factor(part.name)
    match part.expression:
        case bases.Basis() as basis:
            return _write_basis(part, basis)
        case ex.Comparison("==", codes, ex.Positions()):
            return schema.Categories(part.label, write_expression(codes, part.label), list(part.suffixes or ()))
    return schema.Number(part.label, write_expression(part.expression, part.label))


def _curves(record: schema.Polynomials | schema.BSplines | schema.CubicSplines) -> tuple[bases.Curves, int]:
    """With their number."""
    what = f"the basis {record.label[:80]}"
    if isinstance(record, schema.Polynomials):
        coefficients = array(record.coefficients, [None, None], what)
        require(0 < len(coefficients) <= limits.BASIS_COLUMNS.most + 1, what)
        return bases.Polynomials(record.center, record.scale, coefficients), coefficients.shape[1]
    from scipy.interpolate import BSpline, PPoly

    knots = np.array(record.knots)
    require(len(knots) > 1 and (knots[1:] >= knots[:-1]).all() and knots[0] < knots[-1], what)
    if isinstance(record, schema.BSplines):
        require(len(knots) >= 2 * record.degree + 2 and knots[record.degree] < knots[-1 - record.degree], what)
        spline = BSpline(knots, array(record.coefficients, [len(knots) - record.degree - 1, None], what), record.degree)
    else:
        spline = PPoly(array(record.coefficients, [4, len(knots) - 1, None], what), knots)
    return bases.Splines(spline, record.knots[0], record.knots[-1]), spline.c.shape[-1]


def read_component(record: schema.Component, variables: Variables) -> Component:
    if isinstance(record, schema.Factor):
        variable = named(variables, record.variable)
        require(variable.kind == "factor" and len(variable.levels) <= limits.LEVELS.most, "a factor")
        return Compiler(variables).whole(record.variable)
    of = read_expression(record.of, variables)
    if isinstance(record, schema.Number):
        return Numeric(record.label, of)
    if isinstance(record, schema.Categories):
        count = len(record.names)
        require(0 < count <= limits.LEVELS.most, "the categories of a term")
        return Numeric(record.label, ex.Comparison("==", of, ex.Positions(count)), count, True, tuple(record.names))
    curves, width = _curves(record)
    require(0 < width <= limits.COEFFICIENTS.most, "the columns of a basis")
    return Numeric(record.label, bases.Basis(curves, of), width, record.sums_to_one)
