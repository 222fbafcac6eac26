"""Holds a tensor of numbers to how far simulated devices stray: each element, and the error's size and bias.

What the usual device does is a match, and what the rough one never does is a fault. Between the two, one node is given
the benefit of the doubt, and several are inconclusive.
"""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from opreg.debug.chunks import LARGE, chunks, working_dtype
from opreg.debug.measures import LEAST_MASK, Errors, Sums, beyond, distances, measure, peak, same, typical
from opreg.debug.rounding.devices import RoughDevice
from opreg.debug.rounding.formats import FLOAT32, format_of
from opreg.debug.rounding.trials import MOST_ROUGH, Ties, Trials
from opreg.debug.terms import LAST_DIGITS, Judgement, Tolerance, flushed
from opreg.shapes.dtypes import as_dtype

# After how many runs of each device the dump is looked at. Most tensors are settled at the first look.
_USUAL_RUNS, _ROUGH_RUNS = (1, 2, 4, 8), (4, 12, MOST_ROUGH)
# One run tells the size of the error only for a single node with this many elements.
_MANY = 4096
# An element may be off by this many times the most that it was in a usual run, or in a rough one. A tie is one step.
_USUAL_WEIGHT, ROUGH_WEIGHT, _TIE_WEIGHT = 3, 2, 1.25
# Or by this many times what its neighbours were in one usual run, which comes to about the same.
_POOLED = 8
# Among many elements, a few that one run happened to move little are up to this many times beyond that.
_STRAGGLERS, _STRAGGLING = 64, 3
# An error as a whole is an ordinary one up to this many times a usual run's.
_ORDINARY = 1.5
# A bias is a fault from this share of a usual run's error. Truncation's is over twice that.
_BIAS = 0.35
BLIND = 0.05
"""Where rounding alone changes a tensor by this share, it can hide a fault."""


class Spread:
    """The most that each element of a tensor has strayed in some runs."""

    def __init__(self, own: np.ndarray) -> None:
        self.own = own
        dtype = np.finfo(working_dtype(own)).dtype
        self.elements = np.zeros_like(own, as_dtype("bfloat16") if dtype == np.float32 and own.size >= LARGE else dtype)

    def add(self, result: np.ndarray | None, weight: float) -> list[Sums]:
        """Take in a run, whose errors count `weight` times. Return its sums, unless it failed or has another shape."""
        if result is None or result.shape != self.own.shape:
            return []
        sums = Sums()
        for own, came, spread in chunks([self.own, result], working_dtype(self.own), self.elements):
            error = came - own
            distance = np.abs(error)
            if not math.isfinite(distance.max()):
                finite = np.isfinite(distance)
                # Rounding may decide whether an element overflows or is NaN, if it does in the computed result.
                distance = np.where(finite, distance, np.where(np.isfinite(own) | same(own, came), 0, np.inf))
                own, error = np.where(finite, own, 0), np.where(finite, error, 0)
            distance *= weight
            np.maximum(spread, distance, out=spread)
            sums.add(own, error)
        return [sums]


