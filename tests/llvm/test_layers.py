"""Layers large enough for each of the compiler's special schedules, beside onnxruntime or NumPy."""

import re

import numpy as np
import pytest
from scipy import special

import opreg
import opreg_ops as ops
from opreg_llvm import Engine
from opreg_llvm.codegen.kernels import kernel_text
from opreg_llvm.compiler import machine_code
from opreg_llvm.machines import AVX512, NEON, host
from support.compiled import MACHINES, compiled, graph_of, run_engine
from support.devices import normal
from support.onnx_models import one_node, run_onnxruntime

machines = pytest.mark.parametrize("machine", MACHINES)
CONVOLUTIONS = {
    "tiles of 4": ((2, 32, 12, 16), (24, 32, 3, 3), {"pads": [1] * 4}),
    "tiles of 2": ((1, 40, 14, 10), (17, 40, 3, 3), {"pads": [1] * 4}),
    "several rounds": ((1, 48, 96, 96), (32, 48, 3, 3), {"pads": [1] * 4}),
    "a rest below and beside": ((2, 32, 27, 30), (24, 32, 3, 3), {"pads": [1] * 4}),
    "odd sizes": ((1, 32, 13, 11), (50, 32, 3, 3), {}),
    "large weights": ((1, 200, 7, 7), (130, 200, 3, 3), {"pads": [1] * 4}),
    "depthwise": ((2, 40, 9, 21), (40, 1, 5, 5), {"pads": [2] * 4, "group": 40}),
    "wide depthwise": ((2, 48, 12, 30), (48, 1, 5, 3), {"pads": [2, 1, 2, 1], "group": 48}),
    "many rows and weights": ((1, 300, 17, 17), (250, 300, 1, 1), {}),
    "strided depthwise": ((1, 20, 19, 22), (20, 1, 3, 3), {"strides": [2, 2], "group": 20}),
    "groups": ((1, 24, 9, 9), (36, 8, 3, 2), {"group": 3, "dilations": [2, 3]}),
    "one output": ((1, 24, 20, 20), (1, 24, 1, 1), {}),
    "three outputs": ((2, 40, 9, 12), (3, 40, 3, 5), {"pads": [1, 2, 0, 1]}),
    "wide groups": ((2, 64, 9, 12), (40, 32, 3, 3), {"group": 2, "strides": [1, 2]}),
    "taps mostly in padding": ((2, 64, 20, 17), (24, 64, 3, 3), {"dilations": [12, 9], "pads": [12, 9, 12, 9]}),
    "one cell": ((3, 80, 1, 1), (40, 80, 3, 3), {"pads": [1] * 4}),
}


def channels_last(function):
    """Make a function take an image as the layers before it would have left it."""
    return lambda x: function(x.transpose(0, 3, 1, 2))


def peer(op_type, *inputs, **attributes):
    return run_onnxruntime(*one_node(op_type, list(inputs), 18, **attributes))[0]


@machines
@pytest.mark.parametrize("is_first_layer", [False, True])
@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_a_convolution(name, is_first_layer, machine):
    image, kernel, attributes = CONVOLUTIONS[name]
    x, weight = normal(*image), normal(*kernel, seed=1) / 8

    def conv(x):
        return ops.nn.relu(ops.onnx.conv(x, weight, **attributes))

    function, given = (conv, x) if is_first_layer else (channels_last(conv), x.transpose(0, 2, 3, 1).copy())
    result = compiled(function, given, machine=machine)
    np.testing.assert_allclose(result, np.maximum(peer("Conv", x, weight, **attributes), 0), atol=1e-4)


@pytest.mark.parametrize("seed", range(12))
def test_taps_in_the_padding_are_left_out(seed):
    rng = np.random.default_rng(seed)
    rank, groups = rng.integers(1, 4), int(rng.integers(1, 3))
    sizes, taps, strides, dilations = (rng.integers(low, high, rank) for low, high in [(3, 7), (2, 4), (1, 4), (3, 9)])
    pads = np.tile(dilations * (taps - 1), 2) + rng.integers(0, 3, 2 * rank)
    x, weight = normal(2, 64 * groups, *sizes), normal(10, 64, *taps, seed=1) / 8
    attributes = {"strides": strides.tolist(), "dilations": dilations.tolist(), "pads": pads.tolist(), "group": groups}
    engine = Engine(graph_of(lambda x: ops.onnx.conv(x, weight, **attributes), x))
    np.testing.assert_allclose(engine.run([x], 2)[0], peer("Conv", x, weight, **attributes), atol=1e-4)
    assert "k0 < 64 of" in engine.text([x])


