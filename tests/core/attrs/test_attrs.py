from __future__ import annotations

import copy
import enum
import io
import json
import math
import os
import pickle
import pydoc
import subprocess
import sys
from typing import Literal

import attrs
import jsonschema
import numpy as np
import pytest
import typeguard
from hypothesis import given, settings
from hypothesis import strategies as st

import opreg
from opreg import Attrs, DictAttrs, field
from opreg.testing import attributes
from support.draws import draws


class Mode(enum.Enum):
    MAX = 0
    AVERAGE = 1


class Padding(Attrs):
    width: int = field(default=0, ge=0)
    height: int = 0


class Crop(Attrs):
    width: int = 0


class Pool(Attrs, type_key="test.Pool"):
    """Attributes of a pool."""

    size: opreg.Pair[int] = field(ge=1, doc="Height and width.")
    scale: float = field(gt=0, le=8, doc="A factor.")
    how: Literal["avg", "max"] = field(default="avg", doc="How samples combine.")
    flag: bool = False


class Everything(Attrs):
    number: int | float = 1
    weights: tuple[float, ...] = ()
    pads: opreg.Several[int] = field(default=0, lengths=(1, 2, 4), ge=0)
    sections: int | tuple[int, ...] | None = None
    record: tuple[str, float] = ("a", 1.0)
    mode: Mode = Mode.MAX
    dtype: opreg.OptionalDType = None
    shape: opreg.Shape = ()
    layout: str = field(default="NCHW", layout_of="NCHW")
    padding: Padding = Padding()
    edge: Padding | Crop | None = None
    table: np.ndarray | None = None
    pool: Pool | None = None


def test_lossless_spellings_normalise():
    pool = Pool(size=[np.int32(7), 7], scale=2, how=np.str_("max"), flag=np.True_)
    assert pool == Pool(size=7, scale=np.float32(2), how="max", flag=True)
    assert [type(value) for value in (pool.size, pool.size[0], pool.scale, pool.how, pool.flag)] == [
        tuple,
        int,
        float,
        str,
        bool,
    ]
    assert Everything(pads=(1, 2)).pads == (1, 2, 1, 2)
    assert Everything(mode=1) == Everything(mode="AVERAGE") == Everything(mode=Mode.AVERAGE)
    assert Everything(shape=("n", 2)).shape == (opreg.Dim("n"), 2)
    assert Everything(padding={"width": 2}).padding == Padding(width=2)


@pytest.mark.parametrize(
    ("given", "builtin", "words"),
    [
        ({"size": True}, TypeError, "Pool.size needs int, got True"),
        ({"size": 2.5}, TypeError, "Pool.size needs int, got 2.5"),
        ({"size": (1, 2, 3)}, ValueError, "Pool.size needs 2 entries"),
        ({"size": (1, 0)}, ValueError, "Pool.size must be >= 1, got 0"),
        ({"scale": math.nan}, ValueError, "Pool.scale must be > 0, got nan"),
        ({"scale": 9}, ValueError, "must be <= 8"),
        ({"scale": "1"}, TypeError, "Pool.scale needs float"),
        ({"flag": 1}, TypeError, "Pool.flag needs bool"),
        ({"how": "mx"}, ValueError, "Did you mean 'max'?"),
        ({"scal": 1}, TypeError, "Did you mean 'scale'?"),
    ],
)
def test_errors_name_the_field(given, builtin, words):
    with pytest.raises(builtin) as caught:
        Pool(**{"size": 1, "scale": 1, **given})
    assert isinstance(caught.value, opreg.OpregError)
    assert words in str(caught.value)


def test_packed_args():
    assert Pool.init_by_seq("size", 2, "scale", 1) == Pool(size=2, scale=1)
    assert Pool.init_by_packed_args(["size", 2, "scale", 1, "x", 0], allow_unknown=True) == Pool(size=2, scale=1)
    for args, words in [
        (["size"], "string key"),
        ([1, 2], "string key"),
        (["size", 1, "size", 2], "twice"),
        (["size", 1, "scal", 2], "scale is required.*Did you mean 'scale'"),
    ]:
        with pytest.raises(TypeError, match=words):
            Pool.init_by_packed_args(args)


def test_reflection():
    size, _, how, _ = Pool.list_field_info()
    assert (size.name, size.required, size.bounds, size.description) == ("size", True, {"ge": 1}, "Height and width.")
    assert (how.default, how.choices) == ("avg", ("avg", "max"))
    Pool.print_doc_string(out := io.StringIO())
    assert out.getvalue().startswith("size : tuple[int, int], >= 1\n    Height and width.\n")
    assert out.getvalue().endswith("flag : bool, default=False\n")
    assert "how : 'avg' | 'max', default='avg'" in pydoc.render_doc(Pool)
    every, changed = [], []
    pool = Pool(size=1, scale=1, flag=True)
    pool.visit_attrs(lambda name, value: every.append(name))
    pool.visit_non_default_attrs(lambda name, value: changed.append((name, value)))
    assert every == [info.name for info in attrs.fields(Pool)] == ["size", "scale", "how", "flag"]
    assert changed == [("size", (1, 1)), ("scale", 1.0), ("flag", True)]


def test_frozen_and_evolved():
    table = np.ones(2)
    held = Everything(table=table)
    table[0] = 5
    assert held.table.tolist() == [1, 1]
    assert not held.table.flags.writeable
    with pytest.raises(attrs.exceptions.FrozenInstanceError, match="frozen"):
        held.number = 2
    assert attrs.evolve(held, number=2).number == 2
    with pytest.raises(ValueError, match="must be >= 0"):
        attrs.evolve(held, pads=-1)


