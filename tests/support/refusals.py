"""Reads a differential test's list of the refusals that it accepts from a bridge."""

import re


def listed_reason(refusals, name, message):
    """Return the reason for which an op may be refused with a message, or None.

    Each of `refusals` is a pattern for the op's whole name, a pattern for part of the message, and the reason.
    """
    for names, said, reason in refusals:
        if re.fullmatch(names, name) and re.search(said, message):
            return reason
    return None
