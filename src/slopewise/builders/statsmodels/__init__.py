"""Fits from statsmodels, which is never imported here: its objects are only read."""
