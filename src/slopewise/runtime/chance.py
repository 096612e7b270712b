"""Random numbers that are paired with the user's rows."""

import numpy as np

_OWN_STREAM = (0x510BE,)


def apart_from_data(seed: int | None = 0) -> np.random.Generator:
    """Simulated data are often drawn from `default_rng(0)`, whose numbers would then be the data themselves."""
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=_OWN_STREAM))
