"""How long an op, and one case, may take."""

import time
from collections.abc import Callable

import attrs

from opreg.cases.case import Case
from opreg.conformance.judging import Answer, Verdict
from opreg.conformance.peers import Run

_MOST_CASES, _LEAST_CASES, _SECONDS = 3000, 30, 7.0


class Budget:
    """How many cases of one op to judge. If no count is given, time may end the same sequence of cases sooner."""

    def __init__(self, count: int | None) -> None:
        self.count, self._is_timed = count or _MOST_CASES, count is None
        self._start, self._done = time.perf_counter(), 0

    def share(self, done: int) -> int:
        """Return how much of `count` is used up."""
        self._done, spent = done, time.perf_counter() - self._start
        by_time = min(spent / _SECONDS, done / _LEAST_CASES, 1) if self._is_timed else 0
        return max(done, int(by_time * self.count))

    def for_shrinking(self) -> Callable[[], bool]:
        """Return a function that says whether there is still time to shrink a failure. A slow peer gets more."""
        now = time.perf_counter()
        is_slow = (now - self._start) / (self._done + 1) > _SECONDS / _LEAST_CASES
        end = now + _SECONDS * (5 if is_slow else 0.35)
        return lambda: not self._is_timed or time.perf_counter() < end


@attrs.define
class Timed:
    """Runs cases within a time limit, which after a hang shrinks to what the peer has shown that it needs."""

    run: Run
    timeout: float | None
    _slowest: float = 0
    _has_hung: bool = False

    def __call__(self, case: Case) -> Answer:
        limit = self.timeout or 1e6
        if self._has_hung and self._slowest:
            limit = min(limit, 0.5 + 20 * self._slowest)
        start = time.perf_counter()
        answer = self.run(case, limit)
        if isinstance(answer, Verdict) and answer.status == "hung":
            self._has_hung = True
        else:
            self._slowest = max(self._slowest, time.perf_counter() - start)
        return answer
