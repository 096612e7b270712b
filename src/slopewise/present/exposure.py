"""An exposure's effects as a table and as sentences."""

import math
from collections.abc import Iterator

from slopewise.errors import listing
from slopewise.estimates.exposure import ExposureResult, Row
from slopewise.present import impact, numerals, random, sentences
from slopewise.present.layout import TextTable
from slopewise.present.numerals import NULL, Text, printable

MODELS = ("crude", "adjusted")
_RATIOS = ("ratio", "odds_ratio", "conditional_odds_ratio")
_OF_RISKS = {
    "difference": "Risk difference, points",
    "ratio": "Risk ratio",
    "odds_ratio": "Odds ratio",
    "conditional_odds_ratio": "Odds ratio, conditional",
    "nnt": "Number needed to treat",
}
_OF_MEANS = {"difference": "Difference of means", "ratio": "Ratio of means"}


def measure_name(result: ExposureResult, measure: str) -> str:
    names = _OF_RISKS if result.meaning.is_probability else _OF_MEANS
    return "Attributable fraction, %" if measure == "attributable" else names[measure]


def factor(result: ExposureResult, measure: str) -> int:
    """100 for what is shown in percents or points."""
    is_share = result.meaning.is_probability and measure in ("exposed", "unexposed", "difference")
    return 100 if is_share or measure == "attributable" else 1


def level_of(result: ExposureResult, row: Row) -> str:
    return result.meaning.codebook.level(row["subgroup"], row["level"])


def sides(result: ExposureResult, contrast: str) -> tuple[str, str]:
    """The exposed and the unexposed: each a label or a level's own word, or else such as "smoke = 1"."""
    name = result["term"][0]
    (change,) = result.meaning.changes[name, contrast]
    high, low = (result.meaning.codebook.level(name, level) for level in (change.high, change.low))
    if all(side[:1].isalpha() and len(side) > 3 for side in (high, low)) and high.lower() not in ("true", "false"):
        return high, low
    return f"{result.meaning.title(name)} = {high}", f"{result.meaning.title(name)} = {low}"


def _places(result: ExposureResult, row: Row, digits: int) -> int:
    """A measure has the same decimals in every row, unless a number would then have none of its digits."""
    measure, scale = row["measure"], factor(result, row["measure"])
    overall = result.rows(measure=measure, subgroup=None, contrast=row["contrast"])[-1]
    if measure in _RATIOS:
        gap = overall["estimate"] and overall["estimate"] - 1
        return max(digits - 1, numerals.decimals(None, max(abs(gap or 0), overall["std_error"] or 0), 1))
    if measure == "nnt":
        return max(digits - 2, 0)
    error = overall["std_error"] and overall["std_error"] * scale
    own = numerals.decimals(overall["estimate"] and overall["estimate"] * scale, error, digits - (scale == 100))
    return max(digits - 2, own - 1) if scale == 100 else own


def with_limits(result: ExposureResult, row: Row, digits: int = 3) -> str:
    """Such as "1.85 (1.19 to 2.89)"."""
    scale, places = factor(result, row["measure"]), _places(result, row, digits)
    estimate, low, high = (
        "infinity" if row[key] == math.inf else numerals.number(row[key] and row[key] * scale, places)
        for key in ("estimate", "conf_low", "conf_high")
    )
    if low == high == NULL:
        return estimate
    joiner = impact.THROUGH_INFINITY if impact.passes_infinity(row["conf_low"], row["conf_high"]) else "to"
    return f"{estimate} ({low} {joiner} {high})"


def tally(row: Row, side: str) -> str:
    """Events out of rows, or the rows alone, among the exposed or the unexposed."""
    return "/".join(f"{row[key]:,}" for key in (f"events_{side}", f"n_{side}") if row.get(key) is not None)


def _cells(result: ExposureResult, digits: int, **labels: str | None) -> list[str]:
    cells = []
    for model in MODELS:
        row = next(iter(result.rows(model=model, **labels)), None)
        p_value = "" if row is None or row["p_value"] is None else numerals.p_value(row["p_value"])
        cells += ["" if row is None else with_limits(result, row, digits), p_value]
    return cells


def _overall(result: ExposureResult, contrast: str, digits: int) -> Iterator[list[str]]:
    noun = "Risk, %" if result.meaning.is_probability else "Mean"
    names = dict(zip(("exposed", "unexposed"), sides(result, contrast), strict=True))
    rows = result.rows(model="adjusted", subgroup=None, contrast=contrast)
    for side, name in names.items():
        if counted := tally(rows[0], side):
            yield [f"{'Events/N' if 'events_exposed' in result else 'N'}: {name}", counted, "", "", ""]
    for measure in (row["measure"] for row in rows):
        name = f"{noun}: {names[measure]}" if measure in names else measure_name(result, measure)
        if measure == "attributable" and len(result.distinct("contrast")) > 1:
            name += ", all levels"
        yield [name, *_cells(result, digits, subgroup=None, contrast=contrast, measure=measure)]


