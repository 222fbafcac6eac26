"""Runs a table of jobs, on the calling thread and its helpers."""

import ctypes
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache, partial

import numpy as np

from opreg_llvm.codegen import driver
from opreg_llvm.codegen.driver import Job
from opreg_llvm.compiler import function_address
from opreg_llvm.machines import host

_DRIVER = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 6)
HELPERS = os.cpu_count() or 1


@cache
def _helpers() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(HELPERS, "opreg-llvm")


os.register_at_fork(after_in_child=_helpers.cache_clear)


@cache
def _drivers() -> tuple[Callable[..., None], Callable[..., None]]:
    machine = host()
    lead = function_address("lead", "", partial(driver.leader_text, machine.is_x86), machine)
    return _DRIVER(lead), _DRIVER(function_address("help", "", partial(driver.helper_text, machine.is_x86), machine))


class Burst:
    """Jobs that one call of native code runs."""

    def __init__(self, jobs: np.ndarray) -> None:
        """Each row is a Job."""
        self.jobs, self.address, self.count = jobs, jobs.ctypes.data, len(jobs)
        self.shared = bool(jobs[:, Job._fields.index("shared")].any())
        self.lead, self.help = _drivers()

    def run(self, slots: int, threads: int) -> None:
        threads = min(threads, HELPERS + 1) if self.shared else 1
        control = (ctypes.c_int64 * (driver.control_size(self.count * (threads > 1), threads) // 8))()
        arguments = self.address, self.count, slots, ctypes.addressof(control), threads
        try:
            # No thread starts while Python exits, and the leader needs none.
            with suppress(RuntimeError):
                for thread in range(1, threads):
                    _helpers().submit(self._help, control, *arguments, thread)
            self.lead(*arguments, 0)
        finally:
            control[0] = driver.OVER

    def _help(self, control: object, *arguments: int) -> None:
        # A helper may come after the run is over. It then reads only the jobs and `control`, which this call holds.
        self.help(*arguments)
