"""Stata, SPSS and SAS files, whose variables and values carry labels."""

import codecs
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from slopewise.errors import SlopewiseError
from slopewise.sources.frames import PandasTable
from slopewise.sources.options import FileOptions
from slopewise.sources.table import Table, level_text

READERS = {".dta": "read_dta", ".sav": "read_sav", ".zsav": "read_sav", ".por": "read_por"}
READERS |= {".sas7bdat": "read_sas7bdat", ".xpt": "read_xport"}


def _level_names(column: Any, labels: Mapping[Any, str]) -> dict[str, Any]:
    """Each value's label, with the value, in their order. Nothing unless every value has one."""
    values = sorted(column.dropna().unique())
    if any(value not in labels for value in values):
        return {}
    uses = Counter(labels[value] for value in values)
    return {labels[v] if uses[labels[v]] == 1 else f"{labels[v]} ({level_text(v)})": v for v in values}


def _without_codes(column: Any, codes: Sequence[str]) -> Any:
    return column.mask(column.isin([value for value in column.dropna().unique() if level_text(value) in codes]))


def read_labelled(path: Path, options: FileOptions) -> Table:
    import pandas as pd
    import pyreadstat

    settings = {}
    if options.encoding:  # ReadStat knows the standard names, but not Python's aliases such as latin-1
        settings["encoding"] = codecs.lookup(options.encoding).name.replace("iso8859", "iso-8859")
    try:
        frame, meta = getattr(pyreadstat, READERS[path.suffix.lower()])(str(path), **settings)
    except pyreadstat.ReadstatError as error:
        raise SlopewiseError(f"Cannot read {path}: {error}. Check the file, or name its --encoding.") from error
    value_codes = {}
    for name in frame.columns:
        if frame[name].dtype.kind == "O":
            frame[name] = frame[name].where(frame[name] != "")
        if options.na:
            frame[name] = _without_codes(frame[name], options.na)
        labels = meta.variable_value_labels.get(name)
        if labels and (named := _level_names(frame[name], labels)):
            frame[name] = pd.Categorical(frame[name], list(named.values()), ordered=True).rename_categories(list(named))
            if not any(isinstance(value, str) for value in named.values()):
                value_codes[name] = {label: float(value) for label, value in named.items()}
    table = PandasTable(frame)
    table.labels = {name: label for name, label in meta.column_names_to_labels.items() if label}
    table.value_codes = value_codes
    return table
