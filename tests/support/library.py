"""The names of the library's ops, without those that tests register."""

import opreg


def _is_in_library(op):
    # A composite's compute is the core's.
    return (op.definition or op.compute).__module__.startswith("opreg_ops.")


LIBRARY = [name for name in opreg.list_ops() if _is_in_library(opreg.get_op(name))]
