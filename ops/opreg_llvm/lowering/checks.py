"""Gathers what a program must still refuse, as the reference would: sizes that only a plan knows, and bad data."""

from collections.abc import Hashable, Sequence

import numpy as np

from opreg import Node, Value
from opreg_llvm.calls import check
from opreg_llvm.constants import Constant, Shaped, recipe_of
from opreg_llvm.lowering.table import LOWERINGS
from opreg_llvm.sizes import Dims


class Checks:
    def __init__(self) -> None:
        self.of_sizes: dict[Hashable, Node] = {}
        """A node of each kind whose shape rule has seen only symbols."""
        self.of_plans: list[Shaped] = []
        """The checks of data that no input's elements reach."""
        self._seen: set[Hashable] = set()

    def add_sizes(self, node: Node) -> None:
        if _may_refuse_sizes(node):
            self.of_sizes.setdefault((node.op, node.attrs, *(value.type for value in node.operands)), node)

    def is_for_each_run(self, node: Node, read: Sequence[Value | Constant | Shaped]) -> bool:
        """Say whether a run must call a node's `check_data`. One like it may do, or else each plan may."""
        key = recipe_of(node), *read, *(value.type for value in node.operands)
        if key in self._seen:
            return False
        self._seen.add(key)
        known = tuple(each for each in read if not isinstance(each, Value))
        if len(known) < len(read):
            return True

        def run(dims: Dims, *arrays: np.ndarray) -> np.ndarray:
            check(node, arrays, dims)
            return np.empty(0)

        self.of_plans.append(Shaped(run, known))
        return False


def _may_refuse_sizes(node: Node) -> bool:
    """Say whether a node's rule may ask more of symbolic sizes than the lowerings check."""
    is_map = node.op.get_attr("op_pattern") in ("elementwise", "broadcast")
    if node.subgraphs or (is_map and (node.op in LOWERINGS or len(node.operands) == 1) and not node.attr_dims):
        return False
    return bool(node.attr_dims) or any(value.type.static_shape is None for value in node.operands)
