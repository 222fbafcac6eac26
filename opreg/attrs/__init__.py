"""Reflective, frozen records of typed fields."""
