"""Runs cases on a peer, and judges what comes back."""

import math
import os
import re
from collections.abc import Callable, Iterable, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from numpy.typing import DTypeLike

from opreg.base.errors import ArgumentError, FileError, InvalidValueError, brief
from opreg.base.files import about_file
from opreg.base.outputs import check_not_output
from opreg.cases.case import Case
from opreg.cases.generating import Generator
from opreg.cases.seeds import with_data
from opreg.conformance.files import checked_formats, read_answer, stored_cases
from opreg.conformance.judging import FAILURES, Answer, Judge, Verdict
from opreg.conformance.peers import Peer, is_folder
from opreg.conformance.results import Conformance, OpResult
from opreg.conformance.selecting import TIMEOUT, Ops, as_device, check_count, most_draws, named_ops, why_none
from opreg.conformance.timing import Budget, Timed
from opreg.conformance.triage import Triage
from opreg.debug.rounding.formats import Precision
from opreg.devices.device import Device
from opreg.registry.op import AnyOp, Example

# An op is left when it has failed so often, or hung so often. More would tell nothing new.
_MOST_FAILURES, _MOST_HANGS = 40, 3

Progress = Callable[[str, int, int], object]
Chosen = dict[AnyOp, bool] | None
Placed = tuple[Path | None, Case]
"""A case, with its folder if it is a stored one."""


def conform(
    ops: Ops | None = None,
    against: str | os.PathLike[str] | Callable[..., Any] | None = None,
    *,
    device: Device | str | None = None,
    seed: int = 0,
    count: int | None = None,
    dtypes: Sequence[DTypeLike] | None = None,
    non_finite: bool = False,
    vectors: str | os.PathLike[str] | None = None,
    examples: Sequence[Example] | None = None,
    precision: str | None = None,
    exact: bool = False,
    allow_ties: bool = False,
    timeout: float | None = TIMEOUT,
    formats: str | Sequence[str] = "npy",
    progress: Progress | None = None,
) -> Conformance:
    """Hold someone else's kernels to the reference on cases that are chosen to break them, and shrink what fails.

    Args:
        ops: Ops, their names, or patterns such as "nn.*". The default is the device's, the folder's, the target's,
            or else all.
        against: "target:NAME"; a runtime such as "onnxruntime", "tvm" or "litert"; "command:WORDS"; a function with a
            compute's signature; or a folder of results.
        device: Only the calls that it takes are drawn.
        seed: Another gives other cases.
        count: How many cases of each op to judge. Those that the peer does not support are replaced. The default
            is 3,000, or as many as take 7 seconds, but at least 30.
        dtypes: The dtypes to offer. The default is the device's, or else the common ones.
        non_finite: Also put NaN and infinities in the data.
        vectors: A folder of stored cases, to take the place of drawn ones. The default is `against` if it is a folder.
        examples: Calls of one op, to take the place of drawn ones.
        precision: The device's, as for `compare`. The default is that of each case's dtypes.
        exact: Demand every bit.
        allow_ties: Let a quantised result be one step off even at an exact tie.
        timeout: The seconds that one case may take. With None the peer runs in this process, as a debugger needs.
        formats: The files that a command gets, as for `write_vectors`.
        progress: Called after each case with the op's name, the number of cases done, and their total.
    """
    check_count(1 if count is None else count, seed)
    if timeout is not None and not (isinstance(timeout, int | float) and 0 < timeout < math.inf):
        raise InvalidValueError(f"timeout needs a number of seconds above 0, got {brief(timeout)}")
    if precision is not None:
        Precision.parse(precision)
    device, judge = as_device(device), Judge(precision, exact, allow_ties)
    chosen = None if ops is None else named_ops(ops)
    progress = progress or (lambda *_: None)
    given = None if examples is None else _given_cases(chosen, examples)
    if is_folder(against):
        if given is not None:
            raise ArgumentError("a folder holds the results of stored cases, and not of examples")
        root, results = Path(vectors or against), Path(against)
        if not results.is_dir():
            raise FileError(f"{results}: is no folder")

        for path in results.rglob("*"):
            with about_file(path):
                check_not_output(path)

        def answer(case: Case, folder: Path | None) -> Answer:
            return read_answer(case, results / (folder or root).relative_to(root))

        found = _judge_all(_stored(root, chosen), chosen, answer, None, judge, progress)
        return Conformance(os.fspath(against), None, found, precision)
    peer = Peer.of(against, checked_formats(formats))
    with peer.started(isolated=timeout is not None) as run:
        if vectors is not None or given is not None:
            timed, cases = Timed(run, timeout), (given or []) + (_stored(Path(vectors), chosen) if vectors else [])
            found = _judge_all(cases, chosen, lambda case, _: timed(case), timed, judge, progress)
            return Conformance(peer.label, None, found, precision)
        if chosen is None:
            listed = device.ops if device else peer.ops() if peer.ops else None
            if listed is None:
                raise ArgumentError(f"name the ops to run on {peer.label}, or a device")
            chosen = dict.fromkeys(listed, False)
        found = []
        for at, (op, is_named) in enumerate(chosen.items()):
            generator = Generator(op, seed, dtypes=dtypes, device=device, non_finite=non_finite)
            found.append(result := OpResult(op.name, is_named))
            budget = Budget(count)
            for done in _run_drawn(generator, budget, Timed(run, timeout), judge, result):
                progress(op.name, at * budget.count + budget.share(done), len(chosen) * budget.count)
    return Conformance(peer.label, seed, found, precision)


