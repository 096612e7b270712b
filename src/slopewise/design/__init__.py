"""Formulas and variables to design columns, with exact derivatives."""
