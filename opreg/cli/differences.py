"""Sets the schemas of two ops, or of two attrs classes, side by side."""

from typing import Any, NamedTuple

from opreg.attrs.base import Attrs
from opreg.base.errors import NotFoundError, brief
from opreg.base.text import printable, table
from opreg.cli.describe import find
from opreg.registry.op import AnyOp


class Side(NamedTuple):
    name: str
    schema: type[Attrs]
    op: AnyOp | None

    @classmethod
    def named(cls, name: str) -> "Side":
        """Find the one op or attrs class that a name stands for."""
        schema, ops = find(name)
        if schema is not None:
            return cls(schema.type_key, schema, None)
        if len(ops) == 1:
            return cls(ops[0].name, ops[0].attrs, ops[0])
        schemas = {op.attrs for op in ops}
        if len(schemas) == 1:
            [schema] = schemas
            return cls(schema.type_key, schema, None)
        raise NotFoundError(f"{brief(name)} could be {' or '.join(op.name for op in ops)}")

    def fields(self) -> dict[str, str]:
        return {info.name: info.type_info for info in self.schema.list_field_info()}

    def inputs(self) -> dict[str, str]:
        arguments = self.op.arguments if self.op else []
        return {str(index): f"{name}: {kind}" for index, (name, kind, _) in enumerate(arguments)}


def compared(a: Side, b: Side) -> dict[str, Any]:
    """Return, as JSON, each input and each attribute as either side has it, and how the ops differ as siblings."""
    both_ops = a.op is not None and b.op is not None
    siblings = {one.name: other.op.siblings.get(one.name) for one, other in ((a, b), (b, a)) if other.op and one.op}
    return {
        "a": a.name,
        "b": b.name,
        "inputs": _paired(a.inputs(), b.inputs()) if both_ops else [],
        "attrs": _paired(a.fields(), b.fields()),
        "siblings": {name: how for name, how in siblings.items() if how},
    }


def _paired(a: dict[str, str], b: dict[str, str]) -> list[dict[str, Any]]:
    return [{"name": name, "a": a.get(name), "b": b.get(name), "same": a.get(name) == b.get(name)} for name in a | b]


def lines(comparison: dict[str, Any]) -> list[str]:
    """Return a comparison as a table. A mark says what differs (~), and what only one side has (< and >)."""
    rows = [("", "", comparison["a"], comparison["b"])]
    for prefix, key in (("input ", "inputs"), ("", "attrs")):
        for entry in comparison[key]:
            mark = "" if entry["same"] else "<" if entry["b"] is None else ">" if entry["a"] is None else "~"
            rows.append((mark, prefix + entry["name"], entry["a"] or "-", entry["b"] or "-"))
    notes = [printable(f"{name}: {how}") for name, how in comparison["siblings"].items()]
    return [*table(rows), *([""] if notes else []), *notes]