def test_floats_compare_by_bits():
    def weights(x):
        return Everything(weights=(1.0, x), table=np.array([x]))

    assert weights(math.nan) == weights(-math.nan)
    assert hash(weights(math.nan)) == hash(weights(-math.nan))
    assert weights(0.0) != weights(-0.0)
    assert weights(1.0) != weights(1 + 1e-15)
    assert Everything(number=1) != Everything(number=1.0)


def test_structural_diff():
    base = Everything(weights=(1, 2))
    assert opreg.structural_diff(base, Everything(weights=[1.0, 2.0])) is None
    assert opreg.structural_diff(base, Everything(weights=(1, 3))) == "weights[1]"
    assert opreg.structural_diff(base, attrs.evolve(base, padding=Padding(height=1))) == "padding.height"
    assert opreg.structural_diff(Crop(), Padding()) == "type_key"


def test_structural_hash_is_the_same_in_every_process():
    code = "import opreg; print(opreg.structural_hash(opreg.DictAttrs(b='x', a=(1.5, None), d=opreg.Dim('n'))))"
    printed = subprocess.check_output([sys.executable, "-c", code], env={**os.environ, "PYTHONHASHSEED": "7"})
    assert int(printed) == opreg.structural_hash(DictAttrs(a=[1.5, None], b="x", d=opreg.Dim("n")))


VALIDATOR = jsonschema.Draft202012Validator(Everything.json_schema())


def round_trip(value):
    data = json.loads(json.dumps(value.to_dict(), allow_nan=False))
    jsonschema.validate(data, value.json_schema())
    assert type(value).from_dict(data) == pickle.loads(pickle.dumps(value)) == copy.deepcopy(value) == value


@settings(max_examples=draws(15, 50))
@given(attributes(Everything))
def test_round_trip_and_annotations_hold(value):
    round_trip(value)
    for name, annotation in Everything.__annotations__.items():
        typeguard.check_type(
            getattr(value, name),
            eval(annotation),
            collection_check_strategy=typeguard.CollectionCheckStrategy.ALL_ITEMS,
        )


def test_round_trip_of_what_json_lacks():
    table = np.array([[1.5, np.nan]]).astype(opreg.as_dtype("bfloat16"))
    round_trip(Everything(number=math.inf, weights=(math.nan, -0.0), shape=(opreg.Dim("a b") // 2,), table=table))
    round_trip(Everything(edge=Crop(width=1), dtype="float8_e4m3fn", table=np.zeros((0, 2), "int8"), number=2.0))


atoms = st.sampled_from([None, True, 0, 1, -1, 2.0, 2.5, 9, "inf", "nan", "avg", "MAX", "int8", "NHWC", "NCHW4c", "NC"])
keys = st.sampled_from(["width", "size", "scale", "type_key"])
json_values = st.recursive(
    atoms, lambda v: st.lists(v, max_size=4) | st.dictionaries(keys, v, max_size=2), max_leaves=4
)


@settings(max_examples=draws(300, 1500))
@given(st.sampled_from([*Everything.json_schema()["properties"], "other"]), json_values)
def test_schema_accepts_what_the_class_accepts(name, value):
    try:
        accepted = Everything.from_dict({name: value}) is not None
    except opreg.OpregError:
        accepted = False
    assert VALIDATOR.is_valid({name: value}) == accepted


def test_dict_attrs():
    held = DictAttrs(b=[1, 2], a=np.float32(0.5), pool=Pool(size=1, scale=1), table=np.eye(2), x=math.inf, self=1)
    assert (held["b"], held.a, held.get("c", 3), "pool" in held, len(held)) == ((1, 2), 0.5, 3, True, 6)
    assert DictAttrs(a=1, b=2) == DictAttrs.init_by_seq("b", 2, "a", 1) != DictAttrs(a=True, b=2)
    assert held.with_attr("c", 1).without_attr("c") == held
    assert (held.has_nonzero_attr("self"), held.has_nonzero_attr("a")) == (True, False)
    assert DictAttrs.list_field_info() == []
    round_trip(held.with_attr("nested", {"$float": "nan", "type_key": opreg.Dim("n")}))
    with pytest.raises(attrs.exceptions.NotAnAttrsClassError):
        attrs.evolve(held, a=1)
    with pytest.raises(TypeError, match="without a schema"):
        DictAttrs(mode=Mode.MAX).to_dict()
    with pytest.raises(TypeError, match=r"DictAttrs\.a"):
        DictAttrs(a=object())


def test_type_keys():
    assert opreg.get_attrs("test.Pool") is Pool
    assert Padding.type_key.endswith("test_attrs.Padding")
    with pytest.raises(opreg.RegistrationError, match=r"already registered, at .*test_attrs\.py"):

        class Other(Attrs, type_key="test.Pool"):
            pass


def test_inheritance_local_names_and_checks_across_fields():
    class Inner(Attrs):
        low: int = 0

    class Outer(Inner):
        high: int = 1
        inner: Inner | None = None

        def __attrs_post_init__(self):
            if self.low > self.high:
                raise opreg.InvalidValueError("low is above high")

    assert list(Outer(inner=Inner()).to_dict()) == ["low", "high", "inner"]
    with pytest.raises(ValueError, match="low is above high"):
        Outer(low=2)


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("x: list[int]", "cannot be"),
        ("x: int = field(default=0, ge=1)", "must be >= 1"),
        ("x: str = field(ge=1)", "cannot have bounds"),
        ("x = field()", "needs a type annotation"),
        ("to_dict: int", "keeps that name"),
        ("x: Nowhere", "cannot be resolved"),
    ],
)
def test_bad_classes_are_refused(body, words):
    with pytest.raises(opreg.OpregError, match=words):
        exec(f"class Bad(Attrs):\n    {body}", dict(globals()))
