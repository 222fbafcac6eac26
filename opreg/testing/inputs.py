"""Draws calls that an op accepts.

The op's own rule is the solver. It is asked about symbolic dims first, to find ranks and dtypes, and then the dims
get sizes one at a time, each the first that the rule does not refuse.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from hypothesis import reject
from hypothesis import strategies as st

from opreg.attrs.base import Attrs
from opreg.base.errors import OpregError, RuleError
from opreg.registry.inference import apply_rule, as_tuple
from opreg.registry.op import AnyOp, Example
from opreg.registry.signature import Arguments, arrange, flatten, map_tensors
from opreg.shapes.arrays import as_array
from opreg.shapes.dims import Dim, DimLike
from opreg.shapes.dtypes import dtype_kind
from opreg.shapes.types import TensorType
from opreg.testing.schemas import DTYPES, attributes, field_values

_RANKS = (1, 2, 3, 4, 0, 5)
_SIZES = (1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 12, 16, 18, 24, 27, 32, 36)
_MOST_TRIES, _MOST_ELEMENTS = 500, 50_000


def op_examples(op: AnyOp) -> list[Example]:
    return list(op.examples() if callable(op.examples) else op.examples)


def random_array(given: TensorType, rng: np.random.Generator, mild: bool = False) -> np.ndarray:
    """Return data of a type: eighths up to 4 in size, or with `mild`, what is likely a valid index or fraction."""
    shape, kind = [int(size) for size in given.shape], dtype_kind(given.dtype)
    if kind in ("float", "complex"):
        return np.asarray(rng.integers(1, 8, shape) / 8 if mild else rng.integers(-32, 33, shape) / 8).astype(
            given.dtype
        )
    return np.asarray(
        rng.integers(-4 * (kind == "int" and not mild), 2 if mild or kind == "bool" else 8, shape)
    ).astype(given.dtype)


def with_data(op: AnyOp, example: Example, seed: int = 0, mild: bool = False) -> Example:
    """Return an example with arrays for its types."""
    rng = np.random.default_rng(seed)

    def array(tensor: Any) -> np.ndarray:
        return random_array(tensor, rng, mild) if isinstance(tensor, TensorType) else as_array(tensor)

    return Example(*arrange(op.inputs, example.inputs, array), **example.attrs)


def calls(
    op: AnyOp, examples: Sequence[Example] | None = None, dtypes: Sequence[str] = DTYPES, strict: bool = False
) -> st.SearchStrategy[Example]:
    """Return a strategy of calls, on arrays, that the op's rule accepts: fresh ones, and variations of examples.

    With `strict`, a rule that refuses by anything but an OpregError stops the search with that error.
    """
    seeds = op_examples(op) if examples is None else list(examples)
    forms = [_fresh(op, dtypes, strict), *([_varied(op, seeds, strict)] if seeds else [])]
    sources = op.strategy() if op.strategy else st.one_of(forms)
    return st.builds(with_data, st.just(op), sources, st.sampled_from(range(100)), st.booleans())


class _Solver:
    def __init__(self, op: AnyOp, attrs: Attrs, form: Arguments[Any], strict: bool) -> None:
        self.op, self.attrs, self.form, self.strict = op, attrs, form, strict

    def arranged(self, tensors: Sequence[Any]) -> Arguments[Any]:
        remaining = iter(tensors)
        return map_tensors(lambda _: next(remaining), self.form)

    def refusal(self, shapes: Sequence[Sequence[DimLike]], dtypes: Sequence[Any]) -> OpregError | None:
        types = [TensorType(shape, dtype) for shape, dtype in zip(shapes, dtypes)]
        try:
            outputs = as_tuple(apply_rule(self.op, self.attrs, self.arranged(types)))
        except OpregError as error:
            if self.strict and isinstance(error, RuleError):
                raise AssertionError(f"{self.op.name} with {self.attrs}: {error}") from error
            return error
        if any(t.static_shape and int(t.size) > _MOST_ELEMENTS for t in (*types, *outputs)):
            return OpregError("too large")
        return None

    def sized(self, wishes: Sequence[Sequence[int]], dtypes: Sequence[Any]) -> list[list[DimLike]] | OpregError:
        """Return shapes near the wished ones that the rule accepts, or its refusal."""
        if (refusal := self.refusal(wishes, dtypes)) is None:
            return [list(wish) for wish in wishes]
        shapes: list[list[DimLike]] = [[Dim(f"d{i}_{j}") for j in range(len(wish))] for i, wish in enumerate(wishes)]
        if self.refusal(shapes, dtypes):
            return refusal
        for shape, wish in zip(shapes, wishes):
            for axis, wished in enumerate(wish):
                chosen = [size for other in shapes for size in other if isinstance(size, int)]
                for size in dict.fromkeys([wished, *chosen, *_SIZES]):
                    shape[axis] = size
                    if not self.refusal(shapes, dtypes):
                        break
                else:
                    return OpregError("no size fits")
        return shapes

    def typed(
        self, sizes: Sequence[Sequence[int]], ranks: Sequence[int], wished: Sequence[str], pool: Sequence[str]
    ) -> list[TensorType]:
        """Return types near the wished ones that the rule accepts."""
        tries = itertools.count()
        for dtypes in _near(wished, pool):
            for tried in itertools.islice(_near(ranks, _RANKS), 60):
                shapes = self.sized([wish[:rank] for wish, rank in zip(sizes, tried)], dtypes)
                if isinstance(shapes, list):
                    return [TensorType(shape, dtype) for shape, dtype in zip(shapes, dtypes)]
                if next(tries) > _MOST_TRIES:
                    reject()
                if isinstance(shapes.__cause__ or shapes, TypeError):
                    break
        reject()


def _near(wished: Sequence[Any], pool: Sequence[Any]) -> Iterator[tuple[Any, ...]]:
    """Yield a choice for each input: the wished ones, then the patterns that ops have most often, then any."""
    count = len(wished)
    pool = list(dict.fromkeys([*wished[:1], *pool]))
    likely = itertools.chain(
        [tuple(wished)],
        ((first,) * count for first in pool),
        ((first,) * at + (other,) * (count - at) for first in pool for other in pool for at in range(1, min(count, 3))),
        itertools.product(pool, repeat=count),
    )
    seen = set()
    for choice in likely:
        if choice not in seen:
            seen.add(choice)
            yield choice


_WISHED_SIZE = st.sampled_from((1, 2, 3, 4, 5, 3, 2, 7, 6))


@st.composite
def _fresh(draw: st.DrawFn, op: AnyOp, pool: Sequence[str], strict: bool) -> Example:
    attrs = draw(attributes(op.attrs))
    form = tuple(
        None if given.optional and not draw(st.booleans()) else (0,) * draw(st.integers(1, 3)) if given.variadic else 0
        for given in op.inputs
    )
    count = len(flatten(form))

    def for_each(choices: st.SearchStrategy[Any]) -> list[Any]:
        return [draw(choices) for _ in range(count)] if count > 1 and draw(st.booleans()) else [draw(choices)] * count

    solver = _Solver(op, attrs, form, strict)
    sizes = for_each(st.tuples(*[_WISHED_SIZE] * max(_RANKS)))
    types = solver.typed(sizes, for_each(st.sampled_from(_RANKS)), for_each(st.sampled_from(pool)), pool)
    return Example(*solver.arranged(types), **attrs.non_default_values())


@st.composite
def _varied(draw: st.DrawFn, op: AnyOp, examples: Sequence[Example], strict: bool) -> Example:
    example = draw(st.sampled_from(examples))
    given = dict(example.attrs)
    fields = [info for info in op.attrs.list_field_info() if info.kind.name != "graph"]
    for info in draw(st.lists(st.sampled_from(fields), max_size=2)) if fields else ():
        earlier = given.get(info.name)
        given[info.name] = draw(field_values(info, len(earlier) if isinstance(earlier, tuple | list) else 2))
    try:
        attrs = op.make_attrs(given)
    except (OpregError, ValueError):
        reject()
    form = arrange(op.inputs, example.inputs, lambda t: t if isinstance(t, TensorType) else as_array(t))
    tensors: list[Any] = flatten(form)
    solver = _Solver(op, attrs, form, strict)
    resize = draw(st.booleans())
    wishes = [[draw(_WISHED_SIZE) if resize and isinstance(t, TensorType) else n for n in t.shape] for t in tensors]
    shapes = solver.sized(wishes, [tensor.dtype for tensor in tensors])
    if not isinstance(shapes, list):
        reject()
    chosen = [t if t.shape == tuple(shape) else TensorType(shape, t.dtype) for t, shape in zip(tensors, shapes)]
    return Example(*solver.arranged(chosen), **given)
