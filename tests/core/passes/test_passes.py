"""Rewriting, folding and merging."""

import numpy as np

import opreg
import opreg_ops as ops
from opreg import Graph, passes
from support.tiny_graphs import X, affine, counter


def test_rewrite_and_visit():
    graph = passes.rewrite(affine(), lambda node: ops.subtract(*node.inputs) if node.op is ops.multiply else None)
    np.testing.assert_array_equal(dict(graph.trace({"x": X}))["inner"], X - 2)
    seen = []
    passes.visit(graph, lambda node: seen.append(node.op.name))
    assert seen == ["subtract", "add"]


def test_fold_constants_and_merge_common_nodes():
    noise, _ = counter(stateful=True)
    x, ones = opreg.input("x", (100,)), np.ones(100, "float32")
    graph = Graph(
        [x], {"y": (x + 1) * (x + 1) + (x + 2) * ops.add.node(ones, ones), "z": noise.node(ones) + noise.node(ones)}
    )
    folded, merged = passes.fold_constants(graph), passes.eliminate_common_subexpressions(graph)
    assert (len(graph.nodes), len(folded.nodes), len(merged.nodes)) == (10, 9, 9)
    for result in (folded, merged):
        assert result.run({"x": ones})["y"].tolist() == [10] * 100