def test_an_infinite_weight_still_meets_the_padding():
    x, weight = normal(1, 64, 2, 2), normal(16, 64, 3, 3, seed=1)
    weight[5, 0, 0, 0] = np.inf
    result = compiled(lambda x: ops.onnx.conv(x, weight, pads=[2] * 4, dilations=[2, 2]), x)
    assert np.isnan(result).all(axis=(0, 2, 3)).tolist() == [output == 5 for output in range(16)]


@pytest.mark.parametrize("part", [np.s_[1:], np.s_[:, 8:], np.s_[..., 2:, 1:], np.s_[..., ::-1], np.s_[:, ::-1]])
def test_a_convolution_of_a_part_of_its_input(part):
    x = normal(2, 40, 14, 14)
    weight = normal(16, x[part].shape[1], 3, 3, seed=1) / 8
    result = compiled(lambda x: ops.onnx.conv(x[part], weight), x)
    np.testing.assert_allclose(result, peer("Conv", x[part].copy(), weight), atol=1e-4)


@machines
@pytest.mark.parametrize(
    ("taps", "stride", "dilation", "pad"),
    [(2, 2, 1, 0), (4, 2, 1, 1), (3, 2, 1, 1), (16, 8, 1, 4), (5, 6, 4, 3), (4, 3, 2, 0)],
)
def test_a_transposed_convolution(taps, stride, dilation, pad, machine):
    x, weight = normal(2, 20, 5, 17), normal(20, 18, taps, taps, seed=1)
    attributes = {"strides": [stride] * 2, "dilations": [dilation] * 2, "pads": [pad] * 4}
    result = compiled(lambda x: ops.onnx.conv_transpose(x, weight, **attributes), x, machine=machine)
    np.testing.assert_allclose(result, peer("ConvTranspose", x, weight, **attributes), atol=1e-4)


@machines
@pytest.mark.parametrize("width", [3, 10])
def test_short_rows_with_small_operands_at_any_size(width, machine):
    def scaled(x, by_group, by_image):
        return (x - by_group[:, None]) * np.arange(width, dtype="float32") + by_image[:, None, None, None]

    shapes = [(2, "n", 12, width), (12,), (2,)]
    engine = Engine(graph_of(scaled, *[normal(1)] * 3, shapes=shapes), MACHINES[machine])
    for length in (300, 301, 302, 400, 2):
        arrays = [normal(2, length, 12, width), normal(12, seed=1), normal(2, seed=2)]
        np.testing.assert_array_equal(run_engine(engine, *arrays)[0], scaled(*arrays))


@machines
@pytest.mark.parametrize("columns", [40, 250, 1000])
def test_a_row_times_an_input(columns, machine):
    row, matrix = normal(1, 50), normal(50, columns, seed=1)
    np.testing.assert_allclose(compiled(ops.matmul, row, matrix, machine=machine), row @ matrix, atol=1e-5)


def test_few_weights_that_are_every_other_of_a_constant():
    x, weight = normal(40, 64), normal(64, 3, 2, seed=1)
    result = compiled(lambda x: x @ opreg.constant(weight)[..., 1], x)
    np.testing.assert_allclose(result, x @ weight[..., 1], atol=1e-4)


def test_winograds_transform_spreads_no_infinity():
    x, weight = normal(1, 32, 12, 16), normal(16, 32, 3, 3, seed=1)
    x[0, 0, 5, 5] = np.inf
    given = x.transpose(0, 2, 3, 1).copy()
    engine = Engine(graph_of(channels_last(lambda x: ops.onnx.conv(x, weight, pads=[1] * 4)), given))
    assert "in turn for" in engine.text([np.zeros_like(given)])
    np.testing.assert_allclose(engine.run([given], 1)[0], peer("Conv", x, weight, pads=[1] * 4), atol=1e-4)


@machines
@pytest.mark.parametrize(("rows", "depth", "columns"), [(1, 64, 100), (37, 256, 49), (9, 30, 16), (20, 4096, 70)])
@pytest.mark.parametrize("dtype", ["uint8", "int8"])
def test_a_product_of_bytes_is_exact(rows, depth, columns, dtype, machine):
    rng = np.random.default_rng(0)
    x = rng.choice([0, 1, 127, 128, 255], (rows, depth)).astype("uint8").view(dtype)
    weights, zero = rng.choice([-128, -1, 0, 127], (depth, columns)).astype("int8"), np.array(7, dtype)
    result = compiled(lambda x, zero: ops.onnx.matmul_integer(x, weights, zero), x, zero, machine=machine)
    np.testing.assert_array_equal(result, (x.astype(int) - 7) @ weights.astype(int))


