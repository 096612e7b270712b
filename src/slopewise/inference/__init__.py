"""Uncertainty: sandwiches, unconditional variance, simulation and the bootstrap."""
