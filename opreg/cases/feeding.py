"""Makes a case of a sketch: chooses its kind of numbers, and then scales that suit them."""

import numpy as np

from opreg.base.errors import OpregError
from opreg.cases import values
from opreg.cases.case import Case
from opreg.cases.filling import Filler, Standard
from opreg.cases.ledger import Key, Ledger
from opreg.cases.quantized import Spread, Spreader, is_quantized, with_exact_scales
from opreg.cases.sketches import Sketch
from opreg.cases.solving import Solver
from opreg.cases.values import Pattern
from opreg.shapes.dtypes import dtype_kind

_RESULTS = ("spread over its range", "saturated at the top", "saturated at the bottom")


def patterns_for(gentle: bool, non_finite: bool) -> list[Pattern]:
    return [pattern for pattern in values.PATTERNS if pattern.gentle or not gentle] + [values.NOT_FINITE] * non_finite


def data_classes(patterns: list[Pattern]) -> dict[Key, float]:
    """Return the classes of a case's numbers and of its result, with their weights."""
    weights = {("values", pattern.name): pattern.weight for pattern in patterns}
    return weights | {("result", name): 1 for name in _RESULTS}


def data_classes_of(case: Case) -> list[Key]:
    keys = [("values", case.values)] if case.arrays else []
    result = case.results[0]
    if result.size and values.is_narrow(result.dtype):
        low, high = values.integer_range(result.dtype)
        facts = Spread.of(result).is_good, (result == high).any(), (result == low).any()
        keys += [("result", name) for name, holds in zip(_RESULTS, facts) if holds]
    return keys


class Feeder:
    def __init__(self, patterns: list[Pattern], standard: Standard, ledger: Ledger, solver: Solver) -> None:
        self.patterns, self.standard, self.ledger, self.solver = patterns, standard, ledger, solver
        self.rng, self.data_rng = solver.rng, np.random.default_rng(solver.rng.getrandbits(64))
        self.spreader = Spreader(self._vetted)

    def case_of(self, sketch: Sketch, is_deep: bool) -> Case | OpregError:
        """Give a sketch data. One that is deep has a long sum."""
        pattern = self._pattern(sketch, is_deep)
        is_rescaled = is_quantized(sketch.op) and not self.standard.gentle
        # Ordinary integers meet many ties, if the scales leave them exact.
        pattern = pattern._replace(exact_scales=True) if is_rescaled and self.rng.random() < 0.25 else pattern
        case = Filler(sketch, pattern, self.standard, self.data_rng).fill()
        if isinstance(case, OpregError):
            return case
        if case.values != pattern.name and sketch.tensors:
            self.ledger.blame([("values", pattern.name)], "the op refuses such numbers, or has no finite result")
        if pattern.exact_scales and is_quantized(sketch.op):
            case = self._with_exact_scales(case)
        # Kernels skip the arithmetic where nothing is rescaled.
        if is_rescaled and self.rng.random() < 0.08:
            return self.spreader.with_one_scale(case)
        # A quantiser must also saturate numbers that are far out of its range.
        has_floats = any(dtype_kind(tensor.dtype) == "float" for tensor in list(sketch.tensors.values())[:1])
        if pattern.name == values.LARGE.name and has_floats and self.rng.random() < 0.6:
            return case
        if _is_dull(case) and not pattern.at_one_end:
            case = self._enlivened(case, sketch)
        case = self.spreader.spread(case, centering=not pattern.at_one_end and self.rng.random() < 0.8)
        return (
            self.spreader.with_ties(case) if is_rescaled and pattern.exact_scales and self.rng.random() < 0.6 else case
        )

    def _pattern(self, sketch: Sketch, is_deep: bool) -> Pattern:
        first = next(iter(sketch.tensors.values()), None)
        # Where numbers are narrow and many, what a kernel adds them up in may be too narrow too.
        is_long = first is not None and first.dtype.itemsize <= 2 and first.least_size >= 256
        if is_long and not self.standard.gentle and self.rng.random() < (0.6 if is_deep else 0.15):
            return values.EXTREME
        # Most kinds of numbers are small in an integer, and tell little of a wide one.
        is_wide = first is not None and dtype_kind(first.dtype) in ("int", "uint") and first.dtype.itemsize > 2
        if is_wide and not self.standard.gentle and self.rng.random() < 0.2:
            return values.LARGE
        keys = [("values", pattern.name) for pattern in self.patterns]
        return self.patterns[self.ledger.choose(keys, self.rng) or 0]

    def _with_exact_scales(self, case: Case) -> Case:
        try:
            exact = with_exact_scales(case)
        except OpregError:
            return case
        return self._vetted(exact) or case

    def _enlivened(self, case: Case, sketch: Sketch) -> Case:
        """Now and then draw again for a result that is one number throughout. `isnan` needs NaN for any other."""
        tests = case.results[0].dtype == bool and len(case.arrays) == 1
        if not tests and self.rng.random() < 0.3:
            return case
        for pattern in [values.ORDINARY, *[values.NOT_FINITE] * tests]:
            other = Filler(sketch, pattern, self.standard, self.data_rng).fill()
            if isinstance(other, Case) and not _is_dull(other):
                return other
        return case

    def _vetted(self, case: Case) -> Case | None:
        """Return a case whose scales have been changed, as the op is defined on it, unless it is refused."""
        if self.solver.device is not None and self.solver.refusal(case.sketch):
            return None
        return vetted if isinstance(vetted := self.standard.vetted(case), Case) else None


def _is_dull(case: Case) -> bool:
    result = case.results[0]
    is_constant = result.size > 2 and bool((result == result.ravel()[0]).all())
    return is_constant and any(dtype_kind(array.dtype) != "bool" for array in case.arrays.values())
