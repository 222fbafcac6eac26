"""Draws the cases of one op: each is an earlier one with a few changes, and fresh data."""

import hashlib
import re
from collections.abc import Iterator, Sequence
from random import Random
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from opreg.base.errors import OpregError, UnsupportedError
from opreg.cases.asking import Watcher
from opreg.cases.case import Case
from opreg.cases.coverage import Coverage
from opreg.cases.feeding import Feeder, data_classes, data_classes_of, patterns_for
from opreg.cases.fields import DTYPES
from opreg.cases.filling import Standard
from opreg.cases.goals import Goal, goals_of
from opreg.cases.ledger import Key, Ledger, key_of
from opreg.cases.marks import Marks
from opreg.cases.seeds import first_sketches, op_examples, sample
from opreg.cases.sketches import Sketch
from opreg.cases.solving import Solver
from opreg.cases.typical import Depth
from opreg.cases.varying import WINDOWS, Varier
from opreg.devices.device import Device
from opreg.registry.op import AnyOp, Example
from opreg.shapes.dtypes import as_dtype

_MOST_ELEMENTS, _MOST_GENTLE_ELEMENTS, _LONGEST_GENTLE = 8192, 1000, 17
# It ends when so many tries in a row give nothing new.
_MOST_MISSES = 25
_TYPICAL = 0.55
# After so many cases, neighbours of earlier ones begin; and after the other many, vast ones. A slow peer gets neither.
_NEIGHBOURS_FROM, _VAST_FROM = 100, 400
_RARE_DTYPES = ("uint16", "uint32")


class _Draft(NamedTuple):
    sketch: Sketch
    parent: Sketch | None = None
    """What later cases may vary in turn."""
    depth: Depth = Depth.USUAL


