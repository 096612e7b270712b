"""The ways to a `Model`: our own fit, a table of coefficients, or another library's fit."""
