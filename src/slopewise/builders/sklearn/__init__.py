"""Estimators from scikit-learn."""
