"""In the parent: start a trial worker for each factory, and follow it from stage to stage."""

from __future__ import annotations

import functools
import os
import pickle
import time
import warnings
from collections.abc import Callable, Sequence
from typing import Any, overload

from .._advice import look_up
from .._advice.table import TRIAL_ERROR
from .._base import values
from .._base.backend import get_backend
from .._base.errors import FactoryError, Fault, WorkerDied
from .._base.settings import settings
from .._crash.exit_codes import advise
from .._crash.printing import leave_to_caller, mark_reported
from .._pickling.factories import require_factories
from .._pickling.paths import name_of
from .._processes.context import get_context, make_process
from .._start.parent import gather_facts
from .._start.sharing import backend_for, fork_only_locks
from .._state.guard import NO_FILE, why_not_importable
from .._watch.popen import worker_of
from .._watch.stopping import stop
from .packing import PICKLERS, examine, pack
from .report import NO_GUARD, FactoryReport, human_size
from .spawnable_locks import SpawnableLocks
from .trial import Message, run_trial

STAGES = ("pickle", "start", "unpickle", "build", "reset", "step", "send", "close")
_LARGE_PAYLOAD = 1_000_000
_LEAST_START_TIMEOUT = 60.0  # Importing the script can mean importing torch, whatever the env is like.
_NO_EXIT = "An env must return or raise an error. Find the call that ends the process, and remove it."

Factory = Callable[[], object]
Named = Sequence[tuple[str, Any]]


@overload
def check_factory(fn: Factory, *, pickler: str = ..., timeout: float = ...) -> FactoryReport: ...
@overload
def check_factory(
    fn: Sequence[Factory], *, pickler: str = ..., timeout: float = ...
) -> list[FactoryReport]: ...
def check_factory(fn: Any, *, pickler: str = "cloudpickle", timeout: float = 60.0) -> Any:
    """Prove that an env factory works in a spawned worker, as a stock vector env would start it.

    The factory is pickled; a real child process unpickles it, builds the env, resets it, steps it,
    sends the results back and closes it. Call this under `if __name__ == "__main__":`. If the factory
    returns a factory, or a list of them, those are checked too. After `install()`, what that makes
    work passes, and the report says so.

    Args:
        fn: A function that takes no arguments and returns an env, or a list of them.
        pickler: "cloudpickle" (as SB3 and Gymnasium use), "pickle" or "dill" (as multiprocess uses).
        timeout: Seconds that each stage may take. Starting the child may always take 60.

    Returns:
        A report, or a list of reports for a list of factories.

    Raises:
        FactoryError: With the stage that failed, and the path to each object at fault.
    """
    several = isinstance(fn, (list, tuple))
    if several and not fn:
        raise ValueError("check_factory() was given an empty list.")
    named = (
        [(f"factories[{index}]", each) for index, each in enumerate(fn)] if several else [(name_of(fn), fn)]
    )
    check = functools.partial(check_named, pickler=pickler, timeout=timeout)
    reports = [
        report.with_notes_of(check_made([each], [report], check))
        for each, report in zip(named, check(named), strict=True)
    ]
    if settings.installed and why_not_importable() not in (None, NO_FILE):
        for report in reports:
            report.needs_install.append(NO_GUARD)
    for warning in dict.fromkeys(each for report in reports for each in report.warnings):
        warnings.warn(warning, RuntimeWarning, stacklevel=2)
    return reports if several else reports[0]


def check_made(
    named: Named, reports: list[FactoryReport], check: Callable[[Named], list[FactoryReport]]
) -> list[FactoryReport]:
    """For each function that returned factories, as the usual `make_env()` does, report on those instead."""
    checked = []
    for (name, function), report in zip(named, reports, strict=True):
        if not report.makes_factories:
            checked.append(report)
            continue
        made, call = function(), name if name.endswith(")") else f"{name}()"
        several = isinstance(made, (list, tuple))
        checked += check(
            [(f"{call}[{i}]", each) for i, each in enumerate(made)] if several else [(call, made)]
        )
    return checked


