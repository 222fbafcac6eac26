"""A damaged model gives an OpregError, or a graph that runs or raises one, and never anything else."""

import contextlib
import random

import numpy as np
import onnx
import pytest
from google.protobuf.message import Message

import opreg
import opreg_onnx
from support.draws import cases
from support.node_cases import load_cases

NUMBERS = [0, 1, 2, 3, -1, -2, 5, 7, 16, 64, 2**31 - 1, -(2**31), 2**63 - 1, -(2**63)]


def places(message):
    """Yield each message that a model holds, with each of its fields that is set."""
    for field, value in message.ListFields():
        yield message, field
        if field.message_type:
            for entry in [value] if isinstance(value, Message) else value:
                yield from places(entry)


def mutate_field(model, rng):
    every = list(places(model))
    message, field = rng.choice(every)
    value = getattr(message, field.name)
    repeated = not isinstance(value, Message | str | bytes | int | float)
    if isinstance(value, Message) or rng.random() < 0.1:
        message.ClearField(field.name)
    elif repeated and (field.message_type or rng.random() < 0.4):
        value.pop(rng.randrange(len(value))) if rng.random() < 0.5 else value.append(rng.choice(value))
    else:
        old = rng.choice(value) if repeated else value
        if isinstance(old, str):
            names = [name for node in model.graph.node for name in (*node.input, *node.output)]
            other = rng.choice(onnx.defs.get_all_schemas()).name if field.name == "op_type" else ""
            new = other or rng.choice(["", "?", *names])
        else:
            choices = {bytes: [b"", b"\xff"], float: [0.0, -1.0, np.nan, np.inf, 1e30], int: NUMBERS}
            new = rng.choice(choices[type(old)])
        with contextlib.suppress(ValueError):
            value.__setitem__(rng.randrange(len(value)), new) if repeated else setattr(message, field.name, new)


def mutant(data, rng):
    if rng.random() < 0.25:
        changed = bytearray(data)
        changed[rng.randrange(len(data))] = rng.randrange(256)
        return bytes(changed)
    model = onnx.ModelProto.FromString(data)
    mutate_field(model, rng)
    return model.SerializeToString()


def try_mutant(seed, path):
    """Return whether the mutant of this seed imported and ran."""
    rng = random.Random(seed)
    case = rng.choice([case for case in load_cases().values() if len(case.model) < 4000])
    path.write_bytes(mutant(case.model, rng))
    with opreg.limits(memory=10**8, loop_count=100), contextlib.suppress(opreg.OpregError):
        graph = opreg_onnx.read(path)
        assert opreg.Graph.from_dict(graph.to_dict()) == graph, str(graph)
        arrays = [onnx.numpy_helper.to_array(x) if isinstance(x, Message) else x for x in case.data_sets[0][0]]
        graph.run(dict(zip(graph.inputs, arrays)))
        return True
    return False


@pytest.mark.parametrize("first", cases(range(0, 1000, 250), 1))
def test_mutants(first, tmp_path):
    outcomes = {try_mutant(seed, tmp_path / "mutant.onnx") for seed in range(first, first + 250)}
    assert outcomes == {True, False}
