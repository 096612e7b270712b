"""Fuzz one of our parsers with atheris, and everything that runs on what it accepts.

    python tools/fuzz.py formula 300    # or condition, hypothesis, saved; for 300 seconds of CPU

Any text must get an answer or a quick SlopewiseError. A traceback, a warning, a hang or a leap in memory is a fault.
Each fault is printed once, with the text that found it, and the search goes on. The exit status is 1 if there were any.
"""

import contextlib
import datetime
import json
import os
import random
import re
import resource
import signal
import sys
import tempfile
import time
import traceback
import warnings
from pathlib import Path

import atheris
import numpy as np
import polars as pl

# Coverage of the layers that read text guides the search. The numerical layers would only slow it.
READERS = ["slopewise.design", "slopewise.builders", "slopewise.saved", "slopewise.estimates.equations"]
with atheris.instrument_imports(include=READERS):
    import slopewise as sw
    import slopewise.builders.load
    import slopewise.questions.hypotheses
    from slopewise.saved.files import checksum

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import saved_models  # noqa: E402
from test_saved_damage import mutated  # noqa: E402

PATIENCE = 5  # seconds of CPU for one text
LEAP = 300_000  # kilobytes
FOLDER = Path(tempfile.mkdtemp(prefix="fuzz-"))

rng, ROWS = np.random.default_rng(0), 60
DATA = pl.DataFrame(
    {
        "y": rng.integers(0, 2, ROWS),
        "x": rng.normal(size=ROWS),
        "z": rng.uniform(1, 4, ROWS),
        "n": rng.poisson(3, ROWS),
        "b": rng.random(ROWS) < 0.5,
        "g": rng.choice(["a", "b", "c"], ROWS),
        "h": pl.Series(rng.choice(["lo", "hi"], ROWS), dtype=pl.Enum(["lo", "hi"])),
        "id": np.arange(ROWS) // 6,
        "one": np.ones(ROWS),
        "gap": pl.Series([None if row % 7 == 0 else row / 10 for row in range(ROWS)]),
        "day": [datetime.date(2024, 1, 1) + datetime.timedelta(int(days)) for days in rng.integers(0, 90, ROWS)],
        "my var": rng.normal(size=ROWS),
    }
)
MODEL = sw.fit("y ~ x * g + I(z**2)", DATA)


def formula(text):
    family = {"y": "logit", "n": "poisson", "g": "multinomial"}.get(text[:1], "linear")
    model = sw.fit(text, DATA, family)
    return str(model), str(sw.avg_slopes(model))


def condition(text):
    return str(sw.avg_predictions(MODEL, newdata=DATA, where=text))


def hypothesis(text):
    return str(sw.hypotheses(MODEL, text)), str(sw.hypotheses(MODEL, text, joint=True))


def saved(text):
    with contextlib.suppress(ValueError, TypeError, AttributeError):  # with its checksum, to get past that
        text = json.dumps(json.loads(text) | {"checksum": checksum(text.encode())})
    (path := FOLDER / "model.json").write_text(text)
    model = sw.load(path)
    rows = saved_models.table()[:3]
    return str(model), [result.explain() for result in saved_models.answers(model, rows).values()]


TARGETS = {"formula": formula, "condition": condition, "hypothesis": hypothesis, "saved": saved}
SEEDS = {
    "saved": [json.dumps(json.loads(file.read_bytes())) for file in sorted(saved_models.FOLDER.glob("*.json"))],
    "formula": [
        "y ~ x * g + I(x**2) - 1",
        "z ~ (x + b + h)^2 + `my var` + Q('gap')",
        "log(z + 1) ~ poly(x, 2, raw=True) + scale(n) + center(day)",
        "z ~ bs(x, df=4, degree=2) + cr(n, knots=[2, 4]) + bs(day, knots=['2024-02-01'])",
        "n ~ C(g, Treatment('b')) / x + C(h, levels=['hi', 'lo']) + factor(id, ref=2) + offset(log(z))",
        "g ~ I(h == 'lo') + {0 < x < 1} + I(day >= '2024-02-01')",
        "I(x > 0) ~ . - id",
        "z ~ x + b | id + g^h",
        "n ~ x | id:h",
        "z ~ x + (1 + x | id)",
        "z ~ x + (x || id) + (0 + n | g:h)",
        "y ~ x + (1 | g/id)",
    ],
    "condition": [
        "x > 0 and not (g == 'a' or b)",
        "g in ['a', 'b'] and id not in (1, 2)",
        "1 < z / 2 <= 3 | missing(gap)",
        "day >= '2024-02-01' & h < 'hi'",
        "abs(`my var` - log(z)) ** 2 != -1 and g != h and ~b == True",
    ],
    "hypothesis": [
        "b1 - b0 = 0",
        "exp(x) == 1",
        "g[b] / g[c]",
        "(x + x:g[b]) * 2 = I(z**2) ^ 2",
        "log(abs(b2)) = sqrt(-`Intercept`)",
        "C(g):x",
        "pairwise",
    ],
}
# What may stand for a name or a number: the columns, the edges of arithmetic, and values of the wrong kind.
OPERANDS = [
    *(f"`{name}`" if " " in name else name for name in DATA.columns),
    *(
        "0",
        "1",
        "-1",
        "2",
        "0.5",
        "50",
        "1e3",
        "1e-200",
        "1e200",
        "1e999",
        "(0/0)",
        "(x - x)",
        "True",
        ".",
        "b1",
        "b99",
    ),
    *("'a'", "''", "'nan'", "'2024-02-01'", "[]", "[1, 2]", "[1, 'a']", "[[1], 2]", "(1, 2)"),
]
FUNCTIONS = "I log log1p exp sqrt abs center scale poly bs cr C Q offset Treatment missing".split()  # noqa: SIM905
MARKS = "+ - * / : ^ ** | || & ~ , = == != < >= ( ) [ ] { } and or not in".split()  # noqa: SIM905
KEYWORDS = ["df=", "degree=", "knots=", "raw=", "ref=", "levels=", "x="]


