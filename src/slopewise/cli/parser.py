"""The commands and their options."""

import argparse
import sys
from collections.abc import Callable, Sequence
from typing import Any, Literal

from slopewise import __version__
from slopewise.families import fitted_families

FORMATS = ("table", "csv", "json", "markdown", "latex", "html")
TYPES = ("response", "link", "zero", "count", "positive")
PLOTS = ("predictions", "slopes", "comparisons", "interactions", "curve", "group-effects")
_EXAMPLE = 'example:penguins "sex ~ flipper_length_mm + species"'
_POSITIONALS = {"coefficients": "TERM=COEFFICIENT ...", "table": "DATA FORMULA..."}
COMMANDS = {
    "explain": (
        "the main job: coefficients, average effects, and what they mean",
        f"{_EXAMPLE} --compare linear,probit",
    ),
    "fit": ("the table of coefficients, with fit statistics", f"{_EXAMPLE} --exponentiate"),
    "predictions": ("predicted probabilities or means", f"{_EXAMPLE} --at flipper_length_mm=180:220:10 --by species"),
    "comparisons": ("how predictions change when a variable does", f"{_EXAMPLE} --variables flipper_length_mm=iqr"),
    "slopes": ("marginal effects", f"{_EXAMPLE} --by island --vcov robust"),
    "interactions": (
        "how one variable changes the effect of another",
        f"{_EXAMPLE} --variables flipper_length_mm,species",
    ),
    "changes": ("changes of +1, +SD and marginal, with the predictions from and to", f"{_EXAMPLE} --amounts +sd,range"),
    "check": ("what a referee would test, and how far an effect moves", f"{_EXAMPLE} --focus flipper_length_mm"),
    "table": (
        "models side by side, for Word, LaTeX, HTML or Markdown",
        'example:penguins "sex ~ body_mass_g" "sex ~ body_mass_g + species" -o table.docx',
    ),
    "exposure": (
        "one exposure's effects: crude beside adjusted, and within subgroups",
        'example:penguins "body_mass_g ~ sex + species" --family gamma --variable sex --subgroups island --plot f.pdf',
    ),
    "plot": ("a figure, as PNG, SVG or PDF", f"{_EXAMPLE} --condition flipper_length_mm,species -o profile.png"),
    "report": ("one HTML file with findings, tables and figures", f"{_EXAMPLE} -o report.html"),
    "coefficients": (
        "probabilities and effects from the table in a paper",
        "Intercept=-2.67 white=0.44 --at white=0,1",
    ),
}


