"""Branches and loops. Their subgraphs are closed: what one uses from outside is among its inputs."""

import itertools
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import opreg
import opreg_ops as ops
from opreg import Attrs, DimLike, Example, Graph, TensorType, Value, field, rules
from opreg.frontend import trace_subgraph
from opreg_ops.helpers import subgraphs
from opreg_ops.helpers.dtypes import is_float
from opreg_ops.helpers.formulas import scalar
from opreg_ops.helpers.subgraph_gradients import can_run, entries_for, floats_in, pulled_back
from opreg_ops.helpers.subgraphs import CANNOT_RUN, DeclaredShapes, Types, slice_types
from opreg_ops.helpers.traits import set_pattern, set_trait, total_flops, trait_of

__all__ = ["IfAttrs", "LoopAttrs", "ScanAttrs", "if_else", "loop", "scan"]

Arrays = Sequence[np.ndarray]
Values = Sequence[Value]
Entries = Sequence[Value | int]


def _single(tensor: TensorType, name: str, dtype: str) -> DimLike | None:
    """Check a tensor of one element, and return that element if it is known."""
    rules.check_dtype(tensor, name, dtype)
    if tensor.has_rank:
        rules.require(opreg.prove_eq(tensor.size, 1), f"{name} needs one element, got {tensor}")
    return tensor.contents[0] if tensor.contents else None


class IfAttrs(Attrs):
    """Attributes of onnx.if_else."""

    then_branch: Graph | None = field(doc="What runs if the condition is true, or None if that is an error.")
    else_branch: Graph | None = field(doc="What runs otherwise, or None if that is an error.")
    failure: str = field(default="", doc="Why the branch that is None cannot run.")


def _branch(attrs: IfAttrs, taken: bool) -> Graph:
    if (branch := attrs.then_branch if taken else attrs.else_branch) is None:
        raise opreg.ShapeError(f"{'then' if taken else 'else'}_branch cannot run: {attrs.failure}")
    return branch


def infer_if(attrs: IfAttrs, condition: TensorType, then_inputs: Types, else_inputs: Types) -> tuple[TensorType, ...]:
    known = _single(condition, "condition", "bool")
    results, errors = [], []
    for taken in [bool(known)] if isinstance(known, int) else [True, False]:
        try:
            results.append(subgraphs.output_types(_branch(attrs, taken), then_inputs if taken else else_inputs))
        except CANNOT_RUN as error:
            # A type holds for the runs that succeed, and those take the other branch.
            errors.append(error)
    if not results:
        raise errors[0]
    if len(results[0]) != len(results[-1]):
        raise opreg.GraphError(f"the branches have {len(results[0])} and {len(results[-1])} outputs")
    return tuple(map(rules.join_types, zip(*results)))


def _if_example(taken: bool = True, rows: int = 3) -> Example:
    x, data = opreg.input("x", ("n", 2)), TensorType((rows, 2), "float32")
    branches = {"then_branch": Graph([x], [-x]), "else_branch": Graph([x], [ops.concat([x, x])])}
    return Example(np.array(taken), [data], [data], **branches)


def _if_calls() -> Any:
    # A search of its own finds check_op no branches, and takes long to give up.
    from hypothesis import strategies

    return strategies.builds(_if_example, strategies.booleans(), strategies.integers(0, 4))


@opreg.register_op(
    "onnx.if_else",
    attrs=IfAttrs,
    infer=infer_if,
    mirrors=["onnx.If"],
    unknown_rank=True,
    examples=lambda: [_if_example()],
    strategy=_if_calls,
)
def if_else(attrs: IfAttrs, condition: np.ndarray, then_inputs: Arrays, else_inputs: Arrays) -> tuple[np.ndarray, ...]:
    """Run one of two graphs on its inputs, and return its outputs as a tuple."""
    taken = _value(condition, "condition") != 0
    branch, inputs = _branch(attrs, taken), then_inputs if taken else else_inputs
    try:
        return subgraphs.call(branch, inputs)
    except CANNOT_RUN as error:
        raise error.at(f"{'then' if taken else 'else'}_branch cannot run") from error.__cause__