@machines
@pytest.mark.parametrize("turned", [False, True])
def test_a_product_of_two_large_inputs(turned, machine):
    a, b = normal(70, 520), normal(520, 512, seed=1)
    given = b.T.copy() if turned else b
    result = compiled(lambda a, b: a @ (b.T if turned else b), a, given, machine=machine)
    np.testing.assert_allclose(result, a.astype(float) @ b, atol=3e-4)


@machines
@pytest.mark.parametrize("rows", [1, 21])
@pytest.mark.parametrize(("bits", "has_zero_points"), [(4, False), (4, True), (8, True), (2, False)])
def test_weights_in_blocks_stay_narrow(bits, has_zero_points, rows, machine):
    rng, (n, blocks, size) = np.random.default_rng(0), (530, 8, 32)
    codes, scales, x = rng.integers(0, 2**bits, (n, blocks, size)), normal(n, blocks) / 2**bits, normal(rows, 256)
    zeros = rng.integers(0, 2**bits, (n, blocks)) if has_zero_points else np.full((n, blocks), 2 ** (bits - 1))
    packed = (codes.reshape(n, blocks, -1, 8 // bits) << np.arange(0, 8, bits)).sum(-1).astype("uint8")
    given = packed, scales, zeros.astype("float32") if has_zero_points else None
    graph = graph_of(lambda x: ops.ort.matmul_nbits(x, *given, k=256, n=n, block_size=size, bits=bits), x)
    engine = Engine(graph, MACHINES[machine])
    weights = ((codes - zeros[..., None]) * scales[..., None]).reshape(n, -1)
    np.testing.assert_allclose(run_engine(engine, x)[0], x @ weights.T, atol=1e-4)
    assert held_bytes(engine) < weights.size * (bits / 8 + 0.4)


@pytest.mark.parametrize("dtype", ["int8", "uint4", "float16"])
def test_dequantised_weights_stay_narrow_and_serve_a_lookup_too(dtype):
    codes = np.random.default_rng(0).integers(0, 16, (600, 256)).astype(opreg.as_dtype(dtype))
    scales, x, picks = normal(600) / 8, normal(3, 256), np.array([5, 599])

    def tied(x, picks):
        table = ops.onnx.dequantize_linear.node(codes, scales, axis=0) if "int" in dtype else None
        table = opreg.constant(codes).astype("float32") * scales[:, None] if table is None else table
        return x @ table.T, ops.take(table, picks, axis=0)

    engine, table = Engine(graph_of(tied, x, picks)), codes.astype("float32") * scales[:, None]
    product, rows = run_engine(engine, x, picks)
    np.testing.assert_allclose(product, x.astype(float) @ table.T, atol=1e-4)
    np.testing.assert_array_equal(rows, table[picks])
    assert held_bytes(engine) < table.nbytes * 0.6


@machines
@pytest.mark.parametrize(("dtype", "zero", "weight_zero"), [("uint8", 0, 0), ("int8", -5, 0), ("uint8", 250, 7)])
@pytest.mark.parametrize("group", [1, 24])
def test_a_convolution_between_dequantisers_sums_integers(dtype, zero, weight_zero, group, machine):
    rng = np.random.default_rng(0)
    x, weight = (rng.integers(0, 256, shape).astype(dtype) for shape in [(1, 24, 9, 20), (24, 24 // group, 3, 3)])
    scales = abs(normal(24)) / 100

    def conv(x):
        data = ops.onnx.dequantize_linear(x, np.float32(0.03), np.array(zero, dtype))
        weights = ops.onnx.dequantize_linear.node(weight, scales, np.full(24, weight_zero, dtype), axis=0)
        return ops.onnx.conv(data, weights, pads=[1] * 4, group=group)

    engine = Engine(graph_of(conv, x), MACHINES[machine])
    steps = x.astype("float32") - zero, weight.astype("float32") - weight_zero
    expected = peer("Conv", *steps, pads=[1] * 4, group=group) * 0.03 * scales[:, None, None]
    np.testing.assert_allclose(run_engine(engine, x)[0], expected, rtol=1e-6)
    assert "of multiply(int32(" in engine.text([x])


@machines
@pytest.mark.parametrize("pads", [0, 2])
@pytest.mark.parametrize(("dtype", "weight_dtype"), [("uint8", "uint8"), ("int8", "uint8"), ("uint8", "int8")])
def test_a_zero_point_from_the_data_keeps_a_convolution_in_bytes(dtype, weight_dtype, pads, machine):
    rng = np.random.default_rng(0)
    x = rng.integers(0, 256, (2, 32, 9, 7), "uint8").view(dtype)
    weight = rng.integers(0, 256, (24, 32, 3, 3), "uint8").view(weight_dtype)
    zero, weight_zeros = np.array(101, dtype), rng.integers(0, 128, 24).astype(weight_dtype)
    graph = graph_of(lambda x, zero: ops.onnx.conv_integer(x, weight, zero, weight_zeros, pads=[pads] * 4), x, zero)
    engine = Engine(graph, MACHINES[machine])
    centred = x.astype("float32") - zero, weight.astype("float32") - weight_zeros[:, None, None, None]
    # These sums stay below 2**24, so floats hold them.
    np.testing.assert_array_equal(run_engine(engine, x, zero)[0], peer("Conv", *centred, pads=[pads] * 4))
    assert re.search(r"of multiply\(int32\(tmp\d+\.u?int8", engine.text([x, zero]))


def test_data_that_is_broadcast_along_a_sum_of_unsigned_weights():
    rng = np.random.default_rng(0)
    x, weight = rng.integers(0, 256, (5, 1), "uint8"), rng.integers(0, 256, (8, 20), "int32")
    result = compiled(lambda x: ops.einsum([x.astype("int32"), weight], subscripts="ik,kj->ij"), x)
    np.testing.assert_array_equal(result, x * weight.sum(0))


def test_dequantised_pieces_keep_their_own_scales():
    x = np.arange(-60, 60, dtype="int8").reshape(3, 40)

    def joined(x):
        a, b = (ops.onnx.dequantize_linear(x, np.float32(scale), np.int8(100)) for scale in (0.5, -0.25))
        return ops.concat([a, b, a]), ops.nn.pad(a, pad_width=(1, 1, 0, 0)), ops.nn.pad(b, pad_width=(1, 1, 0, 0))

    a, b = ((x - np.float32(100)) * np.float32(scale) for scale in (0.5, -0.25))
    expected = np.concatenate([a, b, a]), np.pad(a, [(1, 1), (0, 0)]), np.pad(b, [(1, 1), (0, 0)])
    for result, wanted in zip(run_engine(Engine(graph_of(joined, x)), x), expected, strict=True):
        assert result.tobytes() == wanted.tobytes()


def held_bytes(engine):
    [(_, variant)] = engine._planner.variants
    return sum({id(array): array.nbytes for array in variant.linked.packed}.values())


@pytest.mark.parametrize(("heads", "queries", "keys"), [(3, 240, 300), (5, 101, 130), (1, 720, 256)])
@pytest.mark.parametrize("keeps_weights", [False, True])
def test_attention_goes_block_by_block(heads, queries, keys, keeps_weights, monkeypatch):
    monkeypatch.setattr("opreg_llvm.blocking._BLOCK", 1 << 16)
    monkeypatch.setattr("opreg_llvm.blocking._LARGE", 1 << 18)
    q, k, v = normal(queries, heads, 16), normal(heads, 16, keys, seed=1), normal(heads, keys, 24, seed=2)

    def attend(q, k, v):
        weights = ops.nn.softmax(q.transpose(1, 0, 2) @ k)
        return [weights @ v, weights][: 1 + keeps_weights]

    engine, weights = Engine(graph_of(attend, q, k, v)), special.softmax(q.transpose(1, 0, 2).astype(float) @ k, -1)
    for result, expected in zip(run_engine(engine, q, k, v), [weights @ v, weights]):
        np.testing.assert_allclose(result, expected, atol=2e-5)
    assert engine._planner._plan([q, k, v])[0].size < weights.size * 4 * 0.7


@machines
@pytest.mark.parametrize("count", [3_000_000, 2_999_999])
def test_a_long_sum_does_not_drift(count, machine):
    x = np.full(count, 0.1, "float32")
    assert compiled(ops.sum, x, machine=machine) == pytest.approx(count * float(x[0]), rel=5e-6)


@pytest.mark.parametrize("mode", ["reflect", "edge", "wrap"])
def test_a_border_that_copies_cells_is_a_few_slices(mode):
    x = normal(3, 20, 37)
    engine = Engine(graph_of(lambda x: ops.onnx.pad(x, pads=(0, 1, 3, 0, 4, 2), mode=mode), x))
    np.testing.assert_array_equal(run_engine(engine, x)[0], np.pad(x, [(0, 0), (1, 4), (3, 2)], mode))
    assert "const" not in engine.text([x])


@machines
@pytest.mark.parametrize("dtype", ["bool", "int8", "float16", "float32", "int64"])
def test_a_transposition(dtype, machine):
    x = np.random.default_rng(0).integers(-9, 9, (37, 3, 50)).astype(dtype)
    np.testing.assert_array_equal(compiled(lambda x: x.T, x, machine=machine), x.T, strict=True)


@machines
@pytest.mark.parametrize(
    ("op", "exact"), [(ops.exp, np.exp), (ops.log, np.log), (ops.tanh, np.tanh), (ops.erf, special.erf)]
)
def test_a_function_is_within_a_few_units(op, exact, machine):
    every_size = np.arange(0, 2**32, 4099, dtype="uint32").view("float32")
    edges = np.float32([0, -0.0, 1, np.inf, -np.inf, 88.7, 88.8, -87.4, -103.9, -104.1, 1e-45])
    x = np.concatenate([every_size, edges, np.linspace(-6, 6, 100_000, dtype="float32")])
    with np.errstate(all="ignore"):
        expected = exact(x.astype(float)).astype("float32")
    np.testing.assert_allclose(compiled(op, x, machine=machine), expected, rtol=5e-7, atol=3e-45)


@machines
@pytest.mark.parametrize("exponent", [-8, -1, -0.75, -0.5, 0.25, 0.5, 1, 1.5, 3, 7.75])
def test_a_power_by_products_and_roots(exponent, machine):
    every_size = np.arange(0, 2**32, 400_009, dtype="uint32").view("float32")
    x = np.concatenate([every_size, np.float32([0, -0.0, np.inf, -np.inf, 1e-45])])
    with np.errstate(all="ignore"):
        expected = np.power(x.astype(float), np.full(x.shape, exponent)).astype("float32")
    result = compiled(lambda x: x**exponent, x, machine=machine)
    np.testing.assert_allclose(result, expected, rtol=2e-7, atol=3e-45)
    assert (np.signbit(result) == np.signbit(expected))[expected == 0].all()


@machines
@pytest.mark.parametrize(("op", "exact"), [(ops.sin, np.sin), (ops.cos, np.cos)])
def test_an_angle_of_any_size(op, exact, machine):
    sizes = np.arange(0, np.float32(2**40).view("uint32"), 4099, dtype="uint32").view("float32")
    x = np.concatenate([sizes, -sizes, np.float32(np.arange(4000) * np.pi / 2), np.float32([np.nan])])
    np.testing.assert_allclose(compiled(op, x, machine=machine), exact(x.astype(float)), rtol=5e-7)
    huge = np.float32([1e30, 1, np.inf])
    [result] = Engine(graph_of(op, huge), MACHINES[machine]).run([huge], 1)
    np.testing.assert_allclose(result, [*exact(huge[:2].astype(float)), np.nan], rtol=5e-7)


@pytest.mark.parametrize("machine", [NEON, AVX512], ids=["neon", "avx512"])
def test_code_is_generated_for_other_processors(machine, monkeypatch):
    texts = []
    monkeypatch.setattr(
        "opreg_llvm.linking.kernel_address", lambda nest, _: texts.append(kernel_text(nest, machine)) or 0
    )

    def network(x, picks):
        y = ops.nn.gelu(ops.onnx.conv(x.transpose(0, 3, 1, 2), normal(32, 32, 3, 3), pads=[1] * 4))
        y = ops.take(ops.nn.softmax(y.reshape(32, 144)), picks, axis=1).astype("float16")
        return y, ops.onnx.matmul_integer(y.astype("uint8"), np.arange(-100, 100, dtype="int8").reshape(20, 10))

    arrays = normal(1, 12, 12, 32), np.arange(20)
    Engine(graph_of(network, *arrays), machine)._planner.text(arrays)
    assert len(texts) > 8
    for text in texts:
        # This is the processor's number in the header of an object file.
        assert machine_code(text, machine)[18] == (62 if machine.is_x86 else 183)


def test_varying_images_share_their_programs():
    weights = normal(32, 32, 3, 3) / 8
    conv = channels_last(lambda x: ops.nn.relu(ops.onnx.conv(x, weights, pads=[1] * 4)))
    engine = Engine(graph_of(conv, normal(1), shapes=[(1, "h", "w", 32)]), host())
    for height, width in np.random.default_rng(0).integers(9, 16, (25, 2)) * 4:
        x = normal(1, height, width, 32)
        expected = np.maximum(peer("Conv", x.transpose(0, 3, 1, 2).copy(), weights, pads=[1] * 4), 0)
        np.testing.assert_allclose(run_engine(engine, x)[0], expected, atol=1e-4)
    assert len(engine._planner.variants) <= 6
