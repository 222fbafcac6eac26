"""The table of the ops that are lowered as they are. All others are decomposed into these."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

from opreg import AnyOp, Node, Value
from opreg_llvm.calls import arranged
from opreg_llvm.lowering.storing import Memory
from opreg_llvm.lowering.tensors import Tensor

F = TypeVar("F", bound=Callable[..., Tensor])


class Lowering(NamedTuple):
    function: Callable[..., Tensor]
    """Takes the Memory, the node and its inputs."""
    takes: Callable[[Node], bool]
    fuses: bool
    """Whether it reads each element of an operand of its own size once, in the loops of its result."""


LOWERINGS: dict[AnyOp, Lowering] = {}


def lowers(*ops: AnyOp, takes: Callable[[Node], bool] = lambda node: True, fuses: bool = False) -> Callable[[F], F]:
    """Make the decorated function the lowering of those calls of some ops that `takes` accepts."""

    def register(function: F) -> F:
        LOWERINGS.update(dict.fromkeys(ops, Lowering(function, takes, fuses)))
        return function

    return register


def lowered(memory: Memory, node: Node, operands: Sequence[Value], tensor_of: Callable[[Value], Tensor]) -> Tensor:
    """Apply a node's lowering to what stands for its operands."""
    inputs = operands[: len(operands) - len(node.late)]
    return LOWERINGS[node.op].function(memory, node, *arranged(node, map(tensor_of, inputs))[0])
