"""No pass makes a graph that is wrong for some size."""

import numpy as np
import pytest

import opreg
import opreg_ops as ops
from opreg import Dim, Graph, TensorType, passes


def resized(graph, **shapes):
    return passes.with_input_types(graph, {name: TensorType(shape, "float32") for name, shape in shapes.items()})


@pytest.fixture
def last_of_b():
    a, b = opreg.input("a", ("n",)), opreg.input("b", ("n",))
    return Graph([a, b], {"sum": ops.sum(a), "last": b[b.shape[0] - 1]})


@pytest.mark.parametrize(
    ("dtype", "size", "arithmetic"),
    [
        ("int32", 50_000, lambda n: n * n),
        ("int32", 50_000, lambda n: (n * n).astype("int64")),
        ("int32", 40_000, lambda n: n * 65536),
        ("int32", 1, lambda n: n + (2**31 - 1)),
        ("int64", 60_000, lambda n: n * n * n * n),
    ],
)
def test_folding_keeps_arithmetic_on_sizes_that_may_wrap(dtype, size, arithmetic):
    x = opreg.input("x", ("n",))
    graph = Graph([x], {"negative": arithmetic(ops.shape_of(x, dtype=dtype)) < 0})
    assert (arithmetic(np.array([size], dtype)) < 0).all()
    assert passes.fold_constants(graph)(np.zeros(size, "float32"))[0].all()


def test_folding_takes_what_sizes_decide():
    x = opreg.input("x", ("n", 3))
    sizes = ops.shape_of(x, dtype="int32")
    folded = passes.fold_constants(Graph([x], {"columns": sizes[1] * 2, "negative": sizes < 0}))
    assert (folded.nodes, folded["columns"].data.tolist(), folded["negative"].data.tolist()) == ((), 6, [False] * 2)


def test_a_dim_that_attributes_use_gets_one_size(last_of_b):
    with pytest.raises(opreg.ShapeError, match='"b": axis 0 cannot become 5: it is n.* make that 2'):
        resized(last_of_b, a=(2,), b=(5,))
    for shapes in ({"a": ("p",), "b": ("q",)}, {"a": ("p",), "b": (2,)}, {"a": (2,), "b": None}):
        graph = resized(last_of_b, **shapes)
        assert graph(np.float32([1, 1]), np.float32([3, 4]))[1] == 4
        with pytest.raises(opreg.ShapeError):
            graph(np.float32([1]), np.float32([3, 4]))


def test_a_dim_that_no_attribute_uses_can_be_split():
    a, b = opreg.input("a", ("n",)), opreg.input("b", ("n",))
    assert resized(Graph([a, b], {"y": ops.concat([a, b])}), a=(2,), b=(5,))["y"].shape == (7,)


def test_a_dim_inside_an_expression_follows():
    a, b = opreg.input("a", ("n",)), opreg.input("b", (2 * Dim("n"),))
    graph = Graph([a, b], {"y": b[a.shape[0] :]})
    assert str(resized(graph, b=(6,)).types()["a"]) == "float32[3]"
    for shapes in ({"b": (7,)}, {"a": (2,), "b": (6,)}):
        with pytest.raises(opreg.ShapeError, match="cannot become"):
            resized(graph, **shapes)


def folded():
    x = opreg.input("x", ("n", 3))
    return passes.fold_constants(Graph([x], {"y": x / ops.shape_of(x)[1].astype("float32")}))


def decomposed():
    x = opreg.input("x", ("n", 3))
    return passes.decompose(Graph([x], {"y": ops.sliding_window(x, axis=1, window_shape=2, strides=1)}))


def given_a_size():
    x = opreg.input("x", ("n", "k"))
    return resized(Graph([x], {"y": x / x.shape[1]}), x=("n", 3))


