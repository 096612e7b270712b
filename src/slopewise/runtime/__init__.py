"""Threads, forks and progress bars."""
