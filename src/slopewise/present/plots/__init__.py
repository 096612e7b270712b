"""Figures in matplotlib. They use neither pyplot nor any global setting."""
