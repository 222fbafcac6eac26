"""A five-node graph whose attributes a test can change, to stand for a faulty device."""

import numpy as np

import opreg
import opreg_ops as ops

_RANDOM = np.random.default_rng(0)
WEIGHT = np.float32(_RANDOM.normal(size=(5, 3, 3, 3)) / 4)
FEEDS = {"x": np.float32(_RANDOM.normal(size=(2, 3, 8, 10)))}


def net(weight=WEIGHT, pool=None, resize=None, axis=1):
    x = opreg.input("x", ("n", 3, "h", "w"))
    y = ops.nn.conv2d(x, opreg.constant(weight).named("weight"), padding=1).named("net/conv")
    y = ops.nn.avg_pool2d(ops.nn.relu(y).named("relu"), pool_size=3, padding=1, **pool or {}).named("net/pool:0")
    y = ops.image.resize2d(y, size=(13, 17), **resize or {}).named("up")
    return opreg.Graph([x], {"y": ops.nn.softmax(y, axis=axis)})


def tensors(graph):
    return dict(graph.trace(FEEDS))
