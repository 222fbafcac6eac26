"""Reads types, attributes and numbers as people type them. Nothing is evaluated."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from opreg.attrs.fields import FieldInfo
from opreg.base.errors import ArgumentError, FormatError, OpregError, brief, located
from opreg.base.files import parse_json
from opreg.base.limits import check_limit
from opreg.registry.op import AnyOp
from opreg.shapes.types import TensorType, parse_type

_CONSTANTS = {"true": True, "false": False, "none": None, "null": None}
_INTEGER = re.compile(r"[+-]?[0-9]{1,100}")
_FLOAT = re.compile(r"[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)(e[+-]?[0-9]+)?|[+-]?inf|nan", re.IGNORECASE)
_QUOTED = re.compile(r"""("[^"]*"|'[^']*')""")
_ASSIGNMENT = re.compile(r"\w+\s*=")


def assignments(words: Iterable[str] | None, option: str, names: Collection[str] = ()) -> dict[str, str]:
    """Read NAME=VALUE words. A name may itself hold "=" if it is among `names`."""
    found: dict[str, str] = {}
    for word in words or ():
        if "=" not in word:
            raise ArgumentError(f"{option} needs NAME=VALUE, got {brief(word)}")
        name = max((name for name in names if word.startswith(f"{name}=")), key=len, default=word.partition("=")[0])
        if name in found:
            raise ArgumentError(f"{option} gives {brief(name)} twice")
        found[name] = word[len(name) + 1 :]
    return found


def whole_number(text: str, what: str) -> int:
    """Read a count such as 1000, 1e9 or 8G, where K, M, G and T are powers of 1024."""
    # A comma or a space may group thousands. Elsewhere, as in 1,5G or 2,3, it means something else.
    plain = re.sub(r"_|(?<=[0-9])[, ](?=[0-9]{3}(?![0-9]))| (?=[KMGTkmgt])", "", text.strip())
    match = re.fullmatch(r"([0-9]{1,30})(?:e([0-9]{1,2})|([KMGT])(?:i?B)?)?", plain, re.IGNORECASE)
    if not match:
        raise ArgumentError(f"{what} needs a whole number, got {brief(text)}")
    return int(int(match[1]) * 10 ** int(match[2] or 0) * 1024 ** " KMGT".index((match[3] or " ").upper()))


def read_call(op: AnyOp, words: Sequence[str]) -> tuple[list[Any], dict[str, Any]]:
    """Read an op's input types and its attributes."""
    words = list(_rejoined(words))
    fields = {info.name: info for info in op.attrs.list_field_info()}
    given = assignments([word for word in words if _ASSIGNMENT.match(word)], "the call")
    attrs = {name: _attribute(fields[name], text) if name in fields else literal(text) for name, text in given.items()}
    types = [_input(word) for word in words if not _ASSIGNMENT.match(word)]
    start = next((index for index, wanted in enumerate(op.inputs) if wanted.variadic), len(types))
    if start < len(types) and isinstance(types[start], TensorType):
        # Without brackets, a list takes every type that the required inputs after it do not need.
        stop = len(types) - sum(not wanted.optional for wanted in op.inputs[start + 1 :])
        types[start:stop] = [types[start:stop]]
    return types, attrs


def _rejoined(words: Iterable[str]) -> Iterator[str]:
    """Undo the shell's split of an unquoted `float32[n, 3]`."""
    pending = ""
    for word in words:
        pending = f"{pending} {word}".strip()
        bare = _QUOTED.sub("", pending)
        if sum(map(bare.count, "([")) <= sum(map(bare.count, ")]")):
            yield pending
            pending = ""
    if pending:
        raise FormatError(f"a bracket is not closed in {brief(pending)}")


def _input(word: str) -> Any:
    if word.lower() in ("none", "null"):
        return None
    if word[:1] + word[-1:] in ("[]", "()"):
        return [parse_type(part) for part in _split(word[1:-1]) or () if part]
    return parse_type(word)


def _attribute(info: FieldInfo, text: str) -> Any:
    """Return the first reading of the text that the field takes, or else the plainest, for the op to refuse."""
    if info.late:
        with suppress(OpregError):
            return parse_type(text)
    value = literal(text)
    readings = [value, [value]] if text not in ("0", "1") else [value, [value], text == "1"]
    # "none" may be one of a field's choices, as well as None.
    for reading in [text, *readings] if text in (info.choices or ()) else [*readings, text]:
        with suppress(OpregError):
            return info.kind.convert(info.kind.decode(reading))
    with located(info.name):
        return info.kind.decode(value)


def literal(text: str, depth: int = 0) -> Any:
    """Read a number, a bool, None, a word, a JSON object, or a list of them with or without brackets.

    >>> literal("(1, 2), [true, NHWC], 1e-5")
    [[1, 2], [True, 'NHWC'], 1e-05]
    """
    check_limit("nesting", depth, "the depth of an attribute's brackets")
    text = text.strip()
    parts = _split(text)
    if parts is None:
        raise FormatError(f"the brackets do not match in {brief(text)}")
    if len(parts) > 1 or (text[:1] + text[-1:] in ("()", "[]") and (parts := _split(text[1:-1])) is not None):
        return [literal(part, depth + 1) for part in (parts if parts[-1] else parts[:-1])]
    if text.startswith("{"):
        return parse_json(text)
    if _QUOTED.fullmatch(text):
        return text[1:-1]
    if _INTEGER.fullmatch(text):
        return int(text)
    return float(text) if _FLOAT.fullmatch(text) else _CONSTANTS.get(text.lower(), text)


def _split(text: str) -> list[str] | None:
    """Split at the commas outside brackets and quotes. Return None if the brackets do not match."""
    cuts, closers = [-1], []
    for token in re.finditer(rf"{_QUOTED.pattern}|[][(){{}},]", text):
        if token[0] in "([{":
            closers.append(")]}"["([{".index(token[0])])
        elif token[0] in ")]}" and (not closers or closers.pop() != token[0]):
            return None
        elif token[0] == "," and not closers:
            cuts.append(token.start())
    return None if closers else [text[start + 1 : stop].strip() for start, stop in zip(cuts, [*cuts[1:], len(text)])]
