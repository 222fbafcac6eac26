"""The commands that test someone else's kernels."""

from pathlib import Path
from typing import Annotated

import typer

from opreg.base.files import about_file
from opreg.base.outputs import real_path
from opreg.base.text import counted, table
from opreg.cli.named_devices import named_device
from opreg.cli.options import option, output_option
from opreg.cli.queries import Json
from opreg.cli.terminal import counted_progress, say, say_json
from opreg.conformance.folders import check_replaceable
from opreg.conformance.running import conform
from opreg.conformance.selecting import COUNT, TIMEOUT
from opreg.conformance.vectors import write_vectors

Ops = Annotated[list[str] | None, typer.Argument(metavar="[OP]...", help="Names, or patterns such as 'nn.*'.")]
DeviceName = Annotated[str | None, option("Only calls that this device takes: a name, or file.py:name.", "D")]
Seed = Annotated[int, typer.Option(min=0, metavar="S", help="Another seed gives other cases.")]
DTypes = Annotated[list[str] | None, option("Offer only this dtype; it may be repeated.", "NAME", "--dtype")]
NonFinite = Annotated[bool, option("Also put NaN and infinities in the data.", None, "--non-finite")]
Precision = Annotated[str | None, option("The device's, as float16 or tf32, if not the dtypes' own.", "NAME")]
Formats = Annotated[list[str] | None, option("npy, raw, c, onnx or tflite; it may be repeated.", "NAME", "--format")]
ShowCoverage = Annotated[bool, option("List every class that was reached or missed.", None, "--coverage")]


def vectors(
    output: Annotated[Path, option("The folder to write.", "DIR", "--output", "-o")],
    ops: Ops = None,
    device: DeviceName = None,
    count: Annotated[int, typer.Option("--count", "-n", min=1, metavar="N", help="Cases of each op.")] = COUNT,
    seed: Seed = 0,
    formats: Formats = None,
    dtypes: DTypes = None,
    precision: Precision = None,
    non_finite: NonFinite = False,
    coverage: ShowCoverage = False,
) -> None:
    """Write test cases: a folder for each, with inputs, expected outputs and a manifest."""
    chosen = named_device(device) if device else None
    with counted_progress() as step:
        written = write_vectors(
            ops or None,
            output,
            count,
            seed=seed,
            device=chosen,
            dtypes=dtypes,
            formats=formats or "npy",
            precision=precision,
            non_finite=non_finite,
            progress=step,
        )
    rows = []
    for name, reached in written.items():
        cases, note = (0, reached) if isinstance(reached, str) else (reached.cases, reached.summary)
        rows.append((name, counted(cases, "case"), note))
    say(*table(rows))
    for reached in written.values():
        if coverage and not isinstance(reached, str):
            say("", *reached.lines())


def conform_command(
    against: Annotated[
        str, option("target:NAME, a runtime such as onnxruntime, tvm or litert, command:WORDS, or a folder.", "X")
    ],
    ops: Ops = None,
    device: DeviceName = None,
    count: Annotated[int | None, option("Cases of each op; by default what takes 7 s.", "N", "--count", "-n")] = None,
    seed: Seed = 0,
    dtypes: DTypes = None,
    non_finite: NonFinite = False,
    stored: Annotated[Path | None, option("Use the cases in this folder.", "DIR", "--vectors")] = None,
    precision: Precision = None,
    exact: Annotated[bool, option("Demand every bit.", None, "--exact")] = False,
    allow_ties: Annotated[bool, option("Allow one step at an exact tie too.", None, "--allow-ties")] = False,
    timeout: Annotated[float, typer.Option(metavar="SECONDS", help="The time that one case may take.")] = TIMEOUT,
    formats: Formats = None,
    coverage: ShowCoverage = False,
    as_json: Json = False,
    html: Annotated[Path | None, output_option("Also write the report as one page.", "FILE", "--html")] = None,
    junit: Annotated[Path | None, output_option("Also write JUnit XML.", "FILE", "--junit")] = None,
    bugs: Annotated[Path | None, option("Write a bug report for each failure here.", "DIR", "--output", "-o")] = None,
) -> None:
    """Hold kernels to the reference on cases that are chosen to break them, and shrink what fails.

    Exits 0 if all pass, 1 on a failure, 2 on bad input and 3 if too little could be judged.
    """
    chosen = named_device(device) if device else None
    # A path that cannot be written is refused before a long run.
    for path in filter(None, (html, junit)):
        with about_file(path.parent):
            real_path(path).parent.stat()
    if bugs is not None:
        with about_file(bugs):
            check_replaceable(real_path(bugs))
    with counted_progress() as step:
        found = conform(
            ops or None,
            against,
            device=chosen,
            seed=seed,
            count=count,
            dtypes=dtypes,
            non_finite=non_finite,
            vectors=stored,
            precision=precision,
            exact=exact,
            allow_ties=allow_ties,
            timeout=timeout,
            formats=formats or "npy",
            progress=step,
        )
    if as_json:
        say_json(found.to_dict())
    else:
        say(*found.lines(coverage))
    if html is not None:
        found.save_html(html)
    if junit is not None:
        found.save_junit(junit)
    if bugs is not None:
        found.save_bugs(bugs, formats or "npy")
    raise typer.Exit({"passed": 0, "failed": 1, "inconclusive": 3}[found.outcome])
