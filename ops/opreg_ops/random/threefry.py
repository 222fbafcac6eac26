"""TVM's splittable generator, which is a variant of the Threefry cipher.

A key is ten words: the cipher's key (0 to 3), the path of splits that led here (4 and 5), a counter (6 and 7), and one
bit that marks the next free place in the path (8 and 9).
"""

import math

import numpy as np

import opreg
from opreg import Attrs, Example, TensorType, field, rules
from opreg_ops.helpers.traits import set_pattern

__all__ = ["ThreefryGenerateAttrs", "threefry_generate", "threefry_key", "threefry_split"]

KEY = TensorType((10,), "uint64")
KEY_DOC = "The generator's state: ten uint64 words, from `threefry_key` or from an earlier random op."

_ROTATIONS = np.array([[14, 16], [52, 57], [23, 40], [5, 37], [25, 33], [46, 12], [58, 22], [32, 32]], np.uint64)
_PARITY = np.uint64(0x1BD11BDAA9FC1A22)
_TOP, _FULL = 1 << 63, (1 << 64) - 1


def threefry_key(seed: int) -> np.ndarray:
    """Return the first key for a seed of up to 256 bits, as Relay's function of this name does."""
    if isinstance(seed, bool) or not isinstance(seed, int | np.integer) or not 0 <= int(seed) < 1 << 256:
        raise opreg.InvalidValueError(f"seed needs an integer from 0 to 2**256 - 1, got {opreg.brief(seed)}")
    return np.array([*(int(seed) >> shift & _FULL for shift in range(0, 256, 64)), 0, 0, 0, 0, _TOP, 0], np.uint64)


def check_key(key: TensorType) -> None:
    """Require a generator's state."""
    rules.check_dtype(key, "key", "uint64")
    rules.check_shape(key, "key", KEY.shape)


def _encrypt(key: np.ndarray, counter: np.ndarray, blocks: int) -> np.ndarray:
    """Return four words for each block, whose number is added to every word of the counter."""
    schedule = np.append(key, np.bitwise_xor.reduce(key) ^ _PARITY)
    words: np.ndarray = counter[:, None] + np.arange(blocks, dtype=np.uint64)
    for step in range(20):
        if step % 4 == 0:
            words += np.roll(schedule, -(step // 4))[:4, None]
            words[3] += np.uint64(step // 4)
        even, odd, turn = words[0::2], words[1::2], _ROTATIONS[step % 8, :, None]
        even += odd
        # The standard cipher has `even` here; TVM's kernel adds `odd` a second time.
        odd[::-1] = (even + odd) ^ (odd << turn | odd >> (64 - turn))
    return words.T.reshape(-1)


def _step(key: np.ndarray, *, right: bool) -> np.ndarray:
    """Take one step along the path."""
    key = key.copy()
    if right:
        key[4:6] |= key[8:]
    key[8:] = np.array([key[8] >> 1, _TOP if key[8] == 1 else 0], np.uint64)
    return key


def _rekeyed(key: np.ndarray, counter: np.ndarray) -> np.ndarray:
    """Start an empty path under a new cipher key. TVM does so as soon as word 8 is used up."""
    return np.append(_encrypt(key[:4], counter, 1), np.array([0, 0, 0, 0, _TOP, 0], np.uint64))


class ThreefryGenerateAttrs(Attrs, type_key="relay.attrs.ThreefryGenerateAttrs"):
    """Attributes of threefry_generate."""

    out_shape: opreg.Several[int] = field(ge=0, doc="The shape of the random values.")


def infer_generate(attrs: ThreefryGenerateAttrs, key: TensorType) -> tuple[TensorType, TensorType]:
    check_key(key)
    return KEY, TensorType(attrs.out_shape, "uint64")


@opreg.register_op(
    "random.threefry_generate",
    attrs=ThreefryGenerateAttrs,
    infer=infer_generate,
    arguments={"key": KEY_DOC},
    mirrors=["relay.random.threefry_generate", "relay.attrs.ThreefryGenerateAttrs"],
    examples=[Example(KEY, out_shape=(2, 3))],
)
def threefry_generate(attrs: ThreefryGenerateAttrs, key: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the next key and random uint64 words, bit for bit as TVM does. The same key gives the same words."""
    count = math.prod(attrs.out_shape)
    if int(key[7]) < _FULL - count:
        key = key.copy()
    elif key[8] == 0:
        key = _rekeyed(key, np.full(4, _FULL, np.uint64))
    else:
        key = _step(key, right=True)
        key[6:8] = 0
    parts = []
    for blocks in (count // 4, int(count % 4 > 0)):
        parts.append(_encrypt(key[:4], key[4:8], blocks))
        key[7:8] += np.uint64(4 * blocks)
    key[6] = 0
    return key, np.concatenate(parts)[:count].reshape(attrs.out_shape)


def infer_split(attrs: Attrs, key: TensorType) -> tuple[TensorType, TensorType]:
    check_key(key)
    return KEY, KEY


@opreg.register_op(
    "random.threefry_split",
    infer=infer_split,
    arguments={"key": KEY_DOC},
    mirrors=["relay.random.threefry_split"],
    examples=[Example(KEY)],
)
def threefry_split(attrs: Attrs, key: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return two keys with independent streams. The key that was split should not be used again."""
    if key[8] == 0:
        key = _rekeyed(key, key[4:8])
    return _step(key, right=False), _step(key, right=True)


set_pattern("opaque", threefry_generate, threefry_split)
