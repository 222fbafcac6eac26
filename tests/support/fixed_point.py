"""Exact rounding, and scales that make it matter, for the tests of quantised ops."""

import math
from fractions import Fraction

import numpy as np


def scales(rng, shape=()):
    # Small dyadic ratios make many ties.
    return np.float32(rng.choice([0.125, 0.25, 0.375, 0.5, 1, 1.5, 0.1, 0.037], shape))


def rounded(value, ties_away=False):
    return -rounded(-value) if ties_away and value < 0 else math.floor(value + Fraction(1, 2))
