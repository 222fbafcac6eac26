"""Right kernels, written from the formulas, that round otherwise than the reference does."""

import numpy as np
from scipy import special

KERNELS = {}


def kernel(name):
    def register(function):
        def on_float32(attrs, *arrays):
            if any(x is not None and x.dtype != np.float32 for x in arrays):
                raise NotImplementedError("takes only float32")
            with np.errstate(all="ignore"):
                return np.asarray(function(attrs, *arrays), np.float32)

        KERNELS[f"{name}: {function.__name__.replace('_', ' ')}"] = name, on_float32
        return function

    return register


def need(condition):
    if not condition:
        raise NotImplementedError("does not take these attributes")


def in_sequence(x, axis=-1):
    """Add up one term after another, last first, in float32."""
    terms = np.flip(np.moveaxis(x, axis, -1), -1)
    return np.cumsum(terms, -1, np.float32)[..., -1] if terms.shape[-1] else np.zeros(terms.shape[:-1], np.float32)


def windows(x, size, strides, dilation, padding, fill=0):
    top, left, bottom, right = padding
    padded = np.pad(x, [(0, 0), (0, 0), (top, bottom), (left, right)], constant_values=fill)
    extents = [d * (k - 1) + 1 for k, d in zip(size, dilation)]
    need(x.size and all(np.array(padded.shape[2:]) >= extents))
    view = np.lib.stride_tricks.sliding_window_view(padded, extents, (2, 3))
    return view[:, :, :: strides[0], :: strides[1], :: dilation[0], :: dilation[1]]


@kernel("nn.dense")
def sums_in_sequence(attrs, x, w):
    need(attrs.out_dtype is None)
    return in_sequence(x[..., None, :] * w)


@kernel("matmul")
def sums_in_float64(attrs, a, b):
    need(attrs.out_dtype is None)
    return a.astype(float) @ b.astype(float)


@kernel("cumsum")
def sums_by_doubling_steps(attrs, x):
    need(attrs.dtype is None and not attrs.exclusive)
    sums = np.moveaxis(x.ravel() if attrs.axis is None else x, attrs.axis or 0, 0).copy()
    for step in 2 ** np.arange(len(sums).bit_length()):
        sums[step:] = sums[step:] + sums[:-step]
    return np.moveaxis(sums, 0, attrs.axis or 0)


@kernel("nn.conv2d")
def sums_directly(attrs, x, w):
    need((attrs.data_layout, attrs.kernel_layout) == ("NCHW", "OIHW") and attrs.out_dtype is None and w.size)
    need(attrs.out_layout in (None, "", "NCHW"))
    patches = windows(x, w.shape[2:], attrs.strides, attrs.dilation, attrs.padding)
    depth, each, planes = w.shape[1], len(w) // attrs.groups, []
    for at, weight in enumerate(w):
        own = patches[:, at // each * depth :][:, :depth].transpose(0, 2, 3, 1, 4, 5) * weight
        planes.append(in_sequence(own.reshape(*own.shape[:3], -1)))
    return np.stack(planes, 1)


@kernel("nn.avg_pool2d")
def multiplies_by_the_reciprocal(attrs, x):
    need(attrs.layout == "NCHW" and not attrs.out_layout and not attrs.ceil_mode and attrs.count_include_pad)
    patches = windows(x, attrs.pool_size, attrs.strides, attrs.dilation, attrs.padding)
    return in_sequence(patches.reshape(*patches.shape[:4], -1) * np.float32(1 / np.prod(attrs.pool_size)))


@kernel("nn.softmax")
def uses_powers_of_two(attrs, x):
    powers = np.exp2((x - x.max(attrs.axis, keepdims=True, initial=-np.inf)) * np.float32(np.log2(np.e)))
    return powers * np.expand_dims(1 / in_sequence(powers, attrs.axis), attrs.axis)


@kernel("nn.log_softmax")
def uses_scipy(attrs, x):
    need(x.size)
    return special.log_softmax(x.astype(float), attrs.axis)


@kernel("nn.layer_norm")
def makes_two_passes(attrs, x, gamma, beta):
    need(attrs.axes in ((-1,), (x.ndim - 1,)) and attrs.center and attrs.scale)
    centered = x - in_sequence(x)[..., None] / np.float32(x.shape[-1])
    variance = in_sequence(centered * centered)[..., None] / np.float32(x.shape[-1])
    return centered * (1 / np.sqrt(variance + np.float32(attrs.epsilon))) * gamma + beta


@kernel("mean")
def scales_each_term(attrs, x):
    need(attrs.axis is None and not attrs.exclude and not attrs.keepdims and x.size)
    return in_sequence(x.reshape(-1) * np.float32(1 / x.size))


@kernel("variance")
def is_exact(attrs, x):
    need(not attrs.exclude and not attrs.unbiased and attrs.axis != ())
    return x.astype(float).var(attrs.axis, keepdims=attrs.keepdims) if x.size else need(False)


@kernel("cumsum")
def carries_a_double(attrs, x):
    need(attrs.dtype is None and not attrs.exclusive and x.ndim)
    return np.cumsum(x.astype(float), attrs.axis)


@kernel("sigmoid")
def uses_tanh(attrs, x):
    return 0.5 + 0.5 * np.tanh(0.5 * x)


@kernel("nn.gelu")
def adds_1_to_erf(attrs, x):
    return 0.5 * x * (1 + special.erf(x * np.float32(0.5**0.5)))


@kernel("divide")
def multiplies_by_the_inverse(attrs, a, b):
    return a * (1 / b)


@kernel("power")
def computes_in_float64(attrs, a, b):
    return a.astype(float) ** b.astype(float)


@kernel("nn.attention")
def scales_the_query_first(attrs, q, k, v, bias=None):
    need(
        attrs.causal_mask is None and attrs.window_size is None and bias is None and q.shape[2] == k.shape[2] and k.size
    )
    scale = np.float32(q.shape[-1] ** -0.5 if attrs.scale is None else attrs.scale)
    scores = np.einsum("bqhd,bkhd->bhqk", q * scale, k)
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return np.einsum("bhqk,bkhd->bqhd", weights, v) / weights.sum(-1).transpose(0, 2, 1)[..., None]
