"""How much a drawn test draws: a little by default, and all of it under --all."""

import pytest

# conftest.py sets this before any test module is imported.
thorough = False


def draws(few, many):
    """Return `few`, or `many` under --all. It suits a loop's count and Hypothesis's max_examples."""
    return many if thorough else few


def cases(values, few):
    """Return values for `parametrize`, of which those after the first `few` run only under --all."""
    return [pytest.param(value, marks=[pytest.mark.full] * (index >= few)) for index, value in enumerate(values)]


def seeds(few, many):
    """Return a decorator that runs a test with each `seed` below `few`, or below `many` under --all."""
    return pytest.mark.parametrize("seed", cases(range(many), few))