def _value(array: np.ndarray, name: str) -> int:
    if array.size != 1:
        raise opreg.ShapeError(f"{name} needs one element, got shape {array.shape}")
    return int(array.item())


def _declared_shapes_field() -> Any:
    return field(
        default=(),
        ge=0,
        doc="For each stacked output, None or the shape that it would have in an iteration. "
        "With no iteration, the output has these sizes. None stands for one that is inferred.",
    )


class LoopAttrs(Attrs):
    """Attributes of onnx.loop."""

    body: Graph = field(
        doc="Takes the iteration's number, the condition, the carried tensors and the captured ones. "
        "Returns the next condition, the next carried tensors, and any tensors to stack."
    )
    declared_shapes: DeclaredShapes = _declared_shapes_field()


def _counters(body: Graph) -> list[TensorType]:
    """Return the types of the iteration's number and of the condition, which a body may take as vectors."""
    declared = [value.type for value in body.inputs.values()][:2]
    if len(declared) < 2:
        raise opreg.GraphError("body needs the iteration's number and the condition as its first inputs")
    number, condition = ((1,) * len(tensor.shape or ()) for tensor in declared)
    return [TensorType(number, "int64"), TensorType(condition, "bool", [1])]


def infer_loop(
    attrs: LoopAttrs, carried: Types, captured: Types, count: TensorType | None, condition: TensorType | None
) -> tuple[TensorType, ...]:
    most = None if count is None else _single(count, "count", "int")
    first = 1 if condition is None else _single(condition, "condition", "bool")
    final, results = subgraphs.repeated_types(attrs.body, _counters(attrs.body), carried, captured, skip=1)
    goes_on = _single(results[0], "the body's first output", "bool")
    counted = most is not None and first == 1 and goes_on == 1
    trips = opreg.dim_max(most, 0) if counted and most is not None else opreg.unknown_dim()
    entries = subgraphs.as_declared(results[1 + len(carried) :], attrs.declared_shapes, trips)
    return (*final, *(subgraphs.stacked_type(tensor, trips, 0) for tensor in entries))


def _loop_examples() -> list[Example]:
    inputs = [opreg.input("i", (), "int64"), opreg.input("go", (), "bool"), x := opreg.input("x", ("n",))]
    body = Graph(inputs, {"goes_on": inputs[1], "next": x + x, "seen": x})
    return [Example([TensorType((3,), "float32")], [], np.array(count), body=body) for count in (0, 2)]


@opreg.register_op(
    "onnx.loop",
    attrs=LoopAttrs,
    infer=infer_loop,
    arguments={
        "carried": "The first values of the tensors that each iteration hands to the next. Their shapes may change.",
        "captured": "Tensors that every iteration reads.",
        "count": "The most iterations.",
        "condition": "Whether to begin. The body's condition ends the loop even without this one, as in onnxruntime.",
    },
    mirrors=["onnx.Loop"],
    unknown_rank=True,
    examples=_loop_examples,
)
def loop(
    attrs: LoopAttrs,
    carried: Arrays,
    captured: Arrays,
    count: np.ndarray | None = None,
    condition: np.ndarray | None = None,
) -> tuple[np.ndarray, ...]:
    """Run a graph repeatedly. Return the last carried tensors, then its other outputs stacked on a new first axis."""
    number, flag = _counters(attrs.body)
    going = condition is None or _value(condition, "condition")
    stacks = subgraphs.Stacks(attrs.body, 1 + len(carried), attrs.declared_shapes)
    for index in itertools.count() if count is None else range(_value(count, "count")):
        if not going:
            break
        opreg.check_limit("loop_count", index + 1, "the number of iterations")
        counters = np.full(number.shape, index, np.int64), np.ones(flag.shape, bool)
        results = subgraphs.iterate(attrs.body, index, [*counters, *carried, *captured])
        going, carried = _value(results[0], "the body's condition"), results[1 : 1 + len(carried)]
        stacks.add(results)
    first = TensorType(number.shape, "int64", [0])
    return (*carried, *stacks.arrays([first, flag, *map(TensorType.of, [*carried, *captured])]))