class SpreadTest:
    """Runs simulated devices until a dumped tensor is known to be within their spread, or beyond it."""

    def __init__(self, trials: Trials, got: np.ndarray, tolerance: Tolerance) -> None:
        self.trials, self.own, self.got, self.tolerance = trials, trials.segment.result, got, tolerance
        self.nodes = len(trials.segment.suspects)
        self.spread = Spread(self.own)
        self.usual: list[Sums] = []
        self.rough: list[Sums] = []

    def judge(self) -> Judgement:
        found = self._by_usual_runs() or self._by_rough_runs()
        if found.outcome == "match" and found.errors and (doubt := self._doubt(found.errors)):
            found.outcome, found.reasons = "inconclusive", [doubt]
        return found

    def _by_usual_runs(self) -> Judgement | None:
        """Return a match if the error is an ordinary one."""
        looks = _USUAL_RUNS[2 if self.nodes > 1 else int(self.own.size < _MANY) :]
        for seed in range(looks[-1]):
            results = [self.trials.usual(seed)]
            ties = self.trials.ties
            self.usual += self.spread.add(results.pop(), _USUAL_WEIGHT if ties is Ties.NONE else _TIE_WEIGHT)
            if ties is not Ties.NONE and (seed or not format_of(self.own.dtype).unit):
                return None
            if seed + 1 not in looks:
                continue
            found, errors = self._look(pooled=_POOLED / math.sqrt(seed + 1))
            if not self.tolerance.given and (not self._is_ordinary(errors) or self._bias(errors)):
                continue
            if not errors.mismatches or (seed == 0 and ties is Ties.NONE and self._reaches_stragglers(found, errors)):
                found.outcome = "match"
                return found
        return None

    def _reaches_stragglers(self, found: Judgement, errors: Errors) -> bool:
        """Say whether more runs reach the few elements that the first did not. If so, they are no mismatches."""
        if errors.mismatches > _STRAGGLERS or (errors.excess or math.inf) > _STRAGGLING:
            return False
        at = np.unravel_index(np.flatnonzero(beyond(self.own, self.got, found.allowance)), self.own.shape)
        # One node gets the benefit of the doubt, so they may be off by as much as the rough device would allow.
        reached, weight = Spread(self.own[at]), ROUGH_WEIGHT * RoughDevice.louder
        reached.elements[...] = self.spread.elements[at] * (weight / _USUAL_WEIGHT)
        seeds = iter(range(1, _USUAL_RUNS[-1]))
        while (distances(reached.own, self.got[at]) > reached.elements).any():
            if (seed := next(seeds, None)) is None or (result := self.trials.usual(seed)) is None:
                return False
            reached.add(result[at] if result.shape == self.own.shape else None, weight)
            del result
        self.spread.elements[at] = reached.elements
        found.errors = dataclasses.replace(
            errors, mismatches=0, mismatch_share=0.0, max_wrong=0.0, max_wrong_at=None, excess=1.0
        )
        return True

    def _by_rough_runs(self) -> Judgement:
        ties, runs = self.trials.ties, self.trials.rough()
        for done, count in zip((0, *_ROUGH_RUNS), _ROUGH_RUNS):
            for _ in range(done, count):
                self.rough += self.spread.add(next(runs, None), _TIE_WEIGHT if ties is Ties.STAY else ROUGH_WEIGHT)
            found, errors = self._look()
            if not self.tolerance.given and ties is not Ties.STAY:
                found.reasons = self._size(errors, found)
                if not found.reasons or max(abs(errors.stretch), abs(errors.offset)) > errors.rms / 2:
                    found.reasons += self._unexplained_bias(errors)
            if not errors.mismatches and not found.reasons:
                found.outcome = "tie" if ties is Ties.STAY and self._has_steps(errors) else "match"
                break
            if errors.rms > 10 * found.limit:
                break
        return found

    def _look(self, pooled: float = 0) -> tuple[Judgement, Errors]:
        grain = self.trials.grain
        allowance = self.tolerance.floor(grain)._replace(spread=self.spread.elements, pooled=pooled)
        if self.rough and self.tolerance.atol is None:
            allowance = allowance._replace(atol=allowance.atol + recomputing(self.own))
        if self.trials.ties is Ties.SPREAD and not self.tolerance.given:
            # Which elements a broken tie reaches is chance, and no few runs show them all.
            allowance = allowance._replace(spread=float(self.spread.elements.max(initial=0)))
        errors = measure(self.own, self.got, allowance)
        assert errors is not None
        usual = max(_mean_size(self.usual) / self._scale if self._scale else 0, grain.format.unit / 2)
        # Rounding to a narrow format is bounded, so twice the roughest device's is enough. A long sum's is not.
        rough = _largest_size(self.rough) * (2 / 3 if grain.format.unit > FLOAT32.unit else 1)
        limit = max(2 * _largest_size(self.usual), rough) + self._last_digits
        return Judgement("fault", errors, allowance, usual if math.isfinite(usual) else 0, limit), errors

    @property
    def _scale(self) -> float:
        return next((run.scale for run in (*self.usual, *self.rough)), 0.0)

    @property
    def _last_digits(self) -> float:
        """The error that is never a fault."""
        unit = min(format_of(self.own.dtype).unit, FLOAT32.unit)
        return LAST_DIGITS * unit * self._scale + flushed(FLOAT32)

    def _has_steps(self, errors: Errors) -> bool:
        """Say whether an element is off by more than the float arithmetic after a quantiser accounts for."""
        unit = self.trials.grain.format.unit
        return not unit or errors.max_rel > 8 * LAST_DIGITS * unit or bool((self.got[self.own == 0] != 0).any())

    def _is_ordinary(self, errors: Errors, gathered: float = 0) -> bool:
        return not errors.rms > _ORDINARY * math.hypot(_mean_size(self.usual), gathered) + self._last_digits

    def _size(self, errors: Errors, found: Judgement) -> list[str]:
        if not errors.rms > found.limit:
            return []
        if not errors.relative or not self.rough or found.limit > 20 * found.usual * self._scale + self._last_digits:
            return [f"the error as a whole is {errors.rms:.2g}, where a right device's is under {found.limit:.2g}"]
        return [f"the relative error as a whole is {errors.relative:.2g}, where a right device's is {found.usual:.2g}"]

    def _bias(self, errors: Errors) -> list[str]:
        def limit(usual: list[float], rough: list[float]) -> float:
            # Operands that are truncated make every run lean one way, and that is no scatter.
            lean = sum(usual) / (len(usual) or 1) * self.trials.precision.operands.truncates
            usual, rough = [run - lean for run in usual], [run - lean for run in rough]
            by_chance = max(5 * math.hypot(*usual) / math.sqrt(len(usual) or 1), 1.5 * max(map(abs, rough), default=0))
            return abs(lean) + by_chance + _BIAS * _mean_size(self.usual) + self._last_digits

        if abs(errors.stretch) > limit([run.stretch for run in self.usual], [run.stretch for run in self.rough]):
            way = "large" if errors.gain > 0 else "small"
            return [f"the error is biased: the dump is too {way} by {abs(errors.gain) * 100:.2g}%"]
        if abs(errors.offset) > limit([run.offset for run in self.usual], [run.offset for run in self.rough]):
            return [f"the error is biased: its mean is {errors.offset:.2g}"]
        return []

    def _unexplained_bias(self, errors: Errors) -> list[str]:
        """Return the bias, unless plain rounding has it too, as when it adds one number to others on a grid."""
        bias = self._bias(errors)
        apart = self.trials.off_plain(self.got) if bias else None
        return bias if apart is None or apart.mismatches or self._bias(apart) else []

    def _doubt(self, errors: Errors) -> str | None:
        """Say why a fault could hide in the rounding of a segment's nodes."""
        if self.tolerance.given or not errors.rms > self._last_digits:
            return None
        if self.nodes == 1:
            # Beside a result that is all zeros, any error is a large one.
            large = errors.relative is None or errors.relative > 2 * BLIND
            if not large or self.trials.grain.step is not None or self.trials.is_choice():
                return None
            amount = "much" if errors.relative is None else f"{errors.relative:.0%}"
            return f"the rounding of its inputs may change it by this {amount}"
        usual, nodes = _mean_size(self.usual), f"these {self.nodes:,} nodes"
        if self.trials.ties is Ties.SPREAD:
            return f"ties at the quantisers among {nodes} may change it this much, and so may a fault"
        if usual > BLIND * self._scale > 0:
            return f"the rounding of {nodes} alone changes it by {usual / self._scale:.0%}, which could hide a fault"
        if usual and not self._is_ordinary(errors, self.trials.segment.gathered * self._scale):
            return f"its error is {errors.rms / usual:.2g} times a usual device's over {nodes}, as a rough one's may be"
        return None


def recomputing(own: np.ndarray) -> float:
    """Return what any element may be off by because a compiler has fused its node with others that were dumped too.

    It then starts from earlier tensors, not from the dumped ones. That costs the last digits of the tensor's large
    elements, among which a mask's entries and far outliers do not count.
    """
    unit, middle = min(format_of(own.dtype).unit, FLOAT32.unit), typical(own)
    return LAST_DIGITS / 2 * unit * min(peak(own), 16 + 100 * middle * (middle < LEAST_MASK))


def _mean_size(runs: Sequence[Sums]) -> float:
    return sum(run.size for run in runs) / (len(runs) or 1)


def _largest_size(runs: Sequence[Sums]) -> float:
    """Return a size of error that few runs pass. It is well above the mean where few errors make it up."""
    return _mean_size(runs) + (3 * float(np.std([run.size for run in runs], ddof=1)) if len(runs) > 1 else 0)
