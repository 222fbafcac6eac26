"""Changes an earlier call into one that reaches what few have: first single classes, and then pairs of them."""

from collections.abc import Sequence
from functools import lru_cache

import attrs
import numpy as np

from opreg.base.errors import OpregError
from opreg.cases import windows
from opreg.cases.goals import Goal, Group
from opreg.cases.ledger import Key, Ledger, key_of
from opreg.cases.sizing import Kept
from opreg.cases.sketches import Sketch
from opreg.cases.solving import Solver
from opreg.cases.typical import Depth, Typical
from opreg.passes.decomposing import decompose

WINDOWS = [("window", name) for name in windows.PLACES]

# The most changes of each group that one case makes.
_CHANGES: dict[Group, int] = {"form": 2, "field": 6, "size": 3}
_EFFORT = 4
_MOST_QUESTIONS, _MOST_NODES = 80, 700


class Varier:
    def __init__(self, goals: Sequence[Goal], ledger: Ledger, solver: Solver) -> None:
        self.goals, self.ledger, self.solver, self.rng = goals, ledger, solver, solver.rng
        self._by_group = {group: [goal for goal in goals if goal.group == group] for group in (*_CHANGES, "edge")}
        self._held = lru_cache(maxsize=4)(self._choices_of)
        self._allowance = self._allowed = 0
        self._typical = Typical(solver)

    def vary(self, sketch: Sketch, plainest: Sketch | None, boldness: float) -> tuple[Sketch, Sketch]:
        """Return a sketch with this case's own sizes, and the same without them, for later cases to vary in turn."""
        self._allowance = self._allowance or _allowance(sketch)
        self._allowed = min(self._allowed, self.solver.spent + self._allowance) + self._allowance
        # A kernel has a path of its own for the usual call, and a fault there needs few things to be unusual.
        if plainest is not None and self.rng.random() < 0.5:
            sketch, boldness = self._plainer(sketch, plainest), boldness / 2
        groups: list[Group] = []
        for group, most in _CHANGES.items():
            groups += [group] * round(self.rng.uniform(0.3, 1) * most * boldness + self.rng.uniform(-0.3, 0.5))
        self.rng.shuffle(groups)
        kept = Kept()
        for count, group in enumerate(groups):
            if count == 0 or self._can_afford:
                sketch, kept = self._changed(sketch, group, kept)
        if self._may_have_windows and self._can_afford:
            sketch = self._with_window(sketch, kept)
        own = sketch
        for _ in range(self.rng.choice((0, 0, 1, 1, 1, 1 + self._can_afford))):
            own, kept = self._changed(own, "edge", kept._replace(sizes=frozenset()))
        return own, sketch

    def typical(self, sketch: Sketch, with_defaults: bool, depth: Depth) -> Sketch:
        """Return a call as a real network has it, in any dtype and with any of the optional inputs."""
        if with_defaults:
            solved = self.solver.solve(sketch.without_fields(*sketch.optional_fields), Kept(), 1)
            sketch = solved if isinstance(solved, Sketch) else sketch
        if self.rng.random() < 0.35:
            present = [goal for goal in self.goals if goal.name == "present" and self.ledger.reached[key_of(goal)]]
            sketch = self.towards(sketch, present[:1] + [goal for goal in present[1:] if self.rng.random() < 0.5])
        for kind in ("inputs", "dtypes", "ranks"):
            narrow = 12 if kind == "dtypes" and depth == Depth.LONG else 3
            if self.rng.random() < (0.9 if narrow > 3 else 0.6):
                sketch = self._in_other_form(sketch, kind, narrow)
        constants = attrs.evolve(sketch, constants=self.rng.random() < 0.7)
        return self._typical.of(sketch if self.solver.device and self.solver.refusal(constants) else constants, depth)

    def neighbour(self, sketch: Sketch) -> Sketch:
        """Return a typical call with the same sizes, and mostly with another choice or dtype."""
        if self.rng.random() < 0.25:
            return self._in_other_form(sketch, "dtypes", 3)
        return self._typical.with_other_choice(sketch)

    def _in_other_form(self, sketch: Sketch, kind: str, narrow: float) -> Sketch:
        """Change a sketch's "inputs", "dtypes" or "ranks". `narrow` weighs the dtypes that devices mostly use."""
        goals = [goal for goal in self.goals if getattr(goal.kept, kind) and goal.group in ("field", "form")]
        goals = [goal for goal in goals if goal.urgency > 0.5 and self.ledger.is_hopeful(key_of(goal))]
        goals = [goal for goal in goals if goal.urgency == 1 or self.ledger.reached[key_of(goal)]]
        if not goals:
            return sketch
        weights = [narrow if goal.name in ("float16", "int8", "uint8") else min(goal.weight + 0.5, 3) for goal in goals]
        [goal] = self.rng.choices(goals, weights)
        sketch = self.towards(sketch, [goal])
        if not goal.holds(sketch) and goal.applies(sketch):
            self.ledger.blame([key_of(goal)], self.ledger.reasons.get(key_of(goal), "no such call was found"))
        return sketch

    def barest(self, sketch: Sketch) -> Sketch:
        """Return a sketch without optional fields and inputs, and at times with operands of one shape."""
        absent = {slot: None for slot in sketch.tensors if sketch.op.inputs[slot[0]].optional}
        solved = self.solver.solve(sketch.without_fields(*sketch.optional_fields).with_tensors(absent), Kept(), 1)
        sketch = solved if isinstance(solved, Sketch) else sketch
        alike = [goal for goal in self._by_group["edge"] if len(goal.kept.shapes) > 1]
        return self.towards(sketch, alike) if self.rng.random() < 0.3 else sketch

    def towards(self, sketch: Sketch, goals: Sequence[Goal]) -> Sketch:
        """Return a sketch that has as many of some classes as can be given to it."""
        kept = Kept()
        for goal in goals:
            if not goal.applies(sketch) or kept.covers(goal.kept):
                continue
            if isinstance(outcome := self._aimed(sketch, goal, kept.merged(goal.kept)), Sketch):
                sketch, kept = outcome, kept.merged(goal.kept)
        return sketch

    def classes_of(self, sketch: Sketch) -> list[Key]:
        keys = [key_of(goal) for goal in self.goals if goal.holds(sketch)]
        return keys + [("window", name) for name in (windows.places_of(sketch) if self._may_have_windows else ())]

    @property
    def _can_afford(self) -> bool:
        return self.solver.spent < self._allowed

    @property
    def _may_have_windows(self) -> bool:
        return self.ledger.cases < 8 or bool(self.ledger.counts["window"])

    def _choices_of(self, sketch: Sketch) -> set[Key]:
        """Return the classes of a sketch's fields and types, without those of its sizes."""
        return {key_of(goal) for goal in self._by_group["field"] + self._by_group["form"] if goal.holds(sketch)}

    def _plainer(self, sketch: Sketch, plainest: Sketch) -> Sketch:
        """Give most of a sketch's fields their defaults or another sketch's values, and perhaps that one's dtypes."""
        names = [name for name in {**sketch.given, **plainest.given} if self.rng.random() < 0.75]
        plainer = sketch.without_fields(*names)
        for name in filter(plainest.given.__contains__, names):
            if name not in plainest.optional_fields or self.rng.random() < 0.5:
                plainer = plainer.with_field(name, plainest.given[name])
        for slot, tensor in plainest.tensors.items() if self.rng.random() < 0.6 else ():
            plainer = plainer.with_dtype([slot] * (slot in plainer.tensors), tensor.dtype)
        solved = self.solver.solve(plainer, Kept(), 1)
        return solved if isinstance(solved, Sketch) and not solved.is_empty else plainest

    def _changed(self, sketch: Sketch, group: Group, kept: Kept) -> tuple[Sketch, Kept]:
        """Aim at one goal of a group. If that fails, the sketch stays as it is."""
        present = self._held(sketch)
        goals = [goal for goal in self._by_group[group] if goal.applies(sketch) and not kept.covers(goal.kept)]
        # A class of tuples has many, and any other that holds needs no change.
        goals = [goal for goal in goals if key_of(goal) not in present or goal.is_wide]
        if (chosen := self.ledger.choose([*map(key_of, goals)], self.rng, present)) is None:
            return sketch, kept
        goal = goals[chosen]
        outcome = self._aimed(sketch, goal, kept.merged(goal.kept))
        self.ledger.tried(key_of(goal), str(outcome) if isinstance(outcome, OpregError) else None)
        # An empty tensor is a case of its own, and no start for others.
        if isinstance(outcome, OpregError) or (outcome.is_empty and group != "edge"):
            return sketch, kept
        return outcome, kept.merged(goal.kept)

    def _aimed(self, sketch: Sketch, goal: Goal, kept: Kept) -> Sketch | OpregError:
        *others, last = goal.change(sketch, self.solver)
        for other in others:
            if not self.solver.refusal(other):
                return other
        # A first visit is worth more trouble, and need not respect the other changes.
        if goal.group == "field" and not self.ledger.reached[key_of(goal)] and self.ledger.cases:
            return self.solver.solve(last, goal.kept, 3 * _EFFORT)
        return self.solver.solve(last, kept, _EFFORT if goal.group in ("field", "form") else 1)

    def _with_window(self, sketch: Sketch, kept: Kept) -> Sketch:
        """Now and then, make changes until the call's windows lie in some way that few cases have had."""
        chosen = self.ledger.choose(WINDOWS, self.rng)
        if chosen is None or self.rng.random() < 0.6 or not (places := windows.places_of(sketch)):
            return sketch
        key, other = WINDOWS[chosen], sketch
        if key[1] in places:
            return sketch
        for _ in range(5):
            other, _ = self._changed(other, self.rng.choice(["size", "field", "field"]), Kept(dtypes=kept.dtypes))
            if key[1] in windows.places_of(other):
                self.ledger.tried(key, None)
                return other
        self.ledger.blame([key], "no call that was tried has it")
        return sketch


def _allowance(sketch: Sketch) -> int:
    """Return how often one case may ask the rule. A composite's builds all its nodes, and a time would not repeat."""
    if sketch.op.definition is None:
        return _MOST_QUESTIONS
    graph = sketch.graph({slot: np.ones(tensor.shape, tensor.dtype) for slot, tensor in sketch.tensors.items()})
    nodes = len(decompose(graph, keep=lambda node: node.op.definition is None).nodes)
    return min(_MOST_QUESTIONS, 4 + _MOST_NODES // max(nodes, 1))
