"""Every example of the manual runs, and prints the text shown after it. Run this file to rewrite those texts."""

import contextlib
import io
import os
import re
import shlex
import tempfile
from pathlib import Path

import pytest

import slopewise as sw
from slopewise import limits
from slopewise.cli.main import main
from slopewise.estimates.result import DATED, RESERVED

ROOT = Path(__file__).resolve().parent.parent
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/**/*.md"))]
EXAMPLE = re.compile(r"(```(python|console)\n((?:(?!```).*\n)*)```\n)(\n```text\n(?:(?!```).*\n)*```\n)?")


def with_outputs(page):
    scope = {"__name__": "example"}

    def run(match):
        with contextlib.redirect_stdout(io.StringIO()) as shown:
            if match[2] == "python":
                exec(match[3], scope)
            for line in match[3].splitlines() if match[2] == "console" else ():
                assert main(shlex.split(line)[1:]) == 0, line
        return match[1] + (f"\n```text\n{shown.getvalue()}```\n" if match[4] else "")

    return EXAMPLE.sub(run, page.read_text(encoding="utf-8"))


@pytest.mark.parametrize(
    "page", [page for page in PAGES if EXAMPLE.search(page.read_text(encoding="utf-8"))], ids=lambda page: page.name
)
def test_examples_run_and_print_what_is_shown(page, tmp_path, monkeypatch):
    if page.name in ("imputations.md", "black-boxes.md"):
        pytest.importorskip("sklearn", "1.9", reason="the page shows the draws of this version")
    monkeypatch.chdir(tmp_path)
    assert with_outputs(page) == page.read_text(encoding="utf-8")


def test_the_reference_is_complete():
    api = (ROOT / "docs/reference/api.md").read_text(encoding="utf-8")
    assert [name for name in sw.__all__ if f"::: slopewise.{name}\n" not in api] == []


def test_every_column_and_statistic_is_defined():
    def fit(formula, family="logit"):
        return sw.fit(formula, "example:penguins", family)

    binary, mixed = fit("sex ~ body_mass_g + island"), fit("body_mass_g ~ bill_depth_mm + (1 | species)", "linear")
    found = sw.check(binary, focus="body_mass_g")
    tables = [found, found.effects, sw.residuals(binary), sw.exposure(binary, "island"), mixed.group_effects()]
    names = {*RESERVED, *DATED.values(), *sw.slopes(binary).summary().columns}
    names.update(*(table.to_polars().columns for table in tables))
    names.update(*(model.statistics() for model in (binary, mixed, fit("body_mass_g ~ sex | species", "linear"))))
    page = (ROOT / "docs/reference/results.md").read_text(encoding="utf-8")
    assert {name for name in names if f"`{name}`" not in page} == set()


# How each limit's row in limits.md begins.
LIMIT_ROWS = {
    "FORMULA_LENGTH": "Characters in a formula",
    "NESTING": "Depth of nesting",
    "TERMS": "Terms",
    "TERM_DEGREE": "Variables in one product",
    "BASIS_COLUMNS": "Columns of one spline",
    "IMPUTATIONS": "Imputations",
    "LEVELS": "Levels of a factor",
    "OUTCOMES": "Levels of an outcome",
    "COUNT": "A count in",
    "COEFFICIENTS": "Coefficients",
    "GRID_CELLS": "Cells of a grid",
    "RESULT_ROWS": "Rows of a result",
    "JACOBIAN": "Averaged quantities times",
    "JOINT_ESTIMATES": "Estimates in a",
    "CLUSTER_LEVERAGES": "The clusters' ranks times",
    "LEVERAGED_LEVELS": "Levels of the absorbed",
    "ABSORBED_LEVERAGES": "Pairs of absorbed",
    "CONDITIONAL_STEPS": "Rows times events",
    "RANDOM_TERMS": "Random terms in a formula",
    "RANDOM_COLUMNS": "Effects for each group in one random term",
    "MIXED_NUMBERS": "Rows times coefficients, with random effects",
    "CROSSED_EFFECTS": "Random effects that are crossed with the largest grouping",
    "CROSSED_CELLS": "Pairs of crossed random effects that meet",
    "QUADRATURE_POINTS": "Points of quadrature for each effect",
    "QUADRATURE_NODES": "Nodes of quadrature for each group",
    "QUADRATURE_IN_GROUP": "Nodes times the rows of one group",
    "QUADRATURE_WORK": "Nodes times all the rows",
    "DRAWS": "Draws",
    "STORED_DRAWS": "Averages times draws",
    "MODEL_FILE_BYTES": "Bytes in a saved",
    "MODEL_FILE_VALUES": "Values in a saved",
    "PANELS": "Panels",
}


@pytest.mark.parametrize("name", [name for name, limit in vars(limits).items() if isinstance(limit, limits.Limit)])
def test_each_limit_is_stated_in_its_own_row(name):
    page = (ROOT / "docs/reference/limits.md").read_text(encoding="utf-8")
    stated = re.findall(rf"^\| {LIMIT_ROWS[name]}[^|]*\| ([\d,]+) \|$", page, re.MULTILINE)
    assert stated == [f"{getattr(limits, name).most:,}"]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for page in PAGES:
            page.write_text(with_outputs(page), encoding="utf-8")