@pytest.mark.parametrize("make", [folded, decomposed, given_a_size])
def test_a_size_that_a_pass_has_written_in_cannot_change(make, tmp_path):
    passes.eliminate_common_subexpressions(make()).save(path := tmp_path / "g.opreg")
    for shape in (("n", 4), ("n", "k")):
        with pytest.raises(opreg.ShapeError, match="axis 1 is 3, and cannot become"):
            opreg.load(path, shapes={"x": shape})
    assert opreg.load(path, shapes={"x": (2, 3)})["y"].shape[0] == 2


def test_folding_that_reads_no_size_leaves_them_free():
    x = opreg.input("x", (3,))
    graph = passes.fold_constants(Graph([x], {"y": x + ops.exp.node(np.float32(0))}))
    assert resized(graph, x=(2,))(np.float32([1, 2]))[0].tolist() == [2, 3]


def mean_and_size(x):
    return ops.mean(x, axis=0) + ops.shape_of(x).astype("float32")


def branching(x, body):
    return ops.onnx.if_else(ops.sum(x) > 0, [x], [x], then_branch=body, else_branch=body)[0]


def scanning(x, body):
    return ops.onnx.scan([], [x[None]], [], body=body)[0][0]


def nesting(x, body):
    inner = opreg.input("inner", (2,))
    return branching(x, Graph([inner], [scanning(inner, body)]))


def composing(x, body):
    class BodyAttrs(opreg.Attrs):
        body: Graph

    op = opreg.composite("acme.branch", attrs=BodyAttrs)(lambda attrs, data: branching(data, attrs.body))
    return op(x, body=body)


@pytest.mark.parametrize("step", [passes.fold_constants, passes.decompose])
@pytest.mark.parametrize("holder", [branching, scanning, nesting, composing])
@pytest.mark.parametrize("size", [5, "n"])
def test_a_pass_does_not_trust_the_sizes_that_a_resized_subgraph_declares(step, holder, size):
    row, x = opreg.input("row", (2,)), opreg.input("x", (2,))
    graph = resized(Graph([x], [holder(x, Graph([row], [mean_and_size(row)]))]), x=(size,))
    assert step(graph)(np.float32([1, 2, 3, 4, 5]))[0].tolist() == [3 + 5]


@pytest.mark.parametrize("step", [passes.fold_constants, passes.decompose])
def test_a_pass_does_not_trust_the_size_of_a_tensor_that_grows_in_a_loop(step):
    number, going, x = opreg.input("number", (), "int64"), opreg.input("going", (), "bool"), opreg.input("x", (2,))
    body = Graph([number, going, x], {"goes_on": going, "next": ops.concat([x, x]), "seen": mean_and_size(x)})
    graph = Graph([x], [ops.onnx.loop([x], [], np.array(3), body=body)[1]])
    assert step(graph)(np.float32([0, 2]))[0].tolist() == [[1 + 2], [1 + 4], [1 + 8]]


def test_the_true_sizes_of_a_subgraph_are_still_folded():
    row, x = opreg.input("row", (2,)), opreg.input("x", (2,))
    folded = passes.fold_constants(Graph([x], [branching(x, Graph([row], [mean_and_size(row)]))]))
    assert [node.op.name for node in folded.nodes[-1].subgraphs[0].nodes] == ["mean", "add"]


@pytest.mark.parametrize("key", [np.s_[1:], np.s_[::-1], np.s_[::2], np.s_[5::-2], np.s_[-1], np.s_[-2], np.s_[-3:]])
def test_indexing_follows_a_graph_to_other_sizes(key):
    x, data = opreg.input("x", (4,)), np.arange(8, dtype="float32")
    assert resized(Graph([x], [x[key]]), x=(8,))(data)[0].tolist() == data[key].tolist()


def test_folding_keeps_arithmetic_that_may_wrap_inside_a_composite():
    def lost(size):
        return size * 2**30 // 2**30 - size

    op = opreg.composite("acme.lost")(lambda attrs, data: lost(ops.shape_of(data, dtype="int32")))
    x = opreg.input("x", ("n",))
    assert passes.fold_constants(Graph([x], [op(x)]))(np.zeros(5, "float32"))[0] == lost(np.int32([5])) != 0