class ScanAttrs(Attrs):
    """Attributes of onnx.scan."""

    body: Graph = field(
        doc="Takes the states, a slice of each sequence and the captured tensors. "
        "Returns the next states, and any tensors to stack."
    )
    scan_input_axes: tuple[int, ...] = field(default=(), doc="The axis to step along, for each sequence. () takes 0.")
    scan_input_directions: tuple[int, ...] = field(
        default=(), ge=0, le=1, doc="For each sequence, 1 to read it backwards. () reads all forwards."
    )
    scan_output_axes: tuple[int, ...] = field(default=(), doc="The new axis of each stacked output. () takes 0.")
    scan_output_directions: tuple[int, ...] = field(
        default=(), ge=0, le=1, doc="For each stacked output, 1 to fill it backwards. () fills all forwards."
    )
    declared_shapes: DeclaredShapes = _declared_shapes_field()

    def placements(self, side: str, count: int) -> list[tuple[int, int]]:
        """Return the axis and the step of each of the `count` sequences on one side, "input" or "output"."""
        names = f"scan_{side}_axes", f"scan_{side}_directions"
        given = {name: getattr(self, name) or (0,) * count for name in names}
        for name, entries in given.items():
            if len(entries) != count:
                raise opreg.InvalidValueError(f"{name} needs {count} entries, got {len(entries)}")
        return [(axis, -1 if backwards else 1) for axis, backwards in zip(*given.values())]


def infer_scan(attrs: ScanAttrs, states: Types, sequences: Types, captured: Types) -> tuple[TensorType, ...]:
    rules.require(len(sequences) > 0, "sequences needs at least one tensor")
    axes = [axis for axis, _ in attrs.placements("input", len(sequences))]
    length, slices = slice_types(sequences, axes)
    final, results = subgraphs.repeated_types(attrs.body, [], states, [*slices, *captured], skip=0)
    entries = subgraphs.as_declared(results[len(states) :], attrs.declared_shapes, length)
    stacked = zip(entries, attrs.placements("output", len(entries)))
    return (*final, *(subgraphs.stacked_type(tensor, length, axis) for tensor, (axis, _) in stacked))


def _scan_examples() -> list[Example]:
    total, row = opreg.input("total", ("n",)), opreg.input("row", ("n",))
    body = Graph([total, row], {"next": total + row, "seen": total})
    return [Example([TensorType((3,), "float32")], [TensorType((n, 3), "float32")], [], body=body) for n in (0, 2)]


@opreg.register_op(
    "onnx.scan",
    attrs=ScanAttrs,
    infer=infer_scan,
    arguments={
        "states": "The first values of the tensors that each step hands to the next.",
        "sequences": "Tensors of one length, of which each step gets a slice.",
        "captured": "Tensors that every step reads.",
    },
    mirrors=["onnx.Scan"],
    unknown_rank=True,
    examples=_scan_examples,
)
def scan(attrs: ScanAttrs, states: Arrays, sequences: Arrays, captured: Arrays) -> tuple[np.ndarray, ...]:
    """Run a graph on each slice of some sequences. Return the last states, and then its other outputs stacked."""
    placements = attrs.placements("input", len(sequences))
    ordered = [np.moveaxis(sequence, axis, 0)[::step] for sequence, (axis, step) in zip(sequences, placements)]
    opreg.check_limit("loop_count", len(ordered[0]), "the number of iterations")
    stacks = subgraphs.Stacks(attrs.body, len(states), attrs.declared_shapes)
    # Weights among these are then packed once, and not at each step.
    captured = tuple(map(opreg.freeze, captured))
    for index in range(len(ordered[0])):
        results = subgraphs.iterate(attrs.body, index, [*states, *(x[index, ...] for x in ordered), *captured])
        states = results[: len(states)]
        stacks.add(results)
    slices = [TensorType(sequence.shape[1:], sequence.dtype) for sequence in ordered]
    stacked = stacks.arrays([*map(TensorType.of, states), *slices, *map(TensorType.of, captured)])
    placed = zip(stacked, attrs.placements("output", len(stacked)))
    return (*states, *(np.moveaxis(array[::step], 0, axis) for array, (axis, step) in placed))


