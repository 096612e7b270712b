"""Maximising a likelihood over blocks."""
