"""Relay's annotations, which pass their input on."""
