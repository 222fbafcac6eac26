"""How every benchmark times and reports."""

import re
import statistics
import subprocess
import sys
import time
from pathlib import Path

THREADS = 2


def medians(*contenders, rounds=5, repeats=3, before=lambda: None):
    """Return each contender's median time in seconds. They take turns, so that a slow spell of the machine hits all.

    `before` is called before each timed call.
    """
    times = [[] for _ in contenders]
    for _ in range(rounds):
        for contender, taken in zip(contenders, times):
            # The pause lets the last contender's spinning threads fall asleep, and the first call warms the caches.
            time.sleep(0.15)
            contender()
            for _ in range(repeats):
                before()
                start = time.perf_counter()
                contender()
                taken.append(time.perf_counter() - start)
    return [statistics.median(taken) for taken in times]


def duration(seconds):
    unit, scale = ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("µs", 1e6)
    return f"{seconds * scale:.3g} {unit}"


def row(work, ours, theirs, peer, target):
    ratio = ours / theirs
    verdict = "met" if ratio <= target else "MISSED"
    print(f"{work:44} {duration(ours):>9}  {peer:>16} {duration(theirs):>9}  {ratio:5.2f}x  {verdict} ({target:.3g}x)")


def session(model):
    """Return an onnxruntime session with its default optimisations."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = THREADS, 3
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])


def in_new_process(code):
    return subprocess.check_output([sys.executable, "-c", code], text=True)


def resident():
    """Return this process's peak resident memory in MB. getrusage would give its parent's, which it inherits."""
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024 / 1e6