def _survey(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("a survey's design").add_argument
    add("--weights", metavar="COLUMN", help="sampling weights")
    add("--strata", metavar="COLUMN", help="strata")
    add("--psu", metavar="COLUMN", help="primary sampling units, within strata (default: each row)")
    add("--fpc", metavar="COLUMN", help="each stratum's population of PSUs, or its sampling rate")
    add("--lonely", choices=("refuse", "center", "certain"), help="for a stratum of one PSU (default: refuse)")
    add("--replicates", metavar="COLUMNS", help="replicate weights: w1,w2,w3, or a quoted pattern such as 'repwt*'")
    add("--method", choices=("brr", "jackknife", "bootstrap", "sdr"), help="by which the replicates were made")
    add("--fay", type=float, metavar="NUMBER", help="Fay's coefficient, for brr")
    add("--scales", metavar="NUMBERS", help="on the replicates' squared deviations: one for all, or one for each")


def _data(parser: argparse.ArgumentParser, command: str, is_saved: bool) -> None:
    parser.add_argument(
        "data",
        metavar="DATA",
        nargs="?" if is_saved else None,
        help="a file (CSV, TSV, gzip, Parquet, Excel, Stata, SPSS, SAS), a quoted glob, - for standard input, or "
        "example:penguins",
    )
    parser.add_argument(
        "formula",
        metavar="FORMULA",
        nargs="*" if is_saved else "+" if command == "table" else None,
        help='in quotes, such as "y ~ x * g + I(x**2)"',
    )
    files = parser.add_argument_group("reading the data").add_argument
    files("--encoding", help="of a text file that is not UTF-8, such as cp1252")
    files("--separator", help="between cells, such as ';' or tab (default: found from the file)")
    files("--decimal", metavar="MARK", help="'.' or ',' (default: found from the file)")
    files("--sheet", help="of a workbook: its name, or its number from 1")
    files(
        "--na",
        metavar="CODES",
        action="append",
        help="what stands for missing, in place of the usual codes: NA,-99; '' for empty cells only",
    )
    files("--scheduler", metavar="ADDRESS", help="of a Dask cluster, whose workers then read the files")
    saved = parser.add_argument_group("saved models").add_argument
    saved(
        "--model",
        metavar="FILE",
        action="append",
        help="a saved model, in place of FORMULA. DATA is then the fit's own, or new rows, or is left out"
        + ("; may be repeated" if command == "table" else ""),
    )
    if command != "table":
        saved("--save", metavar="FILE", help="also save the model, as JSON with no rows")
    model = parser.add_argument_group("the model").add_argument
    model("--family", default=None if is_saved else "logit", help=f"{', '.join(fitted_families())} (default: logit)")
    model("--where", metavar="CONDITION", help="fit only these rows: \"age >= 18 and sex == 'f'\"")
    model(
        "--label",
        metavar="NAME=TEXT",
        action="append",
        default=[],
        help="a name to show: inc=Income, or 'sex[f]=Women' for a level; may be repeated",
    )
    model("--no-linked", action="store_true", help="keep apart columns made from one another, such as age and age2")
    model("--no-bias-correction", action="store_true", help="leave a binary model with fixed effects as it is fitted")
    model(
        "--quadrature", type=int, metavar="POINTS", help="for random effects; 1 is Laplace's method (default: enough)"
    )
    model("--no-reml", action="store_true", help="fit a linear model with random effects by maximum likelihood")
    model("--event", help="the outcome value whose probability is modelled")
    model("--order", metavar="LEVELS", help="the outcome's levels, lowest or base first: low,mid,high")
    model("--freq-weights", metavar="COLUMN", help="how many observations each row stands for")
    model("--sample-weights", metavar="COLUMN", help="survey weights; implies robust errors")
    model("--trials", metavar="COLUMN", help="trials, of which the outcome counts the successes")
    model("--imputation", metavar="COLUMN", help="numbers a long file's imputations (default: mice's, Stata's, SPSS's)")
    model("--firth", action="store_true", help="Firth's penalised logit, for separation")
    model(
        "--zero", metavar="TERMS", help="of a zero-inflated or hurdle model's logit: 'x + z' (default: the formula's)"
    )
    model("--scale", metavar="TERMS", help="of a beta model's precision, or a binary or ordered model's error")
    model(
        "--nonparallel",
        metavar="NAMES",
        nargs="?",
        const=True,
        help="with a coefficient for each cut of an ordered model; all, if none is named",
    )
    _survey(parser)
    errors = parser.add_argument_group("uncertainty").add_argument
    errors(
        "--vcov",
        help="model, robust, HC0 to HC3, '~firm', '~firm+year', 'CR1~firm', unconditional, conditional, simulation, "
        "bootstrap or none; by default, what suits the data",
    )
    errors("--cluster", metavar="COLUMN", help="clusters for unconditional, simulation or bootstrap")
    errors("--draws", type=int, default=1000, help="for simulation or bootstrap (default: 1000)")
    errors("--seed", type=int, help="makes simulation or bootstrap repeatable")
    errors("--conf-level", type=float, default=0.95, metavar="LEVEL", help="default: 0.95")


def _random(add: Callable[..., object]) -> None:
    add(
        "--random",
        choices=("average", "zero", "fitted"),
        help="with random effects, predict for the population (default), the median group, or each row's own",
    )


def _averaging(add: Callable[..., object]) -> None:
    add("--among", metavar="CONDITION", help="average over only these rows, keeping all in the fit: 'treated == 1'")
    add("--wts", metavar="COLUMN", help="averaging weights, or none")


def _question(parser: argparse.ArgumentParser, command: str, many: dict[str, Any]) -> None:
    add = parser.add_argument_group("the question").add_argument
    add(
        "--variables",
        metavar="NAMES",
        **many,
        help="x,g or, with a change, x=5 x=sd x=20,30 g=pairwise; may be repeated",
    )
    add(
        "--at",
        metavar="NAME=VALUES",
        **many,
        help="set for every row: x=1,2,3 or x=1:20 or x=0:1:0.25; may be repeated",
    )
    add("--by", metavar="NAMES", **many, help="average within the observed groups of these columns")
    add("--newdata", help="a file of rows, or mean, median, atmeans or balanced (default: the estimation rows)")
    _averaging(add)
    add(
        "--type",
        choices=TYPES,
        help="what is predicted; the last three are parts of a model of counts or costs (default: response)",
    )
    add("--counts", metavar="COUNTS", help="ask about the probabilities of these counts: 0,1,2+ or 0:4,5+")
    _random(add)
    if command in ("predictions", "comparisons", "slopes", "interactions"):
        add("--rows", action="store_true", help="a result for each row, not the average")
        add("--transform", choices=("exp", "log"), help="applied last to the estimate and its limits")
    if command in ("comparisons", "plot"):
        add(
            "--comparison",
            help="difference (default), ratio, lnratio, lift, lnor, nnt, attributable, or a slope's name",
        )
    if command == "interactions":
        add("--comparison", help="difference (default), ratio or reri")
    if command in ("slopes", "plot"):
        add("--slope", help="dydx (default), eyex, eydx or dyex")
    if command in ("comparisons", "slopes"):
        add("--eps", type=float, help="the width of a finite-difference slope")
    if command in ("comparisons", "changes"):
        add("--centered", action="store_true", help="take half of a step each way")
    if command == "comparisons":
        add("--cross", action="store_true", help="change all the variables at once")
    if command == "changes":
        add("--amounts", help="any of +1,+sd,marginal,range,iqr (default: the first three)")
    if command == "explain":
        add("--compare", metavar="FAMILIES", help="fit these too, and set their effects side by side: linear,probit")
        add("--comparison", help="that --compare sets side by side, such as ratio (default: the slopes)")
    if command == "plot":
        add("--kind", choices=PLOTS, help="default: predictions with --condition alone, else slopes")
        add("--condition", metavar="NAMES", **many, help="the x axis, then a variable for colour, then one for panels")
        add("--points", action="store_true", help="show the observed data beside predictions")
        add("--groups", action="store_true", help="show the curves of single groups with random effects behind them")


def _table(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("the table").add_argument
    add("--show", choices=("effects", "coefficients", "odds_ratios"), default="effects", help="default: effects")
    add("--names", help="of the columns: Crude,Adjusted (default: their numbers)")
    add("--uncertainty", metavar="KINDS", help="any of errors,limits,p_values, or none")
    add("--stars", metavar="LEVELS", help="the p-values that each earn one, or none (default: 0.05,0.01,0.001)")
    add("--fixed-effects", metavar="NAMES", help="shown as Yes or No, or none (default: factors of over 12 levels)")
    add("--statistics", metavar="NAMES", help="of fit, such as aic,bic,auc, or none")
    add("--note", metavar="TEXT", action="append", help="a sentence for the foot; may be repeated")


def _exposure(parser: argparse.ArgumentParser, many: dict[str, Any]) -> None:
    add = parser.add_argument_group("the question").add_argument
    add("--variable", "--variables", "--focus", required=True, metavar="NAME", help="the exposure: x, or x=20,30")
    add("--subgroups", metavar="NAMES", **many, help="columns, for each of which the interaction is fitted")
    _averaging(add)
    _random(add)
    add("--plot", metavar="FILE", help="also draw the forest, as PNG, SVG or PDF")
    add("--measure", choices=("ratio", "difference", "odds_ratio"), help="that the forest shows (default: ratio)")


def _tests(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("tests").add_argument
    add("--hypothesis", help="a null value, an equation such as 'b1 - b0 = 0', reference, sequential or pairwise")
    add("--joint", action="store_true", help="one Wald test of all the rows")
    add("--multcomp", choices=("holm", "bonferroni", "fdr", "sup-t"), help="adjust for testing many rows")
    add("--equivalence", metavar="LOW,HIGH", help="test of equivalence; write --equivalence=-0.05,0.05")


def _output(parser: argparse.ArgumentParser, command: str) -> None:
    add = parser.add_argument_group("output").add_argument
    add("--title", help="of the table, figure or report")
    if command in ("plot", "report"):
        add("-o", "--output", required=True, metavar="FILE", help="the file to write")
        return
    add("--format", choices=FORMATS, help="default: by the ending of --output, else table")
    add(
        "--digits",
        type=int,
        default=3,
        choices=range(1, 16),
        metavar="N",
        help="significant digits in tables (default: 3)",
    )
    add(
        "-o",
        "--output",
        metavar="FILE",
        help="write here instead; a name that ends in .docx gives Word, and in .parquet, Parquet",
    )


def _published(parser: argparse.ArgumentParser, many: dict[str, Any]) -> None:
    parser.add_argument(
        "terms", nargs="+", metavar="TERM=COEFFICIENT", help="such as Intercept=-2 x=0.5 'I(x**2)=-0.01' x:z=0.1"
    )
    parser.add_argument(
        "--family", default="logit", help="logit (default), probit, cloglog, linear, poisson, negbin or gamma"
    )
    parser.add_argument("--at", metavar="NAME=VALUES", **many, help="values for every variable: x=1,2,3 or x=1:20")
    parser.add_argument("--effects", action="store_true", help="give the slopes at those values, not the predictions")


def _parser(words: Literal[1, "+"], is_saved: bool = False) -> argparse.ArgumentParser:
    """`words` is how many each of the repeatable options takes. `is_saved` if the model is, and needs no formula."""
    many: dict[str, Any] = {"action": "extend", "nargs": words, "default": []}
    parser = argparse.ArgumentParser(
        prog="slopewise",
        description="Says what a logistic regression, or another nonlinear model, means: in probabilities.",
        epilog=f"example:\n  slopewise explain {_EXAMPLE}\n\nEach command has its own --help.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"slopewise {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND", title="commands")
    for command, (purpose, example) in COMMANDS.items():
        own = commands.add_parser(
            command, help=purpose, description=f"{purpose[0].upper()}{purpose[1:]}.", allow_abbrev=False,
            usage=f"slopewise {command} {_POSITIONALS.get(command, 'DATA FORMULA')} [options]",
            epilog=f"example:\n  slopewise {command} {example}", formatter_class=argparse.RawDescriptionHelpFormatter,
        )  # fmt: skip
        if command == "coefficients":
            _published(own, many)
        else:
            _data(own, command, is_saved)
        if command == "fit":
            own.add_argument("--exponentiate", action="store_true", help="give odds ratios or rate ratios")
            own.add_argument("--limits", choices=("wald", "profile"), help="default: wald, but profile with --firth")
            own.add_argument("--group-effects", action="store_true", help="give each group's random effects instead")
        if command == "report":
            _random(own.add_argument)
        if command in ("explain", "report"):
            own.add_argument("--focus", metavar="VARIABLE", help="the one whose effect matters, which comes first")
        if command == "check":
            own.add_argument("--focus", metavar="VARIABLE", help="show its average effect under each remedy")
            own.add_argument("--plot", metavar="FILE", help="also draw the checks, as PNG, SVG or PDF")
        if command == "exposure":
            _exposure(own, many)
        elif command not in ("fit", "check", "report", "coefficients"):
            _question(own, command, many)
        if command not in ("exposure", "check", "plot", "report", "coefficients", "table"):
            _tests(own)
        if command == "table":
            _table(own)
        _output(own, command)
    return parser


def parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    """An option takes one word, so that it can stand before DATA; if words are then left over, it takes several."""
    words = sys.argv[1:] if arguments is None else arguments
    is_saved = any(word.partition("=")[0] == "--model" for word in words)
    given, left_over = _parser(1, is_saved).parse_known_args(words)
    return _parser("+", is_saved).parse_args(words) if left_over else given
