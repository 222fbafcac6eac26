"""Modules from each of TVM's front ends, run by TVM and as graphs."""

import numpy as np
import pytest

import opreg
import opreg_ops as ops
from opreg import Dim
from opreg_tvm import from_relax
from support.arrays import floats
from support.tvm_peer import assert_close, run_module

pytestmark = pytest.mark.full


def script(text):
    import tvm.script

    names = {"I": tvm.script.ir, "R": tvm.script.relax, "T": tvm.script.tirx}
    return tvm.script.from_source(f"@I.ir_module\nclass Module:{text}", names)


def check(module, function="main", **feeds):
    graph = from_relax(module)
    assert list(graph.inputs) == list(feeds)
    assert_close(list(graph.run(feeds).values()), run_module(module, *feeds.values(), function=function))
    return graph


def test_tvmscript_with_calls_tuples_and_shapes():
    module = script("""
    @R.function(private=True)
    def halves(v: R.Tensor(("rows", 4), "float32")):
        rows = T.int64()
        parts = R.split(v, 2, axis=1)
        return (R.reshape(parts[0], (rows * 2,)), parts[1])

    @R.function
    def main(x: R.Tensor(("n", 4), "float32"), w: R.Tensor((4, 4), "float32")):
        n = T.int64()
        cls = Module
        with R.dataflow():
            y = R.nn.relu(R.matmul(x, w)) * R.const(2, "float32")
            first = cls.halves(y)
            second = cls.halves(w)
            out = (R.concat((first[0], second[0])), R.clip(first[1], 0, 1.5))
            R.output(y, out)
        filled = R.full(R.shape_of(y), R.const(3, "int32"))
        return (out, R.shape_to_tensor(R.shape([n + 1, 2])), R.arange(n), filled)
    """)
    graph = check(module, x=floats(3, 4), w=floats(4, 4))
    assert next(iter(graph.outputs.values())).type.shape == (2 * Dim("n") + 8,)


def test_match_cast_binds_sizes_from_data_and_from_shapes():
    module = script("""
    @R.function
    def main(x: R.Tensor(ndim=1, dtype="int32"), sizes: R.Tensor((2,), "int64")):
        n, k, a, b = T.int64(), T.int64(), T.int64(), T.int64()
        v = R.match_cast(x, R.Tensor((n,), "int32"))
        u = R.match_cast(R.unique(v), R.Tensor((k,), "int32"))
        s = R.match_cast(R.tensor_to_shape(sizes), R.Shape([a, b]))
        return (R.zeros((k * 2 + n,), "float32"), R.reshape(v, R.shape([a, b])), R.shape([k, b]))
    """)
    check(module, x=np.array([3, 1, 3, 7, 1, 1], "int32"), sizes=np.array([3, 2]))


def test_parameters_that_are_shapes_scalars_and_tuples():
    import tvm
    from tvm import relax

    rows, k, builder = tvm.tirx.Var("rows", "int64"), tvm.tirx.Var("k", "int64"), relax.BlockBuilder()
    vector = relax.TensorType((3,), "float32")
    pair, shape = relax.Var("pair", relax.TupleType([vector, vector])), relax.Var("shape", relax.ShapeType([rows]))
    with builder.function("main", [pair, shape, k]):
        total = builder.emit(relax.op.add(pair[0], pair[1]))
        builder.emit_func_output(relax.op.triu(relax.op.broadcast_to(total, (rows + 1, 3)), k))
    graph = from_relax(builder.get())
    feeds = {"pair_0": floats(3), "pair_1": floats(3), "shape": np.array([2]), "k": np.array(1)}
    assert list(graph.inputs) == list(feeds)
    assert_close(list(graph.run(feeds).values()), [np.triu(np.tile(floats(3) * 2, (3, 1)), 1)])


def test_a_branch():
    module = script("""
    @R.function
    def main(flag: R.Tensor((), "bool"), x: R.Tensor(("n", 2), "float32")):
        n = T.int64()
        y = R.exp(x)
        if flag:
            z = R.reshape(R.add(x, y), (n * 2,))
        else:
            z = R.ones((n * 2,), "float32")
        return R.negative(z)
    """)
    for flag in True, False:
        check(module, flag=np.array(flag), x=floats(3, 2))


