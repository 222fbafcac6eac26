"""Index maps, written as Python lambdas. The text is parsed and checked, and never run as code."""

import ast
import math
import operator
import re
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import Any, NoReturn

import opreg
from opreg import DimLike, rules

_OPERATORS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
}
# These keep the recursion shallow, and the arithmetic within int64.
_LONGEST_TEXT, _DEEPEST, _LARGEST = 2000, 50, 2**62

# An input axis by its name, a number, or an operator with its operands.
Term = str | int | tuple[type, "Term", "Term"]


class IndexMap:
    """Sends each element's coordinates to new ones.

    >>> IndexMap("lambda i, j: (j // 4, i, j % 4)").map_shape((2, 10))
    [3, 2, 4]
    """

    def __init__(self, text: str) -> None:
        self.text = text
        if len(text) > _LONGEST_TEXT:
            self.refuse(f"is longer than {_LONGEST_TEXT} characters")
        try:
            function = ast.parse(text.strip(), mode="eval").body
        except (SyntaxError, ValueError, RecursionError):
            function = None
        if not isinstance(function, ast.Lambda):
            self.refuse("must be the text of a lambda, such as 'lambda i, j: (j, i)'")
        given = function.args
        self.names = [parameter.arg for parameter in given.args]
        special = given.vararg or given.kwarg or given.kwonlyargs or given.posonlyargs or given.defaults
        if special or len(set(self.names)) < len(self.names):
            self.refuse("needs one plain parameter for each axis")
        body = function.body
        self.terms = [self._read(node) for node in (body.elts if isinstance(body, ast.Tuple | ast.List) else [body])]

    @property
    def permutation(self) -> list[int] | None:
        """The old axis for each new one, if the map does no more than reorder them."""
        if sorted(map(str, self.terms)) != sorted(self.names):
            return None
        return [self.names.index(str(term)) for term in self.terms]

    def refuse(self, reason: str) -> NoReturn:
        """Raise InvalidValueError, quoting the map."""
        raise opreg.InvalidValueError(f"index_map {opreg.brief(self.text)} {reason}")

    def _read(self, node: ast.expr, depth: int = 0) -> Term:
        if depth > _DEEPEST:
            self.refuse("is nested too deeply")
        match node:
            case ast.Name(id=name) if name in self.names:
                return name
            case ast.Constant(value=value) if type(value) is int:
                return value
            case ast.UnaryOp(op=ast.USub(), operand=operand):
                return self._combined(ast.Sub, 0, self._read(operand, depth + 1))
            case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
                return self._combined(type(op), self._read(left, depth + 1), self._read(right, depth + 1))
        self.refuse("may use only its parameters, integers and + - * // %")

    def _combined(self, kind: type, left: Term, right: Term) -> Term:
        if kind is ast.Mult and isinstance(left, int):
            left, right = right, left
        if kind is ast.Mult and not isinstance(right, int):
            self.refuse("may multiply by a number alone")
        if kind in (ast.FloorDiv, ast.Mod) and not (isinstance(right, int) and right > 0):
            self.refuse("may divide by a positive number alone")
        if isinstance(left, int) and isinstance(right, int):
            return int(_OPERATORS[kind](left, right))
        return kind, left, right

    def _range(self, term: Term, sizes: dict[str, DimLike]) -> tuple[DimLike, DimLike]:
        """Return the least and the greatest value of a term. A remainder spans its whole block, which pads it."""
        ends: tuple[DimLike, DimLike]
        if isinstance(term, tuple):
            kind, (low, high), (least, most) = term[0], self._range(term[1], sizes), self._range(term[2], sizes)
            if kind is ast.Mod:
                ends = 0, most - 1
            elif kind is ast.Sub:
                ends = low - most, high - least
            else:
                ends = _OPERATORS[kind](low, least), _OPERATORS[kind](high, most)
                ends = ends[::-1] if kind is ast.Mult and most < 0 else ends
        else:
            ends = (0, sizes[term] - 1) if isinstance(term, str) else (term, term)
        if any(isinstance(end, int) and abs(end) > _LARGEST for end in ends):
            self.refuse("reaches numbers that are too large")
        return ends

    def map_shape(self, shape: Sequence[DimLike]) -> list[DimLike]:
        """Return the shape that holds the new coordinates."""
        if len(shape) != len(self.names):
            raise opreg.ShapeError(f"index_map takes {len(self.names)} axes, got shape {rules.format_shape(shape)}")
        return [opreg.dim_max(self._range(term, dict(zip(self.names, shape)))[1] + 1, 0) for term in self.terms]

    def map_indices(self, indices: Iterable[Any]) -> list[Any]:
        """Return the new coordinates for old ones of any kind that has integer arithmetic."""
        axes = dict(zip(self.names, indices))
        return [_evaluate(term, axes) for term in self.terms]


def _evaluate(term: Term, axes: dict[str, Any]) -> Any:
    if isinstance(term, tuple):
        return _OPERATORS[term[0]](_evaluate(term[1], axes), _evaluate(term[2], axes))
    return axes[term] if isinstance(term, str) else term


parse_index_map = lru_cache(maxsize=256)(IndexMap)


def transform_plan(
    index_map: str | None, source: str | None, target: str | None
) -> tuple[rules.Layout | None, IndexMap]:
    """Return, for the fields of layout_transform, the layout to unpack first, if any, and the map to apply then."""
    if index_map is not None and source is None and target is None:
        return None, parse_index_map(index_map)
    if index_map is not None or source is None or target is None:
        raise opreg.InvalidValueError("needs either index_map, or src_layout and dst_layout")
    if not (axes := "".join(dict.fromkeys(re.findall("[A-Z]", source)))):
        raise opreg.InvalidValueError(f"src_layout needs a capital letter for each axis, got {opreg.brief(source)}")
    packed = rules.Layout(target, axes)
    terms = []
    for at, (letter, block) in enumerate(packed.parts):
        inner = math.prod(size for other, size in packed.parts[at + 1 if block else 0 :] if other == letter.lower())
        term = letter.upper() if inner == 1 else f"{letter.upper()} // {inner}"
        terms.append(f"{term} % {block}" if block else term)
    text = f"lambda {', '.join(axes)}: [{', '.join(terms)}]"
    return rules.Layout(source, axes), parse_index_map(text)