def _run_drawn(generator: Generator, budget: Budget, run: Timed, judge: Judge, result: OpResult) -> Iterable[int]:
    """Fill in an op's result, and yield how many cases are done after each."""
    triage = Triage(judge, run, generator.standard, generator.solver.device, budget)
    counts, done = result.counts, 0
    for case in islice(generator, most_draws(budget.count)):
        if generator.op.stateful:
            result.reasons["it draws random numbers, so it has no expected result"] += 1
            return
        verdict = _record(result, triage, case, run(case))
        if verdict.status == "unsupported":
            generator.reject(verdict.reason)
        else:
            done += 1
        yield done
        has_failed = sum(counts[status] for status in FAILURES) >= _MOST_FAILURES or counts["hung"] >= _MOST_HANGS
        if budget.share(done) == budget.count or has_failed or (not done and counts.total() >= most_draws(0)):
            break
    if not counts:
        result.reasons[why_none(generator)] += 1
    result.coverage = generator.coverage if done else None


def _given_cases(chosen: Chosen, examples: Sequence[Example]) -> list[Placed]:
    if chosen is None or len(chosen) != 1 or not examples:
        raise ArgumentError("examples needs at least one call, and goes with one op")
    [op] = chosen
    cases = [Case.from_example(op, with_data(op, example)) for example in examples]
    for case in cases:
        case.results  # noqa: B018  A call that the op refuses is an error, and no failure of the peer's.
    return [(None, case) for case in cases]


def _stored(root: Path, chosen: Chosen) -> list[Placed]:
    if not root.is_dir():
        raise FileError(f"{root}: is no folder")
    cases: list[Placed] = [pair for pair in stored_cases(root) if chosen is None or pair[1].op in chosen]
    if not cases:
        hint = "if it has only results, --vectors names the folder of the cases"
        raise FileError(f"{root}: holds no case{' of these ops' * bool(chosen)}; {hint}")
    return cases


def _judge_all(
    cases: Sequence[Placed],
    chosen: Chosen,
    answer: Callable[[Case, Path | None], Answer],
    run: Timed | None,
    judge: Judge,
    progress: Progress,
) -> list[OpResult]:
    """Judge cases that were not drawn. With `run`, those that fail are shrunk."""
    required = [op for op, is_named in (chosen or {}).items() if is_named]
    found, done = [], 0
    for op in dict.fromkeys([*(case.op for _, case in cases), *required]):
        found.append(result := OpResult(op.name, op in required))
        own, triage = [pair for pair in cases if pair[1].op is op], Triage(judge, run)
        result.reasons.update([] if own else ["the folder has no case of it"])
        # The smallest comes first, so that it is the one to be reported.
        for folder, case in sorted(own, key=lambda pair: _bulk(pair[1])):
            _record(result, triage, case, answer(case, folder), folder)
            progress(op.name, done := done + 1, len(cases))
    return found


def _bulk(case: Case) -> tuple[int, int]:
    return len(case.attrs.non_default_values()), sum(array.size for array in case.arrays.values())


def _record(result: OpResult, triage: Triage, case: Case, answer: Answer, folder: Path | None = None) -> Verdict:
    verdict = triage.take(case, answer, None if folder is None else os.fspath(folder))
    result.counts[verdict.status] += 1
    result.failures = triage.failures
    if verdict.status not in ("passed", *FAILURES):
        # Reasons that differ only in their numbers are one.
        key = re.sub(r"\b\d+\b", "", verdict.reason)
        known = (reason for reason in result.reasons if re.sub(r"\b\d+\b", "", reason) == key)
        result.reasons[next(known, verdict.reason)] += 1
    return verdict
