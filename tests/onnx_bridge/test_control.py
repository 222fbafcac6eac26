"""If, Loop and Scan."""

import pickle

import numpy as np
import onnx.parser
import pytest

import opreg
from opreg_onnx import from_onnx, to_onnx
from support.onnx_models import assert_same, check_model, run_onnxruntime

X = np.arange(6, dtype="float32").reshape(3, 2)


def parse(text, opset=18):
    return onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": {opset}]> {text}')


def output_types(graph):
    return [str(value.type) for value in graph.outputs.values()]


BRANCH = parse("""g (bool c, float[n, 2] x) => (y, z) {
    s = Shape(x)
    y, z = If(c) <
        then_branch = a () => (p, q) { p = Concat<axis = 1>(x, x)  q = ConstantOfShape(s) },
        else_branch = b () => (p, q) { p = Neg(x)  q = Identity(x) }>
}""")


@pytest.mark.parametrize("taken", [True, False])
def test_if_joins_its_branches(taken):
    graph = check_model(BRANCH, {"c": np.array(taken), "x": X})
    assert output_types(graph) == ["float32[n, y.0.1]", "float32[n, 2]"]


def test_if_takes_the_branch_that_shapes_decide():
    model = parse("""g (float[n, m] x) => (y) <int64[1] one = {1}> {
        s = Shape<start = 1>(x)
        c = Equal(s, one)
        y = If(c) <then_branch = a () => (p) { p = Squeeze(x, one) }, else_branch = b () => (p) { p = Identity(x) }>
    }""")
    assert output_types(check_model(model, {"x": X})) == ["float32[...]"]
    assert output_types(from_onnx(model, {"x": ("n", 1)})) == ["float32[n]"]
    assert output_types(from_onnx(model, {"x": ("n", 2)})) == ["float32[n, 2]"]


def test_a_branch_that_cannot_run_fails_only_when_taken(tmp_path):
    model = parse("""g (bool c, float[3, 2] x) => (y) {
        y = If(c) <then_branch = a () => (p) { p = MatMul(x, x) }, else_branch = b () => (p) { p = Neg(x) }>
    }""")
    from_onnx(model).save(tmp_path / "g.opreg")
    graph = opreg.load(tmp_path / "g.opreg")
    assert_same([graph.run({"c": np.array(False), "x": X})["y"]], [-X])
    with pytest.raises(opreg.ShapeError, match="then_branch cannot run: matmul.*must agree"):
        graph.run({"c": np.array(True), "x": X})


GROWING = parse("""g (int64 count, bool go, float[n, 2] x) => (y, same, seen) {
    y, same, seen = Loop(count, go, x, x) <body = b (int64 i, bool c, u, v) => (d, u2, v2, w) {
        d = Identity(c)
        u2 = Concat<axis = 0>(u, x)
        v2 = Add(v, x)
        f = Cast<to = 1>(i)
        w = Mul(x, f)
    }>
}""")


@pytest.mark.parametrize("count", [1, 4])
def test_loop_whose_carried_tensor_grows(count):
    graph = check_model(GROWING, {"count": np.array(count), "go": np.array(True), "x": X})
    assert output_types(graph) == ["float32[y.0.0, 2]", "float32[n, 2]", "float32[y.2.0, n, 2]"]


@pytest.mark.parametrize(("count", "go"), [(0, True), (-2, True), (5, False)])
def test_loop_with_no_iteration(count, go):
    results = from_onnx(GROWING).run({"count": np.array(count), "go": np.array(go), "x": X})
    assert_same(results.values(), [X, X, np.zeros((0, 3, 2), "float32")])


def test_empty_stack_is_shaped_as_the_first_iteration_would_be():
    model = parse("""g (int64 count, float[3, 2] x) => (y) <int64[1] one = {1}> {
        y = Loop(count, "") <body = b (int64 i, bool c) => (d, float[1, 2] row) {
            d = Identity(c)  end = Add(i, one)  start = Sub(end, one)  row = Slice(x, start, end) }>
    }""")
    check_model(model, {"count": np.array(0), "x": X})