@pytest.mark.parametrize("debug", [False, True])
def test_the_nn_front_end(debug):
    from tvm.relax.frontend import nn

    class Block(nn.Module):
        def __init__(self):
            self.embed, self.norm, self.rms = nn.Embedding(7, 8), nn.LayerNorm(8), nn.RMSNorm(8, -1, bias=False)
            self.linear = nn.Linear(8, 24)

        def forward(self, tokens):
            x = self.norm(self.embed(tokens))
            q, k, v = nn.op.split(nn.op.reshape(self.linear(x), (1, -1, 6, 4)), 3, axis=2)
            return self.rms(nn.op.silu(nn.op.reshape(nn.op.scaled_dot_product_attention(q, k, v), (1, -1, 8))) + x)

    spec = {"forward": {"tokens": nn.spec.Tensor((1, "length"), "int32")}}
    module, parameters = Block().export_tvm(spec, debug=debug)
    arrays = [np.array([[1, 6, 3]], "int32"), *(floats(*map(int, parameter.shape)) for _, parameter in parameters)]
    graph = from_relax(module)
    assert next(iter(graph.outputs.values())).type.shape == (1, Dim("length"), 8)
    assert_close(list(graph(*arrays)), run_module(Block().export_tvm(spec)[0], *arrays, function="forward"))


def test_the_onnx_front_end():
    import onnx
    import onnxruntime
    from tvm.relax.frontend.onnx import from_onnx

    model = onnx.parser.parse_model("""
    <ir_version: 8, opset_import: ["": 17]>
    net (float[n, 2, 6, 6] x, float[4, 2, 3, 3] w, float[4] b) => (float[n, 36] y, float[n, 4] z)
    <int64[2] shape = {0, -1}, int64[1] one = {1}, int64[1] three = {3}> {
        c = Conv<pads = [1, 1, 1, 1]>(x, w, b)
        p = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(c)
        h = HardSigmoid(p)
        r = Reshape(h, shape)
        y = Softmax(r)
        cut = Slice(c, one, three, three)
        z = ReduceMean<axes = [2, 3], keepdims = 0>(cut)
    }""")
    feeds = {"x": floats(3, 2, 6, 6), "w": floats(4, 2, 3, 3), "b": floats(4)}
    expected = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)
    graph = from_relax(from_onnx(model))
    assert [value.type.shape for value in graph.outputs.values()] == [(Dim("n"), 36), (Dim("n"), 4)]
    assert_close(list(graph.run(feeds).values()), expected)


def test_one_error_names_everything_without_a_counterpart():
    module = script("""
    @R.function
    def main(x: R.Tensor((4,), "float32")):
        a = R.call_dps_packed("my_kernel", (x,), R.Tensor((4,), "float32"))
        b = R.ccl.allreduce(R.exp(a), "sum")
        return b
    """)
    with pytest.raises(opreg.UnsupportedError, match=r"relax.call_dps_packed \(my_kernel\); relax.ccl.allreduce"):
        from_relax(module)
    with pytest.raises(opreg.NotFoundError, match="no Relax function 'forward'.*main"):
        from_relax(module, "forward")
    with pytest.raises(opreg.ArgumentError, match="IRModule"):
        from_relax(module["main"])


def test_calls_that_to_relax_never_writes():
    module = script("""
    @R.function
    def main(
        x: R.Tensor((1, 4, 2, 2), "float32"), q: R.Tensor((3,), "int64"), k: R.Tensor((3,), "int64"),
        at: R.Tensor((4,), "int64"), most: R.Tensor((), "int32"),
    ):
        y = R.log_add_exp(R.ewise_fma(x, x, x), x)
        z = R.nn.attention_var_len(x, y, y, q, most, k, causal_mask="TopLeft")
        return (R.nn.pixel_shuffle(z, 2), R.dynamic_strided_slice(x, at, at, at))
    """)
    graph = from_relax(module)
    x, q, k, at, most = graph.inputs.values()
    y = ops.log_add_exp(ops.ewise_fma(x, x, x), x)
    z = ops.nn.attention_var_len(x, y, y, q, most, k, most, causal_mask="TopLeft")
    outputs = ops.nn.pixel_shuffle(z, upscale_factor=2), ops.dynamic_strided_slice(x, at, at, at)
    assert graph == opreg.Graph(graph.inputs, dict(zip(graph.outputs, outputs)))


def test_a_size_that_a_variable_takes_from_a_fixed_shape_cannot_change():
    module = script("""
    @R.function
    def main(x: R.Tensor((4,), "float32")):
        n = T.int64()
        y = R.match_cast(x, R.Tensor((n,), "float32"))
        return R.zeros((n,), "float32")
    """)
    graph = check(module, x=floats(4))
    with pytest.raises(opreg.ShapeError, match="axis 0 is 4, and cannot become 6"):
        opreg.passes.with_input_types(graph, {"x": opreg.TensorType((6,), "float32")})
