"""Evaluating an estimand over blocks, with exact Jacobians."""
