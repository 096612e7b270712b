import os

import hypothesis
import pytest
import support

import slopewise as sw
from slopewise.cli.main import main

# Parallel workers inherit this. Their oracles would otherwise fight over the cores, and take several times as long.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

hypothesis.settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
hypothesis.settings.load_profile("seeded")


@pytest.fixture
def data():
    return support.table()


@pytest.fixture(scope="session")
def model():
    return sw.fit("y ~ x * g + z + b", support.table())


@pytest.fixture
def run(capsys):
    """Runs the command line; gives its exit code, standard output and standard error."""

    def call(*words):
        return main([str(word) for word in words]), *capsys.readouterr()

    return call
