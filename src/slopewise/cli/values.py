"""The words of options as the arguments that the library takes."""

import argparse
import csv
import math
import re
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from slopewise import limits
from slopewise.errors import SlopewiseError
from slopewise.estimates.contrasts import SCHEMES
from slopewise.inference.vcov import FOR_QUESTIONS, Bootstrap, Simulation
from slopewise.public.model import Model
from slopewise.questions.grids import PROFILES, variable_of
from slopewise.questions.options import Options
from slopewise.sampling.survey import Survey
from slopewise.sources.files import open_source
from slopewise.sources.options import FileOptions
from slopewise.sources.table import Source

_LABEL = re.compile(r"([^=\[]+\[.*?\]|[^=]+)=(.*)", re.DOTALL)


def split(text: str) -> list[str]:
    """At commas, except inside double quotes."""
    return [word.strip() for word in next(csv.reader([text.replace("\n", " ")], skipinitialspace=True), [])]


def names(words: Sequence[str], known: Collection[str] = ()) -> list[str]:
    return [name for word in words for name in ([word] if word in known else split(word))]


def number(text: str, what: str) -> float:
    try:
        if math.isfinite(value := float(text)):
            return value
    except ValueError:
        pass
    raise SlopewiseError(f"{what} needs a finite number, but got {text!r}. Correct it.")


def number_or_text(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text


def _range(text: str, name: str) -> list[float]:
    start, stop, step, *rest = [number(part, f"The range of {name}") for part in text.split(":")] + [1.0]
    if len(rest) > 1 or step == 0 or (stop - start) / step < 0:
        raise SlopewiseError(
            f"{name}={text} is no range. Write from:to, or from:to:step, with a step in that direction."
        )
    count = min((stop - start) / step + 1 + 1e-9, 1e19)
    limits.GRID_CELLS.check(int(count), f"{name}={text}", "Take a larger step.")
    return [float(f"{value:.12g}") for value in start + step * np.arange(int(count))]


def _values(model: Model, name: str, text: str) -> list[Any]:
    variable = variable_of(model, name)
    if variable.kind == "factor" and variable.has(text):
        return [text]
    if variable.clock:
        return [number_or_text(word) for word in split(text)]
    if ":" in text and "," not in text:
        return _range(text, name)
    return [word if variable.kind == "factor" or variable.has(word) else number(word, name) for word in split(text)]


def settings(model: Model, words: Sequence[str]) -> dict[str, Any]:
    """NAME=VALUES pairs. A bare name is all of a factor's levels."""
    found: dict[str, Any] = {}
    for word in words:
        name, equals, text = word.partition("=")
        for bare in () if equals else names([word], model.variables):
            found[bare] = None
        if equals:
            found[name.strip()] = [*(found.get(name.strip()) or ()), *_values(model, name.strip(), text)]
    return found


def variables(model: Model, words: Sequence[str]) -> dict[str, Any] | None:
    found: dict[str, Any] = {}
    for word in words:
        name, equals, how = (part.strip() for part in word.partition("="))
        if not equals:
            found |= dict.fromkeys(names([word], model.variables))
        elif name in found:
            raise SlopewiseError(
                f"--variables gives {name} twice. Ask for one change at a time, or use slopewise changes."
            )
        else:
            found[name] = how if how in SCHEMES else _values(model, name, how) if "," in how else number_or_text(how)
    return found or None


def source(path: str, given: argparse.Namespace) -> Source:
    separator = "\t" if given.separator in ("tab", "\\t") else given.separator
    na = None if given.na is None else tuple(code for word in given.na for code in split(word) or [""])
    options = FileOptions(given.encoding, separator, given.decimal, given.sheet, na)
    return open_source(path, options, on_dask=bool(given.scheduler) and path == given.data)


def equations(given: argparse.Namespace) -> dict[str, Any]:
    """The arguments of `fit` that give a model its further equations."""
    found = given_only(given, "zero", "scale", "nonparallel")
    if isinstance(given.nonparallel, str):
        found["nonparallel"] = split(given.nonparallel)
    return found


def labels(words: Sequence[str]) -> dict[str, str] | None:
    """NAME=TEXT, or NAME[LEVEL]=TEXT."""
    found = {}
    for word in words:
        if not (match := _LABEL.fullmatch(word)):
            raise SlopewiseError(f"--label {word} has no text. Write inc=Income, or 'sex[f]=Women' for a level.")
        found[match[1].strip()] = match[2].strip()
    return found or None


def _counts(text: str) -> list[Any]:
    return [count for word in split(text) for count in (_range(word, "--counts") if ":" in word else [word])]


def fit_vcov(given: argparse.Namespace) -> Any:
    if given.cluster and given.vcov not in (None, *FOR_QUESTIONS):
        raise SlopewiseError(f"--cluster and --vcov {given.vcov} contradict each other. Give one of them.")
    if given.cluster:
        return f"~{given.cluster.replace(',', '+').removeprefix('~')}"
    if given.vcov in FOR_QUESTIONS:
        return None
    return False if given.vcov == "none" else given.vcov


def survey(given: argparse.Namespace) -> Survey | None:
    found = given_only(given, "weights", "strata", "psu", "fpc", "lonely", "replicates", "method", "fay", "scales")
    if not found:
        return None
    if given.sample_weights and "weights" not in found:
        found["weights"] = given.sample_weights
    if "fpc" in found:
        found["fpc"] = number_or_text(found["fpc"])
    if "replicates" in found:
        found["replicates"] = split(found["replicates"])
    if "scales" in found:
        scales = [number(word, "--scales") for word in split(found["scales"])]
        found["scales"] = scales[0] if len(scales) == 1 else scales
    return Survey(**found)


def question_vcov(given: argparse.Namespace) -> Any:
    if given.vcov in ("simulation", "bootstrap"):
        # One seed for all the questions of a command, so that they share their draws.
        return ((Simulation if given.vcov == "simulation" else Bootstrap)(given.draws, given.seed)).seeded()
    return given.vcov if given.vcov in FOR_QUESTIONS else None


def options(model: Model, given: argparse.Namespace) -> Options:
    newdata = given.newdata if given.newdata in (None, *PROFILES) else source(given.newdata, given)
    columns = model.sample.rows.source.names if model.sample else ()
    found: Any = {
        "newdata": newdata,
        "at": settings(model, given.at) or None,
        "by": names(given.by, columns) or None,
        "where": given.among,
        "wts": False if given.wts == "none" else given.wts,
        "type": given.type,
        "counts": None if given.counts is None else _counts(given.counts),
        "random": given.random,
        "vcov": question_vcov(given),
        "conf_level": given.conf_level,
    }
    return {key: value for key, value in found.items() if value is not None}  # type: ignore[return-value]


def given_only(given: argparse.Namespace, *keys: str) -> dict[str, Any]:
    return {key: value for key in keys if (value := getattr(given, key, None)) is not None and value is not False}
