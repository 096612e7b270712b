"""Words that must not mislead: refusals, help, and what a notebook shows."""

import doctest
import inspect
import pickle
import pydoc
import re

import pandas as pd
import pytest
import statsmodels.api as sm
from support import refuses

import slopewise as sw
from slopewise import translations
from slopewise.families import fitted_families

FUNCTIONS = [name for name in sw.__all__ if name.islower()]


def test_other_tools_words_are_translated(data, model):
    for family, ours in [
        ("binomial", "'logit'"),
        (sm.families.Binomial(), "'logit'"),
        ("Gaussian", "'linear'"),
        ("negative.binomial", "'negbin'"),
        ("ologit", "'ordered_logit'"),
    ]:
        with refuses(f"Use {ours}"):
            sw.fit("y ~ x", data, family)
    for vcov, ours in [("CR2", "'~firm'"), ("cr1", "'CR1~firm'"), ("nonrobust", "'model'"), ("hetero", "'robust'")]:
        with refuses(ours):
            sw.avg_slopes(model, vcov=vcov)
    for argument, ours in [("strata", "survey="), ("absorb", r"x \| firm"), ("cluster", "vcov="), ("link", "family=")]:
        with refuses(ours):
            sw.fit("y ~ x", data, **{argument: "g"})
    with refuses("Use by="):
        sw.avg_slopes(model, over="g")


def test_translations_name_families_that_exist():
    named = {name for advice in translations.FAMILY_WORDS.values() for name in re.findall(r"(?<!=)'(\w+)'", advice)}
    assert "logit" in named and named <= fitted_families().keys()


def test_a_near_spelling_that_means_something_else_is_not_offered(data, model):
    for call in (
        lambda: sw.fit("y ~ x", data, "tobit"),
        lambda: sw.fit("y ~ x", data, "loglog"),
        lambda: sw.avg_slopes(model, vcov="HC4"),
        lambda: sw.fit("y ~ age", data.assign(wage=1)),
    ):
        with refuses("Choose from"):
            call()
    for slip in ("bodymass_g", "mass", "body_ma", "BODY_MASS_G", "obdy_mass_g"):
        with refuses("Did you mean 'body_mass_g'"):
            sw.fit(f"sex ~ {slip}", "example:penguins")


def test_help_names_every_option_that_a_verb_takes(model):
    shown = pydoc.render_doc(sw.avg_slopes, renderer=pydoc.plaintext)
    parameters = inspect.signature(sw.avg_slopes).parameters
    assert all(name in parameters and f" {name}: " in shown for name in sw.Options.__annotations__)
    defaults = {name: each.default for name, each in parameters.items() if name != "model"}
    assert repr(sw.avg_slopes(model, **defaults)) == repr(sw.avg_slopes(model))
    assert "at" in inspect.signature(sw.max_slopes).parameters
    assert "by" not in inspect.signature(sw.max_slopes).parameters
    with refuses("by= does not apply to max_slopes"):
        sw.max_slopes(model, by="g")


@pytest.mark.parametrize("name", FUNCTIONS)
def test_every_function_has_an_example_that_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code = "".join(example.source for example in doctest.DocTestParser().get_examples(getattr(sw, name).__doc__))
    assert f"sw.{name}(" in code
    exec(code, {"sw": sw})


def test_explanations_display_as_text(data, model):
    small, large = sw.fit("y ~ x", data), sw.fit("y ~ x + b", data)
    for result in (sw.avg_slopes(model), sw.check(small), sw.lr_test(small, large), sw.exposure(large, "b")):
        text = result.explain()
        assert isinstance(text, str) and repr(text) == text == pickle.loads(pickle.dumps(text))


def test_a_file_displays_as_a_table(tmp_path):
    (tmp_path / "a.csv").write_text("<i>,n,day\n<b>\x1b,1.5,2020-01-02\nb,,2020-01-03\n")
    for stream, size in ((False, "2 rows"), (True, "A stream")):
        read = sw.read(tmp_path / "a.csv", stream=stream)
        for shown in (repr(read), read._repr_html_()):
            assert all(words in shown for words in (size, "1.5", "(missing)", "2020-01-03")) and "\x1b" not in shown
        assert "<table>" in shown and "<b>" not in shown and "<i>" not in shown


def test_a_model_answers_to_other_libraries_names(model):
    assert model.summary() == repr(model.summary()) == repr(model)
    with refuses(r"sw.predictions\(model, newdata="):
        model.predict({"x": [1]})
    with pytest.raises(AttributeError, match=r"model.coefficients\(\)"):
        model.params  # noqa: B018
    assert not hasattr(model, "nonsense")


def test_a_files_label_names_the_event_of_a_0_1_outcome(data, tmp_path):
    path = tmp_path / "a.dta"
    frame = pd.DataFrame({"y": data.y, "two": data.y + 1, "x": data.x})
    frame.to_stata(path, variable_labels={"y": "Insured", "two": "Sex"})
    assert "probability of Insured is" in sw.avg_slopes(sw.fit("y ~ x", path)).explain()
    assert "Event: Insured = 0" in repr(sw.fit("y ~ x", path, event=0))
    assert "Event: Sex = 1" in repr(sw.fit("two ~ x", path, event=1))
