"""Predictors that are secretly the square or the product of others, so that effects miss part of the change."""

from collections.abc import Mapping

import numpy as np

from slopewise.arrays import Array
from slopewise.design.design import Design
from slopewise.notes import Note, Topic


def hidden_product_notes(design: Design, columns: Mapping[str, Array]) -> list[Note]:
    names = [name for name in design.predictors if design.variables[name].kind != "factor"]
    if len(names) < 2:
        return []
    values = np.array([columns[name] for name in names])
    # Proportional columns have the same ratio of two random projections, which finds them without a triple loop.
    first, second = np.random.default_rng(0).uniform(1, 2, (2, values.shape[1]))
    notes = []
    with np.errstate(all="ignore"):
        products = np.triu(((values * first) @ values.T) / ((values * second) @ values.T))
        for target, ratio in enumerate((values @ first) / (values @ second)):
            for a, b in np.argwhere(np.abs(products - ratio) < 1e-6 * abs(ratio))[:20]:
                if target in (a, b) or (a == b and design.variables[names[a]].is_discrete):
                    continue
                if _proportional(values[target], values[a] * values[b]):
                    term = f"I({names[a]}**2)" if a == b else f"{names[a]}:{names[b]}"
                    what = f"the square of {names[a]}" if a == b else f"the product of {names[a]} and {names[b]}"
                    text = (
                        f"{names[target]} is {what}, but the model cannot know it: the effect of {names[a]} holds "
                        f"{names[target]} fixed. Write {term} in its place."
                    )
                    notes.append(Note(Topic.LINKED_COLUMNS, text))
    return notes


def _proportional(column: Array, other: Array) -> bool:
    scaled = other * (column @ other) / (other @ other)
    return bool(np.abs(column - scaled).max() < 1e-5 * np.abs(column).max())
