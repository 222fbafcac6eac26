"""Building attrs and graphs, and starting up."""

from functools import partial

import tvm
from tvm import relax

import opreg_ops as ops
from benchmarks.scale import chain
from benchmarks.timing import in_new_process, medians, row

FIELDS = {
    "pooled_size": (7, 7),
    "spatial_scale": 0.25,
    "sample_ratio": 2,
    "aligned": False,
    "layout": "NCHW",
    "mode": "avg",
}
CALLS, NODES = 10_000, 20_000


def many(make):
    return lambda: [make(**FIELDS) for _ in range(CALLS)]


def tvm_graph():
    y = x = relax.Var("x", relax.TensorType((tvm.tirx.Var("n", "int64"), 16), "float32"))
    builder, add, relu = relax.BlockBuilder(), relax.op.add, relax.op.nn.relu
    with builder.function("main", [x]):
        for _ in range(NODES // 2):
            y = builder.emit(relu(builder.emit(add(y, x))))
        builder.emit_func_output(y)
    return builder.get()


def main():
    times = medians(many(ops.vision.ROIAlignAttrs), many(partial(tvm.ir.make_node, "relax.attrs.ROIAlignAttrs")))
    row("build ROIAlignAttrs", *(time / CALLS for time in times), "TVM", 1)
    row(
        "build a 20,000-node graph, a node",
        *(time / NODES for time in medians(lambda: chain(NODES), tvm_graph)),
        "TVM",
        2,
    )
    for name in ("vision.roi_align", "nn.conv2d", "add"):
        times = medians(
            lambda name=name: in_new_process(f"import opreg; opreg.get_op({name!r})"),
            lambda: in_new_process("import tvm.relax"),
            rounds=3,
        )
        row(f"start, import, look up {name}", *times, "import tvm.relax", 1 / 3)
