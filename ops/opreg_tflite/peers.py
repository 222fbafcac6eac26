"""What `opreg compare` needs of TFLite: every tensor of a live run of LiteRT or of TFLite Micro."""

import atexit
import functools
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Mapping
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Self

import numpy as np

import opreg
import opreg_tflite
from opreg_tflite import child
from opreg_tflite.records import INITIAL, Subgraph

_MOST_KEPT = 1 << 20


class Peer:
    """A child process that runs models. It is started again after a crash."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        self._log = tempfile.TemporaryFile()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop()
        self._log.close()

    def _stop(self) -> None:
        if (process := self._process) is not None:
            self._process = None
            process.kill()
            with suppress(BrokenPipeError):
                process.__exit__(None, None, None)

    def run(self, job: child.Job) -> dict[int, np.ndarray]:
        """Return the wanted tensors, or raise an UnsupportedError with what the runtime said."""
        name = "TFLite Micro" if job.kernels == "micro" else "LiteRT"
        self._log.truncate(self._log.seek(0))
        if self._process is None:
            command = [sys.executable, "-P", child.__file__]
            self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self._log)
        process = self._process
        assert process.stdin is not None and process.stdout is not None
        try:
            pickle.dump(tuple(job), process.stdin)
            process.stdin.flush()
            answer: dict[int, np.ndarray] | str = pickle.load(process.stdout)
        except (BrokenPipeError, EOFError, pickle.UnpicklingError):
            code = process.wait()
            self._stop()
            how = signal.strsignal(-code) if code < 0 else f"exit status {code}"
            raise opreg.CrashError(f"{name} crashed on the model ({how}){self._said()}") from None
        if isinstance(answer, str):
            raise opreg.UnsupportedError(f"{name} could not run the model: {answer.strip()}{self._said()}")
        return answer

    def _said(self) -> str:
        self._log.seek(0)
        lines = [line for line in self._log.read().decode(errors="replace").splitlines() if not line.startswith("INFO")]
        return f"; it said: {' '.join(' '.join(lines[-3:]).split())}" if lines else ""


def run_litert(
    graph: opreg.Graph,
    feeds: Mapping[str, np.ndarray],
    source: Path | None,
    threads: int | None,
    option: str = "reference",
) -> dict[str, np.ndarray]:
    """Run a model under LiteRT's reference kernels, or with the option "optimized" or "xnnpack" under those."""
    if option not in ("reference", "optimized", "xnnpack"):
        raise opreg.InvalidValueError(f"litert takes :reference, :optimized or :xnnpack, got {opreg.brief(option)}")
    if find_spec("ai_edge_litert") is None:
        raise opreg.PluginError("comparing with LiteRT needs it installed: pip install ai-edge-litert")
    return _run(graph, feeds, source, threads, option)


def run_micro(
    graph: opreg.Graph, feeds: Mapping[str, np.ndarray], source: Path | None, threads: int | None
) -> dict[str, np.ndarray]:
    """Run a model under TFLite Micro's reference kernels."""
    if find_spec("tflite_micro") is None:
        raise opreg.PluginError("comparing with TFLite Micro needs it installed: pip install --pre tflite-micro")
    return _run(graph, feeds, source, threads, "micro")


# What `opreg conform` takes each to run if no option names another set.
vars(run_litert)["kernel_set"], vars(run_micro)["kernel_set"] = "reference", "micro"


def _run(
    graph: opreg.Graph, feeds: Mapping[str, np.ndarray], source: Path | None, threads: int | None, kernels: str
) -> dict[str, np.ndarray]:
    job, names = prepare(graph, feeds, source, kernels)
    job = job._replace(threads=threads)
    if len(job.model) + job.arena > _MOST_KEPT:
        with Peer() as peer:
            tensors = peer.run(job)
    else:
        tensors = _kept_peer(os.getpid(), threading.get_ident()).run(job)
    return {names[index]: array for index, array in tensors.items()}


@functools.cache
def _kept_peer(process: int, thread: int) -> Peer:
    """Return the child that runs one thread's small models, since it takes far longer to start than they do."""
    peer = Peer().__enter__()
    atexit.register(peer.__exit__)
    return peer


def prepare(
    graph: opreg.Graph, feeds: Mapping[str, np.ndarray], source: Path | None, kernels: str
) -> tuple[child.Job, dict[int, str]]:
    """Return the job that runs the file that a graph came from, or else its export, and the graph's names by index."""
    opreg_tflite.require_schema()
    from opreg_tflite.packing import pack
    from opreg_tflite.parsing import parse

    data = None
    if source is not None and source.suffix.lower() == ".tflite":
        data = source.read_bytes()
        main = parse(data).subgraphs[0]
        names = {index: graph.name_of(value) for index, value in graph.by_index.items()}
    if data is None or (fed := _places(main, names, graph)) is None:
        sized = {name: opreg.TensorType(array.shape, array.dtype) for name, array in feeds.items()}
        data = opreg_tflite.to_tflite(graph if graph.fixed_sizes else opreg.passes.with_input_types(graph, sized))
        written = parse(data)
        main = written.subgraphs[0]
        names = {index: tensor.name for index, tensor in enumerate(main.tensors) if tensor.name in graph.tensors}
        fed = _places(main, names, graph)
        assert fed is not None
        # A variable is fed as one of the graph's inputs, and after the run holds one of its outputs.
        outputs, results = written.signatures["serving_default"].outputs, graph.output_names()
        names |= {index: results[key] for key, index in outputs.items() if main.tensors[index].is_variable}
    if kernels == "micro" and len(fed) > len(main.inputs):
        # Its variables can be set only as inputs.
        model = parse(data)
        main.inputs = model.subgraphs[0].inputs = [*fed]
        data = pack(model)
    made = [index for operator in main.operators for index in operator.outputs]
    # Under XNNPACK what follows from constants alone is not written to its tensor.
    wanted = [index for index in made if index in names and graph.depends_on_input(names[index])]
    wanted += [index for index in main.outputs if index in names and index not in wanted]
    wanted += [
        index
        for index, tensor in enumerate(main.tensors)
        if tensor.is_variable and index in names and graph[names[index]].producer
    ]
    arena = sum(int(np.prod(tensor.shape)) * tensor.dtype.itemsize for tensor in main.tensors if tensor.data is None)
    arrays = {index: np.ascontiguousarray(feeds[name]).reshape(feeds[name].shape) for index, name in fed.items()}
    return child.Job(data, kernels, main.inputs, arrays, wanted, arena=arena), names


def _places(main: Subgraph, names: Mapping[int, str], graph: opreg.Graph) -> dict[int, str] | None:
    """Return the tensor that takes each of a graph's inputs, or None if the model has other inputs than the graph."""
    places = {}
    for index, tensor in enumerate(main.tensors):
        if index in main.inputs or tensor.is_variable:
            name = names.get(index, "")
            places[index] = name + INITIAL if name + INITIAL in graph.inputs else name
    return places if sorted(places.values()) == sorted(graph.inputs) else None