def check_named(
    named: Named,
    pickler: str,
    timeout: float,
    prepare: Callable[[], None] | None = None,
    quiet: bool = False,
) -> list[FactoryReport]:
    """Check each factory in a worker that first calls `prepare`. `quiet` keeps the workers off stdout."""
    if pickler not in PICKLERS:
        raise ValueError(f"pickler must be one of {', '.join(map(repr, PICKLERS))}, not {pickler!r}.")
    timeout = values.seconds(timeout, "timeout")
    require_factories(named)
    trials = {id(value): _Trial(name, value, pickler) for name, value in reversed(named)}  # Each once.
    ordered = list(dict.fromkeys(trials[id(value)] for _, value in named))
    if faults := [fault for trial in ordered for fault in trial.pack()]:
        raise FactoryError("pickle", faults)
    reports: dict[_Trial, FactoryReport] = {}
    errors: list[FactoryError] = []
    at_once = min(os.cpu_count() or 1, 4)
    for first in range(0, len(ordered), at_once):
        wave = ordered[first : first + at_once]
        try:
            for trial in wave:
                trial.start(prepare, quiet)
            for trial in wave:
                try:
                    reports[trial] = trial.follow(timeout)
                except FactoryError as error:
                    errors.append(error)
        finally:
            for trial in wave:
                trial.end()
    if errors:
        errors.sort(key=lambda error: STAGES.index(error.stage))
        raise FactoryError(
            errors[0].stage, [each for error in errors for each in error.faults], errors[0].traceback
        )
    return [reports[trials[id(value)]] for _, value in named]


