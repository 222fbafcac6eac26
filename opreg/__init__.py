"""An executable specification of tensor operators.

Importing this package loads no plugin, and so no op.
"""

from typing import TYPE_CHECKING

from opreg import frontend, passes, rules
from opreg.attrs.annotations import DType, Late, OptionalDType, OptionalSeveral, Pair, Several, Shape
from opreg.attrs.base import Attrs
from opreg.attrs.dict_attrs import DictAttrs
from opreg.attrs.fields import FieldInfo, field
from opreg.attrs.structural import structural_diff, structural_equal, structural_hash
from opreg.base.errors import (
    ArgumentError,
    ComputeError,
    CrashError,
    DataIndexError,
    DimDivisionError,
    DTypeError,
    FileError,
    FormatError,
    FrozenError,
    GraphError,
    InvalidValueError,
    LimitError,
    MemoryLimitError,
    MissingFileError,
    NotFoundError,
    NotLateError,
    OpregError,
    PluginError,
    RegistrationError,
    RuleError,
    ShapeError,
    UndecidedError,
    UnsupportedError,
    brief,
    suggest,
)
from opreg.base.files import about_file, atomic_write, check_file, parse_json
from opreg.base.frozen import freeze, packed
from opreg.base.limits import Limits, check_limit, get_limits, limits
from opreg.base.tables import Table
from opreg.devices.catalog import get_device, list_devices, register_device
from opreg.devices.constraints import InputType
from opreg.devices.device import Device
from opreg.devices.verdicts import Refusal, Verdict
from opreg.frontend.loading import load
from opreg.graph.composite import composite
from opreg.graph.graph import Graph
from opreg.graph.nodes import dim_as_value
from opreg.graph.scopes import scope
from opreg.graph.values import Node, Value, constant
from opreg.graph.values import graph_input as input
from opreg.passes.differentiating import grad, piecewise_constant
from opreg.registry.catalog import get_attrs, get_op, list_attrs, list_ops, register_op, registry_scope
from opreg.registry.late import UNKNOWN
from opreg.registry.op import AnyOp, Example, Op
from opreg.registry.op_attrs import OpAttr, declare_op_attr, list_op_attrs
from opreg.registry.plugins import Plugin, list_plugins
from opreg.registry.siblings import Sibling, register_siblings
from opreg.runtime.configured import Configured, Split
from opreg.runtime.profiles import Profile
from opreg.runtime.targets import Engine, Timing, list_targets, register_target
from opreg.runtime.threads import computing, parallel, windows
from opreg.shapes.algebra import ceil_div, dim_broadcast, dim_max, dim_min, dim_or, evaluate_dim, substitute_dim
from opreg.shapes.arrays import row_major
from opreg.shapes.bounds import prove_eq, prove_le
from opreg.shapes.dims import Dim, DimLike, unknown_dim
from opreg.shapes.dims import product as dim_product
from opreg.shapes.dtypes import as_dtype, dtype_kind
from opreg.shapes.parse import parse_dim
from opreg.shapes.quantization import Quantization
from opreg.shapes.ranges import bounds_of, with_bounds
from opreg.shapes.types import TensorType, parse_type

if TYPE_CHECKING:
    from opreg.cases.case import Case
    from opreg.cases.coverage import Coverage
    from opreg.conformance.results import Conformance, Failure
    from opreg.conformance.running import conform
    from opreg.conformance.selecting import draw_cases
    from opreg.conformance.vectors import write_vectors
    from opreg.debug.comparing import compare
    from opreg.debug.comparison import Comparison
    from opreg.debug.dumps.dumping import dump
    from opreg.debug.dumps.stored import DumpFormat, StoredTensor
else:

    def __getattr__(name):
        # Most programs never debug a device, so these load at first use.
        from importlib import import_module

        modules = {
            "cases.case": ["Case"],
            "cases.coverage": ["Coverage"],
            "conformance.results": ["Conformance", "Failure"],
            "conformance.running": ["conform"],
            "conformance.selecting": ["draw_cases"],
            "conformance.vectors": ["write_vectors"],
            "debug.comparing": ["compare"],
            "debug.comparison": ["Comparison"],
            "debug.dumps.dumping": ["dump"],
            "debug.dumps.stored": ["DumpFormat", "StoredTensor"],
        }
        for module, names in modules.items():
            if name in names:
                return getattr(import_module(f"opreg.{module}"), name)
        raise AttributeError(f"module 'opreg' has no attribute {name!r}", name=name, obj=import_module("opreg"))


__all__ = [
    "UNKNOWN",
    "AnyOp",
    "ArgumentError",
    "Attrs",
    "Case",
    "Comparison",
    "ComputeError",
    "Configured",
    "Conformance",
    "Coverage",
    "CrashError",
    "DType",
    "DTypeError",
    "DataIndexError",
    "Device",
    "DictAttrs",
    "Dim",
    "DimDivisionError",
    "DimLike",
    "DumpFormat",
    "Engine",
    "Example",
    "Failure",
    "FieldInfo",
    "FileError",
    "FormatError",
    "FrozenError",
    "Graph",
    "GraphError",
    "InputType",
    "InvalidValueError",
    "Late",
    "LimitError",
    "Limits",
    "MemoryLimitError",
    "MissingFileError",
    "Node",
    "NotFoundError",
    "NotLateError",
    "Op",
    "OpAttr",
    "OpregError",
    "OptionalDType",
    "OptionalSeveral",
    "Pair",
    "Plugin",
    "PluginError",
    "Profile",
    "Quantization",
    "Refusal",
    "RegistrationError",
    "RuleError",
    "Several",
    "Shape",
    "ShapeError",
    "Sibling",
    "Split",
    "StoredTensor",
    "Table",
    "TensorType",
    "Timing",
    "UndecidedError",
    "UnsupportedError",
    "Value",
    "Verdict",
    "about_file",
    "as_dtype",
    "atomic_write",
    "bounds_of",
    "brief",
    "ceil_div",
    "check_file",
    "check_limit",
    "compare",
    "composite",
    "computing",
    "conform",
    "constant",
    "declare_op_attr",
    "dim_as_value",
    "dim_broadcast",
    "dim_max",
    "dim_min",
    "dim_or",
    "dim_product",
    "draw_cases",
    "dtype_kind",
    "dump",
    "evaluate_dim",
    "field",
    "freeze",
    "frontend",
    "get_attrs",
    "get_device",
    "get_limits",
    "get_op",
    "grad",
    "input",
    "limits",
    "list_attrs",
    "list_devices",
    "list_op_attrs",
    "list_ops",
    "list_plugins",
    "list_targets",
    "load",
    "packed",
    "parallel",
    "parse_dim",
    "parse_json",
    "parse_type",
    "passes",
    "piecewise_constant",
    "prove_eq",
    "prove_le",
    "register_device",
    "register_op",
    "register_siblings",
    "register_target",
    "registry_scope",
    "row_major",
    "rules",
    "scope",
    "structural_diff",
    "structural_equal",
    "structural_hash",
    "substitute_dim",
    "suggest",
    "unknown_dim",
    "windows",
    "with_bounds",
    "write_vectors",
]