@pytest.mark.parametrize("count", [0, 2, 10])
def test_loop_with_only_a_count_heeds_its_body(count):
    model = parse(f"""g (float x) => (y, seen) <int64 n = {{{count}}}, float five = {{5}}> {{
        y, seen = Loop(n, "", x) <body = b (int64 i, bool go, float v) => (bool again, float w, float u) {{
            w = Add(v, v)  u = Identity(v)  again = Less(w, five) }}>
    }}""")
    feeds = {"x": np.array(1, "float32")}
    graph = check_model(model, feeds)
    assert_same(run_onnxruntime(to_onnx(graph), feeds), run_onnxruntime(model, feeds))


@pytest.mark.parametrize("rank", ["2", "k"])
def test_empty_stack_keeps_the_declared_sizes_that_depend_on_data(rank, tmp_path):
    model = parse(f"""g (int64 count, float[3, 2] x, int64[{rank}] s) => (y) {{
        y = Loop(count, "") <body = b (int64 i, bool c) => (d, float[2, 3] row) {{
            d = Identity(c)  row = Reshape(x, s) }}>
    }}""")
    from_onnx(model).save(tmp_path / "g.opreg")
    graph = opreg.load(tmp_path / "g.opreg")
    for count in (0, 2):
        feeds = {"count": np.array(count), "x": X, "s": np.array([2, 3])}
        expected = run_onnxruntime(model, feeds)
        assert_same(graph.run(feeds).values(), expected)
        if rank == "2":
            assert_same(run_onnxruntime(to_onnx(graph), feeds), expected)


@pytest.mark.parametrize("start", ["i", "zero"])
@pytest.mark.parametrize("rows", [0, 3])
def test_loop_over_the_rows_of_an_empty_tensor_keeps_the_declared_sizes(start, rows):
    model = parse(f"""g (float[n, 2] x) => (y) <int64[1] one = {{1}}, int64 zero = {{0}}> {{
        shape = Shape(x)  count = Gather(shape, zero)
        y = Loop(count, "") <body = b (int64 i, bool c) => (d, float[1, 2] row) {{
            d = Identity(c)  end = Add({start}, one)  start = Sub(end, one)  row = Slice(x, start, end) }}>
    }}""")
    graph = check_model(model, feeds := {"x": X[:rows]})
    assert_same(run_onnxruntime(to_onnx(graph), feeds), run_onnxruntime(model, feeds))


def test_scan_over_an_empty_axis_keeps_the_declared_sizes():
    model = parse("""g (float[n, 6] x, int64[2] s) => (y) {
        y = Scan(x) <num_scan_inputs = 1, scan_output_axes = [1],
            body = b (float[6] r) => (float[2, 3] o) { o = Reshape(r, s) }>
    }""")
    assert from_onnx(model).run({"x": np.zeros((0, 6), "float32"), "s": np.array([2, 3])})["y"].shape == (2, 0, 3)


def test_loop_whose_carried_tensor_changes_rank():
    model = parse("""g (int64 count, float[n, 2] x) => (y) <int64[1] zero = {0}> {
        y = Loop(count, "", x) <body = b (int64 i, bool c, u) => (d, v) { d = Identity(c)  v = Unsqueeze(u, zero) }>
    }""")
    assert check_model(model, {"count": np.array(3), "x": X}).outputs["y"].type.shape is None


def test_endless_loop_meets_the_limit():
    graph = from_onnx(GROWING)
    with opreg.limits(loop_count=20), pytest.raises(opreg.LimitError, match="iterations.*loop_count"):
        graph.run({"count": np.array(2**63 - 1), "go": np.array(True), "x": X})


def test_loops_nested_absurdly_are_refused_at_once():
    body = "v = Concat<axis = 0>(u, x)"
    for _ in range(20):
        body = f'v = Loop(k, "", u) <body = b (int64 i, bool c, u) => (c, v) {{ {body} }}>'
    with pytest.raises(opreg.LimitError, match="nodes"):
        from_onnx(parse(f"g (int64 k, float[n] x, float[n] u) => (v) {{ {body} }}"))


