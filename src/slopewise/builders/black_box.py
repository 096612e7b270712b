"""A model of a function that can only be called: its rows, its outcome, its variables and their steps."""

import dataclasses
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from slopewise import limits
from slopewise.arrays import Array
from slopewise.builders import probing
from slopewise.builders.equations import with_links
from slopewise.builders.foreign import memory_rows
from slopewise.builders.handed import read_inputs
from slopewise.data.block import OUTCOME, Block
from slopewise.data.inputs import Inputs
from slopewise.data.inventory import Roles
from slopewise.data.sample import Sample, read_sample
from slopewise.data.variables import Variable
from slopewise.design.design import Design
from slopewise.errors import SlopewiseError, counted, listing
from slopewise.families.unknown import Unknown, UnknownBinary, UnknownCategories
from slopewise.model import Outcome
from slopewise.notes import Note, Topic
from slopewise.predictors.black_box import BlackBox
from slopewise.predictors.function import FailedRefit, Function
from slopewise.predictors.scenarios import Scenarios
from slopewise.predictors.specification import Specification
from slopewise.public.model import Model
from slopewise.sources.frames import PandasTable
from slopewise.sources.native import NativeTable
from slopewise.sources.table import Level, plain

Classes = tuple[Level, ...] | None


@dataclass(frozen=True, eq=False)
class Parts:
    """What a builder knows of a black box."""

    function: Function
    table: NativeTable  # the columns that the function is handed
    frame: Any  # those and any others, in pandas
    symbol: str = "f"  # that stands for it in the formula
    reads: Collection[str] | None = None  # the columns that it reads, if they are known
    is_sure_of_reads: bool = False  # so that the others need not be tried
    outcome: str | None = None
    observed: Any = None  # the outcomes, as a column of pandas
    classes: Classes = None
    is_probability: bool | None = None  # of a single number, if that is known
    is_vote: bool = False  # it gives 1 for the class that it predicts, and 0 for the others
    weights: Mapping[str, str] = field(default_factory=dict)  # as `Roles` has them


def _usable(parts: Parts) -> tuple[Array, Array, list[Note]]:
    """The (rows,) positions of those with a weight and a prediction, the (columns, rows) predictions, and notes."""
    table, name = parts.table, parts.function.name
    weighted = read_sample(PandasTable(parts.frame), Roles((), (), parts.weights))
    kept, notes = memory_rows(weighted).positions, list[Any](weighted.notes)
    values = probing.in_calls(parts.function, len(kept), len(table.columns), lambda places: table.rows(kept[places]))
    is_known = np.isfinite(values).all(axis=0)
    if is_known.all():
        return kept, values, notes
    lost, gaps = kept[~is_known], parts.frame[list(parts.reads or table.columns)].isna()
    is_explained = gaps.iloc[lost].any(axis=1).to_numpy()
    if not is_explained.all() or not is_known.any():
        raise SlopewiseError(
            f"{name} returned a missing or infinite prediction (NaN) for {counted(len(lost), 'row')} of the data, "
            f"such as row {lost[is_explained.argmin()] + 1:,}. Mend it, or leave those rows out."
        )
    counts = listing(f"{column}: {count:,}" for column, count in gaps.iloc[lost].sum().items() if count)
    text = (
        f"Dropped {len(lost):,} of {counted(len(kept), 'row')} for missing values that {name} cannot take ({counts})."
    )
    return kept[is_known], values[:, is_known], [*notes, Note(Topic.DROPPED_ROWS, text)]


