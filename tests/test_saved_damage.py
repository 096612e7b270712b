"""A damaged, oversized, inconsistent or newer file gets a SlopewiseError."""

import contextlib
import json
import random
import re
import tracemalloc

import pytest
import saved_models as kinds
from support import refuses

import slopewise as sw
from slopewise import limits
from slopewise.saved.files import checksum

ODD_VALUES = [None, True, -1, 0, 1, 3, 10**9, 2**64, -0.5, 1e308, "", "x", "g", "nan", [], [[]], [0], [[1.0]], {}]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.json"


def content(kind):
    return json.loads((kinds.FOLDER / f"{kind}.json").read_text(encoding="utf-8"))


def sealed(record):
    """With a checksum that fits, as a faulty program would have written it."""
    return json.dumps(record | {"checksum": checksum(json.dumps(record).encode())})


def places(node):
    """Each list or object, with a key of it. A list of numbers counts once, or they would be nearly all."""
    keys = list(node) if isinstance(node, dict) else range(len(node))
    for key in keys[:1] if isinstance(node, list) and len(node) > 4 else keys:
        yield node, key
        if isinstance(node[key], dict | list):
            yield from places(node[key])


def mutated(record, rng):
    every = list(places(record))
    (node, key), (other, other_key) = rng.choice(every), rng.choice(every)
    match rng.randrange(5):
        case 0:
            del node[key]
        case 1 if isinstance(node, list):
            node.append(node[key])
        case 2:
            node[key] = json.loads(json.dumps(other[other_key]))
        case _:
            node[key] = rng.choice(ODD_VALUES)
    return record


def check_mutations(kind, path, seeds):
    """Gives the number of files that were refused."""
    refused = 0
    for seed in seeds:
        path.write_text(sealed(mutated(content(kind), random.Random(f"{kind} {seed}"))))
        try:
            model = sw.load(path)
        except sw.SlopewiseError as error:
            assert str(path) in str(error)
            refused += 1
            continue
        with contextlib.suppress(sw.SlopewiseError):
            repr(model), sw.predictions(model, newdata=kinds.table()[:2])
    return refused


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("kind", kinds.KINDS)
def test_an_inconsistent_file_never_gives_a_traceback(kind, path):
    assert check_mutations(kind, path, range(10)) >= 2


def test_a_changed_byte_never_changes_an_answer(path):
    rng, text = random.Random(0), (kinds.FOLDER / "cr2.json").read_bytes()
    wanted, refused = repr(sw.load(kinds.FOLDER / "cr2.json")), 0
    for _ in range(300):
        place = rng.randrange(len(text))
        rest = rng.choice([b"", text[place + 1 :], bytes([rng.randrange(256)]) + text[place + 1 :]])
        path.write_bytes(text[:place] + rest)
        try:
            assert repr(sw.load(path)) == wanted
        except sw.SlopewiseError:
            refused += 1
    assert refused > 250


def test_other_layouts_of_the_same_content_open(path):
    text = json.dumps(content("cr2"), indent=4, sort_keys=True).replace("\n", "\r\n")
    path.write_text(text, encoding="utf-8-sig", newline="")
    assert repr(sw.load(path)) == repr(sw.load(kinds.FOLDER / "cr2.json"))


def deep(depth):
    nested = '{"kind": "operation", "name": "exp", "of": [' * depth + '"x"' + "]}" * depth
    record = content("logit")
    record["components"][0]["of"] = "HERE"
    return json.dumps(record).replace('"HERE"', nested)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (lambda: "", "not a saved"),
        (lambda: "y,x\n1,2\n", "not a saved"),
        (lambda: "[" * 100_000, "not a saved"),
        (lambda: '{"a": 1}', "not a saved"),
        (lambda: '{"a": ' * 100_000, "nested too deeply"),
        (lambda: deep(50_000), "nested too deeply"),
        (lambda: sealed(json.loads(deep(200))), "nested too deeply"),
        (lambda: json.dumps(content("logit"))[:900], "damaged.*truncated"),
        (lambda: json.dumps(content("logit") | {"version": 2, "fits": "anything"}), "version 2.*Upgrade"),
        (lambda: json.dumps(content("logit") | {"version": "1"}), "no version"),
        (lambda: json.dumps(content("logit") | {"formula": "y ~ z"}), "changed since it was saved"),
        (lambda: json.dumps(content("logit") | {"formula": float("nan")}), "damaged"),
        (lambda: sealed(content("logit") | {"later": 1}), "newer slopewise.*later"),
        (lambda: sealed(content("logit") | {"family": {"name": "os.system"}}), "family 'os.system', which is unknown"),
    ],
)
def test_the_cause_is_named(path, text, cause):
    path.write_text(text())
    with refuses(cause):
        sw.load(path)


@pytest.mark.parametrize(("kind", "field"), [("mixed_imputed", "log_sd"), ("mixed_crossed", "cholesky")])
def test_a_variance_past_all_floats(path, kind, field):
    text = re.sub(rf'("{field}": \[*)[^],]+', r"\g<1>1e308", json.dumps(content(kind)))
    path.write_text(sealed(json.loads(text)))
    with refuses("damaged: the variances"):
        sw.load(path)


def test_imputations_with_different_kinds_of_error(path):
    record = content("fixed_imputed")
    record["fits"][0]["covariance"]["model_based"] = False
    path.write_text(sealed(record))
    with refuses("damaged: the imputations"):
        sw.load(path)


def test_what_is_no_file(tmp_path):
    for given, cause in [(tmp_path / "absent.json", "no file"), (tmp_path, "not a saved"), ({}, "name of a file")]:
        with refuses(cause):
            sw.load(given)


def test_an_oversized_file_is_refused_before_it_is_parsed(path):
    with path.open("wb") as file:
        file.truncate(limits.MODEL_FILE_BYTES.most + 1)
    tracemalloc.start()
    with refuses("bytes; the limit"):
        sw.load(path)
    path.write_bytes(b'{"fits": [' + b"[]," * (limits.MODEL_FILE_VALUES.most // 2) + b"[]]}")
    with refuses("values; the limit"):
        sw.load(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5e7