DETECTOR = parse("""g (float[b, k, 4] boxes, float[b, k] scores) => (found, counts)
    <int64[1] zero = {0}, int64[2] front = {0, 1}, int64 two = {2}, int64 first = {0}, int64[1] most = {5},
     float[1] iou = {0.4}, float least = {0.6}, bool go = {1}, float[0, 4] none = {}> {
    shape = Shape(boxes)
    batch = Gather(shape, first)
    found, counts = Loop(batch, go, none) <body = image (int64 i, bool c, so_far) => (d, more, count) {
        d = Identity(c)
        all_boxes = Gather(boxes, i)
        all_scores = Gather(scores, i)
        good = Greater(all_scores, least)
        good_boxes = Compress<axis = 0>(all_boxes, good)
        good_scores = Compress(all_scores, good)
        size = Size(good_scores)
        any = Greater(size, first)
        kept = If(any) <
            then_branch = some () => (chosen) {
                b3 = Unsqueeze(good_boxes, zero)
                s3 = Unsqueeze(good_scores, front)
                rows = NonMaxSuppression(b3, s3, most, iou)
                picked = Gather<axis = 1>(rows, two)
                chosen = Gather(good_boxes, picked)
            },
            else_branch = empty () => (nothing) { nothing = Identity(none) }>
        more = Concat<axis = 0>(so_far, kept)
        count = Shape<end = 1>(kept)
    }>
}""")


def detections():
    rng = np.random.default_rng(0)
    scores = rng.random((4, 30), "float32")
    scores[1] = 0
    return {"boxes": np.sort(rng.random((4, 30, 2, 2), "float32"), 2).reshape(4, 30, 4), "scores": scores}


def test_detector_with_a_branch_in_a_loop():
    assert output_types(check_model(DETECTOR, detections())) == ["float32[found.0.0, 4]", "int64[b, 1]"]


def test_subgraphs_print_save_and_compare(tmp_path):
    graph = from_onnx(DETECTOR)
    assert "      then_branch = graph(" in str(graph)
    assert str(graph) == str(from_onnx(DETECTOR))
    graph.save(tmp_path / "g.opreg")
    for copy in (opreg.load(tmp_path / "g.opreg"), pickle.loads(pickle.dumps(graph))):
        assert copy == graph
        assert_same(copy.run(detections()).values(), graph.run(detections()).values())
    assert graph != from_onnx(onnx.parser.parse_model(onnx.printer.to_text(DETECTOR).replace("0.4", "0.5")))


def test_scan_with_axes_and_directions():
    model = parse("""g (float[n] start, float[n, t] x, float[t, n] z, float[n] k) => (last, y) {
        last, y = Scan(start, x, z) <
            num_scan_inputs = 2, scan_input_axes = [-1, 0], scan_input_directions = [1, 0],
            scan_output_axes = [1], scan_output_directions = [1],
            body = b (s, p, q) => (s2, o) { m = Mul(p, q)  s2 = Add(s, m)  o = Mul(s2, k) }>
    }""")
    feeds = {"start": X[:, 0], "x": X, "z": X.T + 1, "k": X[:, 1]}
    graph = check_model(model, {name: array.copy() for name, array in feeds.items()})
    assert output_types(graph) == ["float32[n]", "float32[n, t]"]
    assert graph.run(feeds | {"x": X[:, :0], "z": X.T[:0]})["y"].shape == (3, 0)


def test_batched_scan_of_opset_8_with_lengths():
    model = parse(
        """g (int64[2] lengths, float[2, 2] start, float[2, 3, 2] x) => (last, y) {
            last, y = Scan(lengths, start, x) <num_scan_inputs = 1, directions = [1],
                body = b (float[2] s, float[2] p) => (float[2] s2, float[2] o) { s2 = Add(s, p)  o = Neg(s2) }>
        }""",
        opset=8,
    )
    check_model(model, {"lengths": np.array([3, 2]), "start": X[:2], "x": np.stack([X, X * 2])})
