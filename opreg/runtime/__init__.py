"""Runs ops and graphs: configured calls and their windows, threads, programs and targets."""