def _with_unheeded(
    parts: Parts, function: Function, inputs: Inputs, blocks: Sequence[Block]
) -> tuple[Inputs, list[Note]]:
    notes = []
    if parts.reads is None:
        unheeded = probing.unheeded(function, inputs, list(inputs.likes), blocks)
        inputs = dataclasses.replace(inputs, unheeded=frozenset(unheeded))
        if left_out := [name for name in unheeded if name not in (parts.outcome, *parts.weights.values())]:
            notes.append(f"No prediction changes with {listing(left_out)}, so default results leave such columns out.")
    elif not parts.is_sure_of_reads:
        unread = [name for name in inputs.likes if name in inputs.unread]
        if heeded := inputs.unread.difference(probing.unheeded(function, inputs, unread, blocks)):
            raise SlopewiseError(
                f"{function.name} also reads {listing(sorted(heeded))}. List all that it reads in variables=, and "
                "choose among them when you ask a question."
            )
    if carried := [name for name in inputs.likes if name not in inputs.variables and name not in inputs.unheeded]:
        kinds = "free text, identifiers, lists and columns with infinite values"
        notes.append(f"No effects are given for {listing(carried)}: {kinds} are only handed on.")
    return inputs, [Note(Topic.FIT, text) for text in notes]


def _described(parts: Parts, values: Array) -> tuple[Unknown, Outcome, Classes, list[Note]]:
    """What the (columns, rows) predictions are of."""
    name, classes, width = parts.outcome or "outcome", parts.classes, len(values)
    limits.OUTCOMES.check(width, f"What {parts.function.name} returns", "Return one class's probability.")
    if classes is not None and len(classes) != max(width, 2):
        raise SlopewiseError(
            f"There are {counted(len(classes), 'class', 'classes')} ({listing(classes)}), but {parts.function.name} "
            f"returns {counted(width, 'column')}. Name each of its columns in classes=."
        )
    phrase = "share classified as {}" if parts.is_vote else None
    if width > 2:
        classes = classes or tuple(range(width))
        return UnknownCategories(classes, "probability", phrase), Outcome(name), classes, []
    are_shares = bool(values.min() >= 0 and values.max() <= 1)
    is_of_events = parts.observed is not None and bool(parts.observed.dropna().isin([0, 1]).all())
    if classes is None and is_of_events:
        classes = (False, True) if parts.observed.dtype.kind == "b" else (0, 1)
    is_probability, notes = parts.is_probability or width == 2 or parts.classes is not None, []
    if is_probability and not are_shares and width == 1:
        raise SlopewiseError(
            f"{parts.function.name} returns numbers from {values.min():.3g} to {values.max():.3g}, which are no "
            "probabilities. Return the probability of the event, or leave out classes= and probability=."
        )
    if not is_probability and parts.is_probability is None and are_shares:
        is_probability = is_of_events or parts.observed is None
        if parts.observed is None:
            text = "Every prediction lies between 0 and 1, so they are taken as probabilities; see probability=."
            notes.append(Note(Topic.FIT, text))
    if classes is not None:
        outcome = Outcome.at_level(name, classes[1])
    else:
        outcome = Outcome(name, "the event" if is_probability else None)
    if is_probability:
        return UnknownBinary((), "probability", phrase), outcome, classes, notes
    return Unknown((), "positive" if values.min() > 0 else "any"), outcome, classes, notes


def _with_outcome(sample: Sample, observed: Any, classes: Classes) -> Sample:
    """For plots to show. They have no place for a missing outcome, so then there are none."""
    rows = memory_rows(sample)
    if observed is None or (observed := observed.iloc[rows.positions]).isna().any():
        return sample
    if classes is None:
        values = PandasTable(observed.to_frame(str(observed.name))).numbers(str(observed.name))
    else:
        codes, levels = observed.factorize()
        known = Variable(str(observed.name), "factor", classes)
        values = np.array([known.code(plain(level)) for level in levels], dtype=float)[codes]
    rows = rows.with_values(OUTCOME, values)
    return dataclasses.replace(sample, rows=rows, compact=rows)


def _step(variable: Variable, nobs: int) -> float:
    """Half a standard deviation. For dates it is an even number of days, so that they stay dates."""
    assert variable.moments is not None
    half = variable.moments.sd(nobs) / 2 if variable.moments.low < variable.moments.high else 0.0
    return 2.0 * max(round(half / 2), 1) if half and variable.clock and variable.clock.whole_days else half


