"""How far a right device's result may be from a case's expected one."""

from typing import NamedTuple

import numpy as np

from opreg.base.errors import OpregError
from opreg.cases.case import Case
from opreg.debug.rounding.formats import Grain, Precision, format_of
from opreg.debug.rounding.steps import Steps, is_inexact
from opreg.debug.rounding.trials import Ties, Trials
from opreg.debug.segments import Held, Segment
from opreg.debug.spreads import ROUGH_WEIGHT, Spread, recomputing
from opreg.debug.terms import Tolerance
from opreg.graph.values import Value
from opreg.passes.decomposing import decompose
from opreg.shapes.dtypes import dtype_kind

_RUNS = 6
# A float with no more bits than these was computed exactly, whatever the order of the steps.
_EXACT_BITS = {2: 8, 4: 20, 8: 20}


class Allowed(NamedTuple):
    """An element passes if `abs(actual - expected) <= atol + rtol * abs(expected)`."""

    atol: float
    rtol: float


def allowed_errors(case: Case, stated: str | None) -> list[Allowed]:
    """Return a bound for each result that covers `compare`'s rough device, for those who cannot run `compare`."""
    precision = Precision() if stated is None else Precision.parse(stated)
    [node], steps = case.graph.nodes, Steps()
    sources = tuple(Held(value, case.named[case.graph.name_of(value)], varies=True) for value in node.operands)
    allowed = []
    for value, result in zip(node.outputs, case.results):
        grain = Grain(format_of(result.dtype))
        grain = grain.on(precision) if is_inexact(result) else grain
        trials = Trials(Segment(Held(value, result, sources, varies=True), {}, set()), grain, precision, steps)
        with np.errstate(all="ignore"):
            allowed.append(_of_floats(trials, result) if is_inexact(result) else _of_integers(case, trials))
    return allowed


def _of_integers(case: Case, trials: Trials) -> Allowed:
    return Allowed(int(trials.ties is not Ties.NONE and not is_exact(case)), 0)


def _of_floats(trials: Trials, result: np.ndarray) -> Allowed:
    if not result.size or (trials.precision == Precision() and not any(step.roundings for step in trials.met.values())):
        return Allowed(0, 0)
    spread, floor = Spread(result), Tolerance().floor(trials.grain)
    for run in trials.rough(count=_RUNS):
        spread.add(run, ROUGH_WEIGHT)
    sizes, errors = np.abs(result).astype(np.float64), spread.elements.astype(np.float64)
    known = np.isfinite(sizes) & np.isfinite(errors)
    sizes, errors = sizes[known], errors[known]
    # What the larger elements stray by is relative, and what that leaves of the others' is absolute.
    large = sizes > np.median(sizes) if sizes.size else sizes > 0
    rtol = max(floor.rtol, min(float((errors[large] / sizes[large]).max(initial=0)), 4 * floor.rtol))
    atol = float((errors - rtol * sizes).max(initial=0)) + float(np.max(floor.atol)) + recomputing(result)
    return Allowed(*(float(f"{1.05 * bound:.2g}") for bound in (atol, rtol)))


def is_exact(case: Case) -> bool:
    """Say whether nothing is rounded on the way to a case's results, so that its ties are true ones."""
    try:
        graph = decompose(case.graph)
        arrays = {graph[name]: array for name, array in graph.trace(case.feeds)}
    except OpregError:
        return False
    of_data = {value for value in arrays if (name := graph.name_of(value)) in case.named and "scale" not in name}
    for node in graph.nodes:
        of_data.update(node.outputs if not of_data.isdisjoint(node.operands) else ())
    # An integer that follows from the scales, as a multiplier does, counts as it is, however it was found.
    steps, multipliers = set(graph.outputs.values()), set[Value]()
    for node in reversed(graph.nodes):
        for value in steps.intersection(node.outputs):
            if value in of_data or dtype_kind(value.dtype) == "float":
                steps.update(node.operands)
            else:
                multipliers.add(value)
    floats = {value for value in steps if dtype_kind(value.dtype) == "float"}
    return all(_is_short(arrays[value]) for value in floats | multipliers if value in arrays)


def _is_short(array: np.ndarray) -> bool:
    bits = _EXACT_BITS.get(array.itemsize, 2) if dtype_kind(array.dtype) == "float" else _EXACT_BITS[8]
    digits = np.frexp(array[np.isfinite(array)].astype(np.float64))[0] * 2.0**bits
    return bool((digits == np.rint(digits)).all())
