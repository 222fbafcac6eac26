"""Siblings: two ops that do the same job by different conventions."""

from collections.abc import Callable
from typing import Any

import attrs

from opreg.base.tables import Table
from opreg.registry import op_attrs, plugins


@attrs.frozen
class Sibling:
    """One op of a pair of siblings."""

    op: str = attrs.field(validator=attrs.validators.instance_of(str))
    """The op's name. Its plugin need not be loaded, or even installed."""
    differs: str = attrs.field(validator=attrs.validators.instance_of(str))
    """What this op does and the other does not, as the rest of a sentence that begins with its name."""
    call: Callable[..., Any] | None = None
    """Makes a call of this op from the other's attrs and arrays, where the same inputs and keywords will not do.

    It returns an Example, an Example with a function that reorders this op's result, or None if there is no such call.
    """


_pairs: Table[frozenset[str], tuple[Sibling, Sibling]] = Table()


def register_siblings(first: Sibling, second: Sibling) -> None:
    """Say, once for both, that two ops are siblings. `opreg.compare` tries each in the other's place."""
    what = f"the pair of {first.op} and {second.op}"
    _pairs.register(frozenset([first.op, second.op]), (first, second), what)
    for one, other in ((first, second), (second, first)):
        if one.call is not None:
            op_attrs.store_attr(one.op, f"from:{other.op}", one.call, plevel=1)


def siblings_of(name: str) -> dict[str, str]:
    """Return how each op that is paired with this one differs from it."""
    plugins.list_plugins()  # A pair is written beside either of its ops.
    others = [side for names, pair in _pairs.items() if name in names for side in pair if side.op != name]
    return dict(sorted((side.op, side.differs) for side in others))
