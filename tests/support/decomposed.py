"""Runs an op's decomposition in the op's place."""

import opreg


def decomposed(op):
    """Return a function like an op of one result, which runs its decomposition on symbolic sizes."""

    def run(*arrays, **attrs):
        inputs = [opreg.input(f"x{at}", [f"n{size}" for size in x.shape], x.dtype) for at, x in enumerate(arrays)]
        (result,) = opreg.passes.decompose_node(op(*inputs, **attrs).producer)
        return opreg.Graph(inputs, {"y": result}).run({f"x{at}": x for at, x in enumerate(arrays)})["y"]

    return run