def edited(text, chance):
    """The text with one word or field changed, in a way that keeps to the grammar."""
    if text.startswith('{"'):
        return json.dumps(mutated(json.loads(text), chance))
    word, operand = chance.choice(list(re.finditer(r"'[^']*'|[\w.]+", text))), chance.choice(OPERANDS)
    edits = [
        operand,
        chance.choice(FUNCTIONS) + ("" if word[0] in FUNCTIONS else f"({word[0]})"),
        f"{word[0]} {chance.choice(MARKS)} {operand}",
        f"({word[0]} {chance.choice(MARKS)} {operand})",
        f"{word[0]}, {chance.choice(KEYWORDS)}{operand}",
    ]
    return text[: word.start()] + chance.choice(edits) + text[word.end() :]


def peak_memory():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def give_up(*_):
    raise TimeoutError(f"No answer in {PATIENCE} seconds")


class Search:
    def __init__(self, target, seeds, seconds):
        self.target, self.seeds, self.end = target, seeds, time.process_time() + seconds
        self.tried, self.answered, self.faults = 0, [], set()

    def mutate(self, data, most_bytes, seed):
        """Few changes of bytes get past the parser, so half of the texts are edits of one that did."""
        chance = random.Random(seed)
        if chance.random() < 0.5:
            return atheris.Mutate(data, most_bytes)
        sound = chance.choice([self.seeds, self.answered or self.seeds])
        return edited(chance.choice(sound), chance).encode()[:most_bytes]

    def __call__(self, data):
        text, before = data.decode(errors="replace"), peak_memory()
        self.tried += 1
        signal.setitimer(signal.ITIMER_VIRTUAL, PATIENCE)
        try:
            with warnings.catch_warnings(action="error"):
                self.target(text)
            self.answered.append(text)
        except sw.SlopewiseError:
            pass
        except (Exception, pl.exceptions.PanicException) as error:
            ours = [frame for frame in traceback.extract_tb(error.__traceback__) if "slopewise" in frame.filename]
            place = f"{Path(ours[-1].filename).name}:{ours[-1].lineno}" if ours else "the harness"
            self.report(f"{type(error).__name__} in {place}", text, str(error)[:150])
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        if peak_memory() > before + LEAP:
            self.report(f"Memory leapt to {peak_memory() // 1000:,} MB", text)
        if time.process_time() > self.end:
            print(f"{self.tried:,} texts, {len(self.answered):,} answered, {len(self.faults)} faults", flush=True)
            os._exit(bool(self.faults))  # libFuzzer would take an exception for a crash

    def report(self, fault, text, message=""):
        if fault not in self.faults:
            self.faults.add(fault)
            (path := FOLDER / f"fault-{len(self.faults)}").write_text(text)
            print(f"{fault}. {message}\n    {text if len(text) <= 300 else path}", flush=True)


def main(name, seconds):
    seeds = SEEDS[name]
    for seed in seeds:  # a seed that is refused would lead nowhere
        TARGETS[name](seed)
    (corpus := FOLDER / "corpus").mkdir()
    for number, seed in enumerate(seeds):
        (corpus / str(number)).write_text(seed)
    (FOLDER / "words").write_text("".join(f'"{word}"\n' for word in [*OPERANDS, *FUNCTIONS, *MARKS, *KEYWORDS]))
    signal.signal(signal.SIGVTALRM, give_up)
    options = [
        f"-dict={FOLDER}/words",
        f"-artifact_prefix={FOLDER}/",
        f"-max_len={3 * max(map(len, seeds))}",
        "-verbosity=0",
    ]
    search = Search(TARGETS[name], seeds, float(seconds))
    atheris.Setup([sys.argv[0], str(corpus), *options], search, custom_mutator=search.mutate)
    atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