class _Trial:
    def __init__(self, name: str, factory: Factory, pickler: str) -> None:
        self.name, self.factory, self.pickler = name, factory, pickler
        self.findings, self._carrier = examine([(name, factory)], pickler, at_start=True)
        self._shared: list[object] = []
        self._payload = b""
        self._spawnable_locks: SpawnableLocks | None = None
        self._process: Any = None
        self._link: Any = None
        self._stages = ["pickle", "start"]

    def pack(self) -> list[Fault]:
        if self.findings.faults:
            return self.findings.faults
        try:
            self._payload = pack(self.factory, self._carrier, self._shared)
        except Exception as error:
            return self.findings.or_else(error)
        return []

    def start(self, prepare: Callable[[], None] | None, quiet: bool) -> None:
        backend = backend_for(self._shared)
        locks = fork_only_locks(self._shared)
        # The worker imports the script, guard or not, without `install()` or if `prepare` loads it.
        imports = not settings.installed or bool(prepare and not settings.like_fork)
        role = "trial" if imports or locks else "process"
        facts = gather_facts(role=role, import_main=imports, is_own_class=True, is_daemon=True)
        self._link, far = get_context(backend=backend).Pipe()
        arguments = (far, self._shared, self.pickler, prepare, quiet)
        process = make_process(backend, facts, target=run_trial, args=arguments)
        if locks:
            self._spawnable_locks = SpawnableLocks(get_backend(backend), locks)
            process._winsafe_recipes = self._spawnable_locks.recipes
        self._started_at = time.time()
        with far:
            process.start()
        self._process = process
        leave_to_caller(worker_of(process))

    def follow(self, timeout: float) -> FactoryReport:
        try:
            while True:
                starting = self._stages[-1] == "start"
                seconds = max(timeout, _LEAST_START_TIMEOUT) if starting else timeout
                if not self._await_message(seconds):
                    raise self._hung(seconds)
                kind, *body = self._link.recv()
                if kind is Message.DONE:
                    return self._report(body[0])
                self._take(kind, body)
        except (EOFError, ConnectionError) as error:
            raise self._died(error) from None

    def _await_message(self, seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while not self._link.poll(min(max(deadline - time.monotonic(), 0), 0.2)):
            if not self._process.is_alive() and not self._link.poll():  # Its child may keep the pipe open.
                raise EOFError
            if time.monotonic() > deadline:
                return False
        return True

    def _take(self, kind: Message, body: list[Any]) -> None:
        stage = self._stages[-1]
        if kind is Message.STAGE:
            self._stages.append(body[0])
            if body[0] == "unpickle":
                self._link.send_bytes(self._payload)
        elif kind is Message.FAULTS:
            raise FactoryError(stage, [each._replace(path=each.path or self.name) for each in body[0]])
        elif kind is Message.ERROR:
            raise FactoryError(stage, [_fault_for(self.name, stage, *body)], body[2])
        else:
            try:
                pickle.loads(body[0])
            except Exception as error:
                problem = f"returns something that pickles in the worker but does not load here: {error!r}"
                raise FactoryError(
                    stage, [Fault(self.name, problem, "Return plain data in `info`.")]
                ) from None

    def _hung(self, seconds: float) -> FactoryError:
        stage, stack = self._stages[-1], worker_of(self._process).stack()
        stop([self._process])
        fix = "The stack shows where it waits. If it is only slow, pass a longer timeout."
        return FactoryError(
            stage, [Fault(self.name, f"hung: it did not finish within {seconds:g} s.", fix)], stack
        )

    def _died(self, error: BaseException) -> FactoryError:
        worker = worker_of(self._process)
        worker.wait(3)
        mark_reported(worker)  # The FactoryError is its report.
        death = error if isinstance(error, WorkerDied) else worker.error()
        fault = Fault(self.name, f"ended its process. {death.summary}", death.advice or _NO_EXIT)
        return FactoryError(self._stages[-1], [fault], death.traceback)

    def _report(self, facts: dict[str, Any]) -> FactoryReport:
        notes, size = [str(each) for each in self.findings.warnings], len(self._payload)
        if size > _LARGE_PAYLOAD:
            largest = self.findings.largest_path()
            notes.append(
                f"{self.name} captures a large payload, {human_size(size)}, which is copied to every worker."
                f"{f' The largest part is {largest}.' if largest else ''} Load large data inside the factory."
            )
        needs_install = facts["needs_install"]
        if self._carrier != self.pickler:
            needs_install.append("plain pickle cannot send the factory")
        if self._shared and self.pickler == "cloudpickle":
            needs_install.append("it captures a queue, a pipe or a shared value")
        return FactoryReport(
            name=self.name,
            pickler=self.pickler,
            result=facts["result"],
            api=facts["api"],
            stages=self._stages,
            payload_bytes=size,
            start_seconds=max(facts["built_at"] - self._started_at, 0.0),
            memory_bytes=facts["memory"],
            heavy_modules=facts["heavy"],
            warnings=[*notes, *facts["notes"]],
            needs_install=needs_install,
            makes_factories=facts["makes_factories"],
        )

    def end(self) -> None:
        if self._link is not None:
            self._link.close()
        if process := self._process:
            self._process = None
            mark_reported(worker_of(process))
            process.join(5)
            stop([process])
            if process.exitcode is not None:
                process.close()
        if self._spawnable_locks:
            self._spawnable_locks.carry_counts_back()


def _fault_for(name: str, stage: str, kinds: Sequence[str], message: str, traceback: str) -> Fault:
    """Turn an exception in the trial worker into a fault. `kinds` names its class and the bases of that."""
    fix = look_up(TRIAL_ERROR, " ".join(kinds), message)[1] or advise(1, traceback, native=False)
    general = (
        "See the traceback. If the same call works in the main process, it relies on something that a worker "
        'lacks, such as what was set up under `if __name__ == "__main__":`. Do that inside the factory.'
    )
    if stage == "unpickle":
        general = "Something that it captures pickles but does not load. Create that inside the factory."
    return Fault(name, f"raised {kinds[0]} in the worker: {message}", fix or general)