class Generator:
    """An endless source of different cases, unless the op has few. The same arguments give the same cases.

    Args:
        op: The op.
        seed: Another gives other cases.
        examples: Valid calls to start from, in place of the op's own.
        dtypes: The dtypes to offer the rule. The default is the device's, or else the common ones.
        device: Only the calls that it takes are drawn.
        gentle: Keep tensors small, and their numbers tame.
        non_finite: Also put NaN and infinities in the data, and allow them in the results.
        watcher: Gets every refusal of the rule and the compute.
    """

    def __init__(
        self,
        op: AnyOp,
        seed: int = 0,
        *,
        examples: Sequence[Example] | None = None,
        dtypes: Sequence[DTypeLike] | None = None,
        device: Device | None = None,
        gentle: bool = False,
        non_finite: bool = False,
        watcher: Watcher | None = None,
    ) -> None:
        self.op, self.rng = op, Random(f"{seed} {op.name}")
        given = op_examples(op) if examples is None else list(examples)
        self.examples = given or (sample(op.strategy(), 8, seed) if op.strategy else [])
        common = DTYPES if gentle else DTYPES + _RARE_DTYPES
        offered = [as_dtype(dtype) for dtype in dtypes or (device and device.dtypes) or common]
        tensors = [tensor for example in self.examples for tensor in Sketch.of(op, example).tensors.values()]
        most = max([_MOST_GENTLE_ELEMENTS if gentle else _MOST_ELEMENTS, *(2 * x.least_size for x in tensors)])
        marks = Marks.of(device, op)
        # A device's multiples of channels leave room for a window of 5 by 5.
        most = max([most, *(50 * limit**2 for limit in marks.limits if limit <= 32)])
        self.solver = Solver(self.rng, offered, most, device, marks, watcher, only_offered=bool(dtypes) and not gentle)
        self.standard = Standard(gentle, not (gentle or non_finite), watcher)
        patterns = patterns_for(gentle, non_finite)
        goals = goals_of(op, offered, _LONGEST_GENTLE if gentle else most, marks.limits, sentinels=not gentle)
        self.ledger = Ledger(goals, data_classes(patterns) | dict.fromkeys(WINDOWS, 1))
        self.feeder = Feeder(patterns, self.standard, self.ledger, self.solver)
        self.varier = Varier(goals, self.ledger, self.solver)
        self.refusal: OpregError | None = None
        """The most telling reason why a try gave no case."""
        self._tries = first_sketches(op, self.examples, self.solver)
        self._starts: list[Sketch] = []
        self._parents: list[Sketch] = []
        self._hinted: list[Goal] = []
        self._seen: set[bytes] = set()
        self._last: tuple[_Draft, list[Key]] | None = None
        self._typical: _Draft | None = None
        """The last case, if it was a typical call that the peer took, or a neighbour of one."""
        self._boldness, self._starts_void = 1.0, False

    @property
    def coverage(self) -> Coverage:
        """What the cases so far reached, but for those that were rejected."""
        self._keep_last()
        return self.ledger.coverage(self.op.name)

    def __iter__(self) -> Iterator[Case]:
        return self

    def __next__(self) -> Case:
        self._keep_last()
        for miss in range(_MOST_MISSES):
            if (draft := self._draft(miss)) is None:
                break
            sketch = draft.sketch
            if isinstance(case := self.feeder.case_of(sketch, draft.depth > Depth.USUAL), OpregError):
                self.refusal = case
                self.ledger.blame(self.varier.classes_of(sketch), str(case))
                continue
            keys, digest = self.varier.classes_of(case.sketch) + data_classes_of(case), _digest(case)
            # A call that gives nothing for something, as a suppression that may keep 0 boxes does, is soon known.
            is_void = not sketch.is_empty and not any(result.size for result in case.results)
            is_known = all(self.ledger.reached[key] for key in keys if key in self.ledger.paired)
            if digest not in self._seen and not (is_void and is_known and miss < 4 and self._parents):
                self._starts_void |= is_void and not self._seen
                self._seen.add(digest)
                self._last = draft._replace(parent=None) if is_void and self._parents else draft, keys
                return case
        raise StopIteration

    def reject(self, reason: str) -> None:
        """Take back the last case, which a peer does not support. Later ones learn to avoid its like."""
        if self._last is not None:
            keys = [key for key in self._last[1] if key[0] not in ("values", "result")]
            # The reason may name what is wrong with the case, or what the peer would take.
            words = set(re.findall(r"[A-Za-z]\w+", reason))
            named = [key for key in keys if not self.ledger.reached[key] and words & {key[0], key[1].strip("'")}]
            self.ledger.blame(named or keys, reason)
            wanted = [goal for goal in self.varier.goals if goal.name.strip("'") in words and key_of(goal) not in keys]
            self._hinted += [goal for goal in wanted if goal not in self._hinted and not self._parents]
            self._boldness = max(0.85 * self._boldness, 0.3)
        self._last = None

    def _keep_last(self) -> None:
        if self._last is not None:
            draft, keys = self._last
            self.ledger.record(keys, telling=not any(": axis" in aspect and name == "0" for aspect, name in keys))
            self._parents += [draft.parent] if draft.parent else []
            self._typical = None if draft.parent or draft.depth == Depth.VAST else draft
            self._boldness = min(self._boldness + 0.15, 1)
        self._last = None

    def _draft(self, misses: int) -> _Draft | None:
        # Each example has its turn. More starts are sought only while no data suits those.
        needs_start = len(self._starts) < max(len(self.examples), 1) or (misses and not self._seen)
        if needs_start and (start := self._next_start()) is not None:
            return _Draft(start, start)
        if not self._starts:
            return None
        if not self._parents:
            # A peer has taken nothing yet.
            start = self.rng.choice(self._starts)
            start = self.varier.barest(start) if self.rng.random() < 0.7 else start
            hinted = [goal for goal in self._hinted if self.rng.random() < 0.7]
            start = self.varier.towards(start, hinted)
            return _Draft(start, start) if hinted and not misses else _Draft(*self.varier.vary(start, None, 0.4))
        plainest = self.rng.choice(self._parents[: len(self.examples) or 1])
        if misses > _MOST_MISSES // 2:
            # Where inputs must agree in their contents, little but the data can vary.
            return _Draft(plainest, plainest)
        # Sizes take long to find, so they serve again with other choices and other data.
        typical, self._typical = self._typical, None
        if typical is not None and self.ledger.cases >= _NEIGHBOURS_FROM and self.rng.random() < 0.55:
            return typical._replace(sketch=self.varier.neighbour(typical.sketch))
        # The first cases go to the classes that each field has.
        share = min(0.2 + self.ledger.cases / 200, _TYPICAL)
        if not self.standard.gentle and self.op.inputs and self.rng.random() < share:
            return self._typical_draft(plainest)
        parent = self.rng.choice(self.rng.choice([self._parents[-3:], self._parents]))
        return _Draft(*self.varier.vary(parent, plainest, self._boldness))

    def _typical_draft(self, plainest: Sketch) -> _Draft:
        [depth] = self.rng.choices(list(Depth), [0.75, 0.25, 0.04 * (self.ledger.cases >= _VAST_FROM)])
        # Where the defaults give an empty result, as a limit of 0 boxes does, other calls are the better start.
        start = self.rng.choice(self._parents[1:] or self._parents) if self._starts_void else plainest
        with_defaults = not self._starts_void and self.rng.random() < 0.85
        return _Draft(self.varier.typical(start, with_defaults, depth), depth=depth)

    def _next_start(self) -> Sketch | None:
        for outcome in self._tries:
            if isinstance(outcome, Sketch):
                self._starts.append(outcome)
                return outcome
            # The first try is the plainest, and a device's refusal says more than a rule's.
            if self.refusal is None or isinstance(outcome, UnsupportedError) > isinstance(
                self.refusal, UnsupportedError
            ):
                self.refusal = outcome
        return None


def _digest(case: Case) -> bytes:
    parts = [repr(case).encode(), *(np.ascontiguousarray(x).tobytes() for x in case.arrays.values())]
    return hashlib.sha256(b"".join(parts)).digest()
