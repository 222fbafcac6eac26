"""Decomposes a graph into the calls that have lowerings, and those that are left to NumPy."""

import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

import opreg
import opreg_ops as ops
from opreg import Node, Value
from opreg_llvm.calls import TARGET, are_settled, checked_places, compute, contents, has_contents
from opreg_llvm.constants import Constant, Constants, Shaped, recipe_of
from opreg_llvm.ir import APART, CHECK
from opreg_llvm.lowering.checks import Checks
from opreg_llvm.lowering.table import LOWERINGS
from opreg_llvm.lowering.taps import without_padding
from opreg_llvm.sizes import Dims, Tape, follows_from, require

DTYPES = {np.dtype(name) for name in ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8"]}
# A constant of more elements is never copied for each shape.
_FEW = 64


class Use(NamedTuple):
    """A node of the graph, or of a decomposition."""

    node: Node
    operands: tuple[Value, ...]
    """Its operands, with what they were decomposed into in their place."""
    name: str
    """That of the graph's node that it comes from."""
    left: str | None
    """Why it is left to NumPy, if it is."""
    body: "Body | None" = None


class Body(NamedTuple):
    """One step of a scan."""

    inputs: list[Value]
    """The states, and then a slice of each sequence."""
    uses: list[Use]
    outputs: list[Value]


class Expansion:
    """The uses that compute a graph's nodes, in order, and those of their operands that no input's data reaches."""

    def __init__(self, constants: Constants, fixed: Mapping[Value, np.ndarray], tape: Tape) -> None:
        self.pool, self.tape = constants, tape
        self.uses: list[Use] = []
        self.known: dict[Value, Constant | Shaped] = {value: constants.of_array(fixed[value]) for value in fixed}
        self.checks = Checks()
        self._shaped: dict[Hashable, Shaped] = {}
        self._stands_for: dict[Value, Value] = {}

    def resolve(self, value: Value) -> Value:
        value = self._stands_for.get(value, value)
        if value not in self.known:
            if value.data is not None:
                self.known[value] = self.pool.of_array(value.data)
            elif self._has_contents(value):
                type_ = value.type
                shaped = Shaped(partial(contents, type_), ())
                self.known[value] = self._shaped.setdefault((type_, type_.contents), shaped)
        return value

    def _has_contents(self, value: Value) -> bool:
        return has_contents(value, self.tape.dims)

    def add(self, node: Node, name: str, is_part: bool = False) -> None:
        """Add a node of the graph or of a branch, or else a part of a decomposition."""
        if not is_part:
            self.checks.add_sizes(node)
        if are_settled(node.outputs, self.tape.dims):
            return
        operands = tuple(map(self.resolve, node.operands))
        if self._fold(node, operands):
            return
        why = self._obstacle(node)
        if why is None and node.op is ops.einsum and (parts := without_padding(node, self._is_finite)):
            for part in parts:
                self.add(part, name, is_part=True)
            self._stands_for[node.outputs[0]] = self.resolve(parts[-1].outputs[0])
            return
        if why is None and not self._has_lowering(node):
            why = self._add_scan(node, operands, name) if node.op is ops.onnx.scan else self._decompose(node, name)
            if why is None:
                return
        self.uses.append(Use(node, operands, name, why))

    def _is_finite(self, value: Value) -> bool:
        known = self.known.get(self.resolve(value))
        return isinstance(known, Constant) and bool(np.isfinite(known.data()).all())

    def _fold(self, node: Node, operands: Sequence[Value]) -> bool:
        """Make constants of a node's results, or tensors that are computed once for each shape, if they are that."""
        if node.op.stateful or node.subgraphs or not all(value in self.known for value in operands):
            return False
        known = tuple(self.known[value] for value in operands)
        constants = [each for each in known if isinstance(each, Constant)]
        if len(constants) == len(known) and is_sized(node, {}):
            self.known |= {value: self.pool.of_node(node, at, constants) for at, value in enumerate(node.outputs)}
            return True
        if any(constant.size > _FEW for constant in constants):
            return False
        for at, value in enumerate(node.outputs):
            shaped = Shaped(lambda dims, *arrays, at=at: compute(node, arrays, dims)[at], known)
            self.known[value] = self._shaped.setdefault((recipe_of(node), at, known), shaped)
        return True

    def _obstacle(self, node: Node) -> str | None:
        """Return why neither a node nor its parts can be compiled."""
        if node.op.kernel(TARGET):
            return f"{node.op.name} has a kernel of its own"
        if node.op.get_attr("rounding") == "transform":
            return "a fast transform takes fewer steps than its definition"
        if node.subgraphs or node.op.definition is not None:
            return None
        return self._unfit([*node.operands[: len(node.operands) - len(node.late)], *node.outputs])

    def _unfit(self, values: Iterable[Value]) -> str | None:
        for value in values:
            if value.dtype not in DTYPES:
                return f"{value.dtype.name} is not compiled"
            if not math.prod(shape_of(value, self.tape)):
                return "a tensor is empty"
        return None

    def _has_lowering(self, node: Node) -> bool:
        if (lowering := LOWERINGS.get(node.op)) is None:
            return False
        return are_settled(node.late.values(), self.tape.dims) and lowering.takes(node)

    def _decompose(self, node: Node, name: str) -> str | None:
        """Add the parts of a node, or say why it stays whole."""
        values = self._taken_branch(node) if node.op is ops.onnx.if_else else opreg.passes.decompose_node(node)
        if values is None:
            return "it is control flow" if node.subgraphs else f"{node.op.name} is not compiled for this call"
        parts = opreg.passes.nodes_between(values, node.operands)
        if not all(is_sized(part, self.tape.dims) for part in parts):
            return APART if _selects_in_windows(node) else "sizes inside it depend on data"
        for old, new in zip(node.outputs, values):
            require(shape_of(old, self.tape) == shape_of(new, self.tape), "a decomposition gives another shape")
        count = len(self.uses)
        for part in parts:
            self.add(part, name, is_part=not node.subgraphs)
        # An op's own compute is tuned, and so better than a mixture.
        is_tuned = node.op.definition is None and not node.subgraphs
        if is_tuned and (why := next((use.left for use in self.uses[count:] if use.left not in (None, CHECK)), None)):
            del self.uses[count:]
            return why
        if node.op.check_data is not None:
            read = tuple(self.resolve(node.operands[at]) for at in checked_places(node))
            if self.checks.is_for_each_run(node, [self.known.get(value, value) for value in read]):
                self.uses.insert(count, Use(node, read, name, CHECK))
        self._stands_for |= {old: self.resolve(new) for old, new in zip(node.outputs, values)}
        return None

    def _add_scan(self, node: Node[ops.onnx.ScanAttrs], operands: tuple[Value, ...], name: str) -> str | None:
        """Add a scan whose whole body is compiled, or say why it is not."""
        states, sequences, captured = node.inputs
        if why := self._unfit([*states, *sequences, *node.outputs]):
            return why
        shapes = [list(x.shape) for x in (*states, *sequences)]
        for shape, (axis, _) in zip(shapes[len(states) :], node.attrs.placements("input", len(sequences))):
            del shape[axis]
        inputs = [opreg.input(f"x{at}", shape, x.dtype) for at, (shape, x) in enumerate(zip(shapes, node.operands))]
        outputs = self._applied(node.attrs.body, [*inputs, *captured])
        parts = opreg.passes.nodes_between(outputs, [*inputs, *captured])
        if not all(is_sized(part, self.tape.dims) for part in parts):
            return "sizes inside it depend on data"
        if any(old.shape != new.shape for old, new in zip(states, outputs)):
            return "a state changes its shape"
        count = len(self.uses)
        for part in parts:
            self.add(part, name)
        body = Body(inputs, self.uses[count:], list(map(self.resolve, outputs)))
        del self.uses[count:]
        if any(use.left or use.body for use in body.uses):
            return "its body is not all compiled"
        self.uses.append(Use(node, operands, name, None, body))
        return None

    def recipe(self, value: Value) -> Use | None:
        """Return the call with a lowering that a constant was folded from, if there is one."""
        while (node := value.producer) is not None and not self._has_lowering(node):
            values = opreg.passes.decompose_node(node) or ()
            parts = opreg.passes.nodes_between(values, node.operands)
            if not values or any(part.op.stateful or part.subgraphs or not is_sized(part, {}) for part in parts):
                return None
            for part in parts:
                self.add(part, "", is_part=True)
            value = self.resolve(values[node.outputs.index(value)])
        return None if node is None else Use(node, tuple(map(self.resolve, node.operands)), "", None)

    def _taken_branch(self, node: Node) -> Sequence[Value] | None:
        condition, then_inputs, else_inputs = node.inputs
        if self._has_contents(condition):
            taken = bool(self.tape.size(condition.type.contents[0]))
        elif isinstance(known := self.known.get(self.resolve(condition)), Constant):
            taken = bool(known.data().item())
        else:
            return None
        branch = node.fixed_attrs["then_branch" if taken else "else_branch"]
        inputs = then_inputs if taken else else_inputs
        if branch is None or not inputs:
            return None
        return self._applied(branch, inputs)

    def _applied(self, graph: opreg.Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        """Return a subgraph's results for inputs that fit what it declares."""
        sizes: dict[opreg.DimLike, int] = {}
        for declared, given in zip(graph.inputs.values(), inputs):
            for dim, size in zip(declared.type.shape or (), shape_of(given, self.tape)):
                wanted = dim if isinstance(dim, int) else sizes.setdefault(dim, size)
                require(size == wanted, "an input of a subgraph has other sizes than it declares")
        return opreg.passes.with_input_types(graph, {name: x.type for name, x in zip(graph.inputs, inputs)})(*inputs)


def shape_of(value: Value, tape: Tape) -> tuple[int, ...]:
    shape = tape.shape(value.shape)
    require(all(size >= 0 for size in shape), "a size is negative")
    return shape


def is_sized(node: Node, dims: Dims) -> bool:
    """Say whether some dims decide the shapes of a node's results, and its attributes."""
    shaped = all(value.type.has_rank and follows_from(value.shape, dims) for value in node.outputs)
    return shaped and dims.keys() >= {*node.attr_dims}


def _selects_in_windows(node: Node) -> bool:
    """A formula pads windows that data decides to the largest, which pays only where a cell costs little."""
    traits = node.op.get_attr("rounding"), node.op.get_attr("op_pattern")
    return traits == ("exact", "out_elementwise_fusable") and not node.late and not node.attr_dims
