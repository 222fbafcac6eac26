"""Builds a detector's ROI head, prints its schema and graph, runs it, saves it and reloads it."""

import tempfile
from pathlib import Path

import numpy as np

import opreg
import opreg_ops as ops

rng = np.random.default_rng(0)

print("The schema of vision.roi_align:\n")
ops.vision.roi_align.attrs.print_doc_string()

data = opreg.input("data", ("n", 256, "h", "w"), "float32")
rois = opreg.input("rois", ("k", 5), "float32")
pooled = ops.vision.roi_align(data, rois, pooled_size=7, spatial_scale=0.25, sample_ratio=2).named("pooled")
hidden = ops.nn.relu(ops.reshape(pooled, shape=("k", 12544)) @ (rng.standard_normal((12544, 64), "float32") / 100))
scores = ops.nn.softmax(hidden @ rng.standard_normal((64, 4), "float32"))
head = opreg.Graph(inputs=[data, rois], outputs={"scores": scores})
print(f"\nThe head:\n\n{head}")

feeds = {
    "data": rng.standard_normal((1, 256, 50, 76), "float32"),
    "rois": np.array([[0, 10, 20, 120, 160], [0, 150, 30, 290, 110]], "float32"),
}
result = head.run(feeds)["scores"]
print(f"\nClass scores for two boxes:\n\n{result.round(3)}")

with tempfile.TemporaryDirectory() as folder:
    head.save(Path(folder, "head.opreg"))
    loaded = opreg.load(Path(folder, "head.opreg"))
assert loaded == head
assert np.array_equal(loaded.run(feeds)["scores"], result)
print("\nSaved and reloaded: the same graph, and the same bits.")
