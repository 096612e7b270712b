"""Stata, SPSS and SAS files, whose variables and values carry labels."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from slopewise.errors import SlopewiseError
from slopewise.sources.frames import PandasTable
from slopewise.sources.table import Table, level_text

READERS = {".dta": "read_dta", ".sav": "read_sav", ".zsav": "read_sav", ".por": "read_por"}
READERS |= {".sas7bdat": "read_sas7bdat", ".xpt": "read_xport"}


def _named_levels(column: Any, labels: Mapping[Any, str]) -> Any:
    """An ordered factor if every value has a label, else the column as it is."""
    import pandas as pd

    values = sorted(column.dropna().unique())
    if not values or any(value not in labels for value in values):
        return column
    uses = Counter(labels[value] for value in values)
    names = [labels[v] if uses[labels[v]] == 1 else f"{labels[v]} ({level_text(v)})" for v in values]
    return pd.Categorical(column, categories=values, ordered=True).rename_categories(names)


def read_labelled(path: Path, encoding: str | None) -> Table:
    import pyreadstat

    options = {"encoding": encoding} if encoding else {}
    try:
        frame, meta = getattr(pyreadstat, READERS[path.suffix.lower()])(str(path), **options)
    except pyreadstat.ReadstatError as error:
        raise SlopewiseError(f"Cannot read {path}: {error}. Check the file, or name its --encoding.") from error
    for name in frame.columns:
        if frame[name].dtype.kind == "O":
            frame[name] = frame[name].where(frame[name] != "")
        if labels := meta.variable_value_labels.get(name):
            frame[name] = _named_levels(frame[name], labels)
    table = PandasTable(frame)
    table.labels = {name: label for name, label in meta.column_names_to_labels.items() if label}
    return table
