"""Runs an op's decomposition in the op's place."""

import opreg


def decomposed(op):
    """Return a function like an op, which runs its decomposition on symbolic sizes."""

    def run(*arrays, **attrs):
        inputs = [opreg.input(f"x{at}", [f"n{size}" for size in x.shape], x.dtype) for at, x in enumerate(arrays)]
        made = op(*inputs, **attrs)
        node = (made[0] if isinstance(made, tuple) else made).producer
        results = {f"y{at}": value for at, value in enumerate(opreg.passes.decompose_node(node))}
        computed = opreg.Graph(inputs, results)(*arrays)
        return computed[0] if node.single else computed

    return run