def _within(result: ExposureResult, digits: int, **labels: str) -> Iterator[list[str]]:
    for row in result.rows(model="adjusted", **labels):
        yield [level_of(result, row), *_cells(result, digits, level=row["level"], **labels)]
    if "p_interaction" in result:
        crude, adjusted = (result.rows(model=model, **labels)[0]["p_interaction"] for model in MODELS)
        yield ["Interaction", "", numerals.p_value(crude), "", numerals.p_value(adjusted)]


def _panels(result: ExposureResult, digits: int) -> Iterator[tuple[str, list[list[str]]]]:
    contrasts = result.distinct("contrast")
    for contrast in contrasts:
        versus = " versus ".join(sides(result, contrast))
        yield versus if len(contrasts) > 1 else "", list(_overall(result, contrast, digits))
        for subgroup in result.distinct("subgroup"):
            for measure in (each for each in ("ratio", "difference") if each in result.distinct("measure")):
                heading = f"{measure_name(result, measure)}, by {result.meaning.title(subgroup)}"
                yield heading, list(_within(result, digits, contrast=contrast, subgroup=subgroup, measure=measure))


def adjustment(result: ExposureResult) -> str:
    if not result.adjusted_for:
        return "The model has nothing else to adjust for."
    return f"Adjusted for {', '.join(result.meaning.title(name) for name in result.adjusted_for)}."


def _footer(result: ExposureResult) -> str:
    parts = [adjustment(result)]
    if "conditional_odds_ratio" in result.distinct("measure"):
        parts.append("The odds ratio is that of the two risks; the conditional one is from the coefficient.")
    if subgroups := result.distinct("subgroup"):
        parts.append("Each test of interaction is of whether that measure is the same in all subgroups.")
    if "p_product" in result:
        tests = (
            f"{result.meaning.title(name)} {_p(result.rows(model='adjusted', subgroup=name)[0]['p_product'])}"
            for name in subgroups
        )
        parts.append(f"Wald tests of the adjusted models' product terms: {'; '.join(tests)}.")
    if result.meaning.random:
        parts.append(random.footer(result.meaning))
    if result.meaning.errors:
        parts.append(f"Standard errors: {result.meaning.labelled_errors}.")
    return " ".join(parts)


def grid(result: ExposureResult, digits: int = 3) -> TextTable:
    meaning, level = result.meaning, numerals.percent(result.conf_level)
    headers = ["", f"Crude ({level} CI)", "p", f"Adjusted ({level} CI)", "p"]
    subject = random.placed(meaning.noun, meaning)
    title = f"Association of {result.meaning.title(result['term'][0])} with the {subject}, {meaning.population}"
    table = TextTable(headers, [], [False, False, True, False, True], title, _footer(result), result.notes)
    for heading, rows in _panels(result, digits):
        if heading:
            table.headings.add(len(table.rows))
            table.rows.append([heading, "", "", "", ""])
            table.indented.update(range(len(table.rows), len(table.rows) + len(rows)))
        table.rows += rows
    return table


def _p(value: float | None) -> str:
    return "no test" if value is None else numerals.p_clause(value)


def _findings(result: ExposureResult, contrast: str) -> Iterator[str]:
    exposed, unexposed = sides(result, contrast)
    unit, level = "%" if result.meaning.is_probability else "", numerals.percent(result.conf_level)

    def said(row: Row, unit: str = "") -> str:
        estimate, bracket, limits = with_limits(result, row).partition(" (")
        return "not known" if row["estimate"] is None else estimate + unit + (bracket and f" ({level} CI {limits}")

    for model in MODELS:
        rows = {row["measure"]: row for row in result.rows(model=model, subgroup=None, contrast=contrast)}
        high, low = (said(rows[side], unit).partition(" (")[0] for side in ("exposed", "unexposed"))
        ratio = f", and a ratio of {said(rows['ratio'])}" if "ratio" in rows else ""
        yield (
            f"{'Before' if model == 'crude' else 'After'} adjustment, the {result.meaning.quantity} is {high} for "
            f"{exposed} and {low} for {unexposed}: a difference of "
            f"{said(rows['difference'], unit and sentences.POINTS)}{ratio}."
        )
    if (needed := rows.get("nnt")) and needed["estimate"] is not None:
        direction = "more" if needed["estimate"] > 0 else "fewer"
        yield f"The adjusted number needed to treat is {said(needed)}, for one {direction} event."
    if "attributable" in rows:
        yield f"The adjusted attributable fraction, against {unexposed} for all, is {said(rows['attributable'], '%')}."
    measure = "ratio" if "ratio" in rows else "difference"
    for subgroup in result.distinct("subgroup"):
        within = result.rows(model="adjusted", subgroup=subgroup, contrast=contrast, measure=measure)
        effects = listing([f"{said(row).partition(' (')[0]} for {level_of(result, row)}" for row in within], 8)
        yield (
            f"By {result.meaning.title(subgroup)}, the adjusted {measure} is {effects} "
            f"({_p(within[0].get('p_interaction'))} for interaction)."
        )


def explain(result: ExposureResult) -> str:
    lines = [line for contrast in result.distinct("contrast") for line in _findings(result, contrast)]
    lines += [f"{adjustment(result)} {sentences.scope(result)}", *(f"Note: {note}" for note in result.notes)]
    return Text("\n".join(map(printable, lines)))