def _is_flat_within(box: BlackBox, witness: Block, name: str) -> bool:
    """Whether nothing changes on either side of the rows' values, as far as the step reaches."""
    shifts = box.steps[name] * np.array([-0.5, -0.25, 0.25, 0.5])
    try:
        found = box.on(witness).called(Scenarios(4, moves={name: (np.ones(4), shifts)}))
    except SlopewiseError:
        return False
    return np.array_equal(found[:, ::2], found[:, 1::2])


def _with_wider_steps(box: BlackBox, block: Block, witness: Block) -> BlackBox:
    """A step may fall between the values of a number that has few, such as a count of children.

    A tree's slope would then be 0 or enormous, by where its library puts the splits. So it steps to the neighbours.
    """
    wider = {}
    for name in box.explanatory:
        step = box.steps.get(name, 0)
        if step and not (np.diff(np.unique(witness.columns[name])) <= step).any():
            gap = np.nanmin(np.diff(np.unique(block.columns[name])))
            if step < gap and _is_flat_within(box, witness, name):
                wider[name] = 2 * float(gap)
    return dataclasses.replace(box, steps={**box.steps, **wider}, widened=frozenset(wider))


def _specification(family: Unknown, sample: Sample, names: Sequence[str], linked: bool) -> Specification:
    def of(predictors: Sequence[str]) -> Specification:
        return Specification.of(family, Design.assemble(sample.variables, predictors, ()))

    complete = [name for name in names if name not in sample.missing]
    return dataclasses.replace(of(names), links=with_links(of(complete), sample, linked).links)


def black_box(parts: Parts, linked: bool, way_to_errors: str | None) -> Model:
    """Still without its learner. `way_to_errors` is for one that will have none."""
    kept, values, notes = _usable(parts)
    function = dataclasses.replace(parts.function, width=len(values))
    unread = [] if parts.reads is None else [name for name in parts.table.columns if name not in parts.reads]
    sample, inputs = read_inputs(parts.table, parts.frame, kept, parts.weights, unread)
    block = memory_rows(sample).block
    places = probing.witnesses(sample, block)
    witness = block.take(places)
    probing.prove(function, inputs, witness, values[:, places])
    inputs, on_columns = _with_unheeded(parts, function, inputs, [witness, block])
    family, outcome, classes, guesses = _described(parts, values)
    sample = _with_outcome(sample, parts.observed, classes)
    names = [name for name in inputs.variables if name not in inputs.unheeded]
    varying = [name for name in names if len(inputs.variables[name].levels) != 1]
    steps = {name: _step(own, sample.nobs) for name, own in inputs.variables.items() if not own.is_discrete}
    specification = _specification(family, sample, [name for name in varying if steps.get(name) != 0], linked)
    box = BlackBox(
        specification, np.empty(0), function=function, inputs=inputs, steps=steps,
        witness=(witness, values[:, places]),
    )  # fmt: skip
    remedy = way_to_errors or "Use vcov=sw.Bootstrap(200)"
    no_errors = Note(Topic.NO_ERRORS, f"A black box has errors only by the bootstrap. {remedy}.")
    arguments = ", ".join(name for name in inputs.likes if name not in inputs.unheeded)
    return Model(
        f"{parts.outcome or 'outcome'} ~ {parts.symbol}({arguments})",
        _with_wider_steps(box, block, witness),
        outcome,
        sample,
        notes=(no_errors, *notes, *on_columns, *guesses, *specification.links.notes),
        why_no_fit="it is a black box, with no coefficients or likelihood",
    )


def refitted(box: BlackBox, predict: Callable[[Any], Any]) -> BlackBox:
    remedy = "A resample may lack a rare level, so merge such levels, or have the model accept unknown ones"
    function = Function(predict, "The refitted model", box.function.width, remedy, FailedRefit)
    return dataclasses.replace(box, function=function, witness=None)
