"""Relay's quantised arithmetic."""