@scan.register_decomposition
def _(attrs: ScanAttrs, states: Values, sequences: Values, captured: Values) -> tuple[Value, ...] | None:
    tensors = (*states, *sequences, *captured, *attrs.body.inputs.values(), *attrs.body.outputs.values())
    if not all(value.type.has_rank for value in tensors):
        return None
    number, going = opreg.input("number", (), "int64"), opreg.input("going", (), "bool")
    inputs = [
        opreg.input(f"x{at}", [size if isinstance(size, int) else None for size in x.shape], x.dtype)
        for at, x in enumerate((*states, *sequences, *captured))
    ]
    arguments, placements = list(inputs), attrs.placements("input", len(sequences))
    for at, (axis, step) in enumerate(placements, len(states)):
        arguments[at] = ops.take(inputs[at], number if step > 0 else -1 - number, axis=axis)
    try:
        # A branch that is always taken is a call.
        results = if_else.node(np.array(True), arguments, [], then_branch=attrs.body, else_branch=None)
    except CANNOT_RUN:
        # A run can still succeed, with no step.
        return None
    body = Graph([number, going, *inputs], {f"y{at}": y for at, y in enumerate((going, *results))})
    length = scalar(sequences[0].shape[placements[0][0]], "int64")
    outputs = list(loop.node(states, [*sequences, *captured], length, body=body, declared_shapes=attrs.declared_shapes))
    if not all(stack.type.has_rank for stack in outputs[len(states) :]):
        return None
    for at, (axis, step) in enumerate(attrs.placements("output", len(outputs) - len(states)), len(states)):
        order = list(range(1, outputs[at].ndim))
        order.insert(rules.axis(axis, outputs[at].ndim), 0)
        outputs[at] = (outputs[at] if step > 0 else outputs[at][::-1]).transpose(order)
    return tuple(outputs)


@trait_of("flops", scan)
def _(attrs: ScanAttrs, states: Types, sequences: Types, captured: Types) -> DimLike | None:
    length, slices = slice_types(sequences, [axis for axis, _ in attrs.placements("input", len(sequences))])
    final = infer_scan(attrs, states, sequences, captured)[: len(states)]
    if rules.is_unknown(length) or any(old.shape != new.shape for old, new in zip(states, final)):
        return None
    types = dict(zip(attrs.body.inputs, (*states, *slices, *captured)))
    each = total_flops(opreg.passes.with_input_types(attrs.body, types))
    return None if each is None else length * each


@if_else.register_gradient
def _(
    attrs: IfAttrs, incoming: Values, result: Values, condition: Value, then_inputs: Values, else_inputs: Values
) -> tuple[int, Entries, Entries]:
    def gradients(branch: Graph | None, inputs: Values, taken: bool) -> Entries:
        if branch is None or not floats_in(inputs) or not can_run(branch, [x.type for x in inputs]):
            return [0] * len(inputs)
        pulled = partial(pulled_back, branch, inputs, floats_in(incoming))

        def zeros() -> Values:
            return [ops.zeros_like(x) for x in floats_in(inputs)]

        return entries_for(inputs, ops.cond(condition, pulled, zeros) if taken else ops.cond(condition, zeros, pulled))

    return 0, gradients(attrs.then_branch, then_inputs, True), gradients(attrs.else_branch, else_inputs, False)


