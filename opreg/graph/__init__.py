"""Graphs of ops: how they are built, run, printed, compared and stored."""
