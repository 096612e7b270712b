"""Predictors that were made from one another by hand: how they are found, and how they move together."""