class _Sequence(NamedTuple):
    """A tensor that a scan reads or writes by slices."""

    value: Value
    axis: int
    step: int


def _placed(attrs: ScanAttrs, side: str, values: Values) -> list[_Sequence]:
    return [_Sequence(value, *placement) for value, placement in zip(values, attrs.placements(side, len(values)))]


def _slices_of(sequences: Sequence[_Sequence]) -> Types:
    return slice_types([x.value.type for x in sequences], [x.axis for x in sequences])[1]


def _past_states(attrs: ScanAttrs, states: Values, sequences: Values, captured: Values) -> list[_Sequence]:
    """Scan again, and stack the states that each step was given."""
    if not states:
        return []
    inputs, outputs = list(attrs.body.inputs.values()), list(attrs.body.outputs.values())
    results = {f"past.{at}": y for at, y in enumerate([*outputs[: len(states)], *inputs[: len(states)]])}
    body = Graph(inputs, results, attrs.body.fixed_sizes, sized_by=attrs.body.tensors.values())
    axes, directions = attrs.scan_input_axes, attrs.scan_input_directions
    scanned = scan(states, sequences, captured, body=body, scan_input_axes=axes, scan_input_directions=directions)
    return [_Sequence(stack, 0, 1) for stack in scanned[len(states) :]]


@scan.register_gradient
def _(
    attrs: ScanAttrs, incoming: Values, result: Values, states: Values, sequences: Values, captured: Values
) -> tuple[Entries, Entries, Entries]:
    """Scan backwards, carrying the states' gradients and the sums of those of the captured tensors."""
    of_states, of_stacks = incoming[: len(states)], incoming[len(states) :]
    given = _placed(attrs, "input", sequences)
    if not can_run(attrs.body, [*(x.type for x in states), *_slices_of(given), *(x.type for x in captured)]):
        # Only a run with no step has a result, which is the first states.
        return of_states, [0] * len(sequences), [0] * len(captured)
    carried = [*floats_in(of_states), *map(ops.zeros_like, floats_in(captured))]
    read = _past_states(attrs, states, sequences, captured) + given
    read += [stack for stack in _placed(attrs, "output", of_stacks) if is_float(stack.value)]
    written = [sequence for sequence in given if is_float(sequence.value)]
    state_count, captured_count = len(floats_in(states)), len(floats_in(captured))

    def step(*inputs: Value) -> Values:
        later, sums, operands, of_outputs = _cut(inputs, state_count, captured_count, len(states) + len(sequences))
        gradients = pulled_back(attrs.body, [*operands, *captured], [*later, *of_outputs])
        earlier, of_slices, terms = _cut(gradients, state_count, len(written))
        return [*earlier, *map(ops.add, sums, terms), *of_slices]

    body, outer = trace_subgraph(step, [*(x.type for x in carried), *_slices_of(read)])
    results = scan(
        carried,
        [x.value for x in read],
        outer,
        body=body,
        scan_input_axes=tuple(x.axis for x in read),
        scan_input_directions=tuple(int(x.step > 0) for x in read),
        scan_output_axes=tuple(x.axis for x in written),
        scan_output_directions=tuple(int(x.step > 0) for x in written),
    )
    first, totals, stacked = _cut(results, state_count, captured_count)
    return entries_for(states, first), entries_for(sequences, stacked), entries_for(captured, totals)


def _cut(values: Values, *lengths: int) -> list[Values]:
    """Return runs of these lengths, and then the rest."""
    ends = [*itertools.accumulate(lengths), len(values)]
    return [values[start:end] for start, end in itertools.pairwise([0, *ends])]


set_trait("captures", {"then_branch": "then_inputs", "else_branch": "else_inputs"}, if_else)
set_trait("captures", {"body": "captured"}, loop)
set_trait("captures", {"body": "captured"}, scan)
set_pattern("opaque", if_else, loop, scan)
