"""The source text of an op's decomposition, as `opreg show` and the reference print it."""

import ast
import inspect
import textwrap
from collections.abc import Callable
from types import CodeType, FunctionType
from typing import Any

from opreg.registry.op import AnyOp

_REGISTERING = ("register_decomposition", "composite")


def decomposition_lines(op: AnyOp) -> list[str]:
    """Return the decomposition, followed by the functions of graph values that it calls.

    A function from another module brings along only the private ones that it calls, so that the text stays short.
    """
    if op.decomposition is None:
        return []
    functions = [inspect.unwrap(op.decomposition)]
    for function in functions:
        is_own = function.__module__ == functions[0].__module__
        for called in _formulas_called_by(function):
            if called not in functions and (is_own or called.__name__.startswith("_")):
                functions.append(called)
    try:
        texts = [_source(function, op if index == 0 else None) for index, function in enumerate(functions)]
    except (OSError, SyntaxError, TypeError):
        return ["# Its source is not at hand."]
    return "\n\n".join(texts).splitlines()


def _may_be_value(annotation: object) -> bool:
    """Say whether an annotation admits graph values, as that of a formula for both arrays and values does."""
    return "Value" in str(getattr(annotation, "__constraints__", annotation))


def _formulas_called_by(function: Callable[..., Any]) -> list[FunctionType]:
    if not isinstance(function, FunctionType):
        return []
    visible = function.__globals__ | dict(inspect.getclosurevars(function).nonlocals)
    names = _names(function.__code__)
    # A function may be reached through its module, as in `sampling.resize`.
    modules = [vars(visible[name]) for name in names if inspect.ismodule(visible.get(name))]
    found = [scope[name] for name in names for scope in (visible, *modules) if name in scope]
    called = [inspect.unwrap(other) for other in found if isinstance(other, FunctionType)]
    return [other for other in called if _is_formula(other)]


def _is_formula(function: FunctionType) -> bool:
    """Say whether a function works on graph values, and is neither a mere check nor one of opreg's own."""
    if function.__annotations__.get("return", object) is None or function.__module__.startswith("opreg."):
        return False
    return any(map(_may_be_value, function.__annotations__.values()))


def _names(code: CodeType) -> list[str]:
    inner = [name for constant in code.co_consts if isinstance(constant, CodeType) for name in _names(constant)]
    return list(dict.fromkeys([*code.co_freevars, *code.co_names, *inner]))


def _source(function: Callable[..., Any], op: AnyOp | None) -> str:
    """Return a function's text. An op's own loses what registers it and its description, and gets the op's name."""
    text = textwrap.dedent(inspect.getsource(function))
    [definition, *_] = ast.parse(text).body
    if op is None or not isinstance(definition, ast.FunctionDef):
        return text.rstrip()
    left_out: list[ast.expr | ast.stmt] = [
        decorator
        for decorator in definition.decorator_list
        if ast.unparse(getattr(decorator, "func", decorator)).endswith(_REGISTERING)
    ]
    if ast.get_docstring(definition) and op.definition is not None:
        left_out.append(definition.body[0])
    numbers = {number for part in left_out for number in range(part.lineno, (part.end_lineno or part.lineno) + 1)}
    text = "\n".join(line for number, line in enumerate(text.splitlines(), 1) if number not in numbers)
    if definition.name.startswith("_"):
        text = text.replace(f"def {definition.name}(", f"def {op.name.rpartition('.')[2]}(", 1)
    return text
