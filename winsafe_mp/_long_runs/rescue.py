"""The option `rescue`: save what a run has learned when it ends badly, and keep a rolling copy until then.

The process that was given the option leads. Its workers save for themselves, in silence. At its own end it
says how to load what they have saved, or removes their rolling copies with its own.
"""

from __future__ import annotations

import dis
import gc
import math
import multiprocessing.util
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from types import FrameType
from typing import Any, TypeVar

from .._base import forks, log
from .._base.backend import get_backend
from .._base.settings import settings
from .._base.stack import callers, uncaught_error
from .._base.this_process import this_process
from .._crash import recorder
from . import rolling, signals
from .saving import NOTE, Saving
from .updates import Updates

F = TypeVar("F", bound=Callable[[Path], object])

savers: dict[str, Callable[[Saving], None]] = {}  # By library, once that has been imported.
_own: list[Callable[[Path], object]] = []
_KINDS = {"rescue": "A rescue", "rolling": "The last rolling copy"}
_NOTHING = (
    "this process has no torch optimizer or SB3 model, no worker has saved one, and no rolling copy had been "
    "taken. If torch was training, lower rescue_every. To save anything else, give winsafe_mp.on_rescue a "
    "function that does it."
)


def on_rescue(save: F) -> F:
    """Have `save(folder)` called at each rescue and rolling copy, for what the library cannot find.

    `folder` is a new `pathlib.Path` to write into. It works as a decorator. Without the option `rescue` of
    `install()`, or `--rescue`, it is never called.
    """
    if not callable(save):
        raise TypeError(f"on_rescue() takes a function that is given a folder to save into, not {save!r}.")
    if not _own:  # It holds the script's globals, whose files Python must close in its usual order.
        multiprocessing.util.Finalize(None, _own.clear, exitpriority=-250)
    if save not in _own:
        _own.append(save)
    if rescuer.begin() and not savers:
        log.info("on_rescue: rolling copies are taken only between the steps of a torch optimizer")
    return save


def note_exit(stock: Callable[..., None]) -> Callable[..., None]:
    """Wrap `sys.exit`. Python tells nobody the code with which it ends."""
    state, finalizing = rescuer, sys.is_finalizing

    def exit(*code: object) -> None:
        if not finalizing():
            state.exit_begins(SystemExit(*code))
        stock(*code)

    return exit


class _Rescuer:
    def __init__(self) -> None:
        self.updates, self._rolling = Updates(), rolling.Rolling()
        self.rollouts = 0  # How many SB3 models are learning that say by themselves when an update is over.
        self.is_saved = False  # Nothing has been learned since the last rescue.
        self._has_begun = self._leads = self._has_failed = self._is_over = False
        self._folders: set[Path] = set()
        self._number, self._reason, self._outcome = 0, "", ""
        self._exit: tuple[int, SystemExit] | None = None  # The last `sys.exit`, and the script's place then.
        self._script: FrameType | None = None  # The outermost frame, until `run` says how the script ended.

    def begin(self, *, leads: bool = False) -> bool:
        """Watch this process's endings. A worker begins when it trains: most have nothing to save."""
        if not settings.rescue or this_process.is_starting:
            return False
        if leads or not self._has_begun:
            if get_backend("multiprocessing").is_importing_script():
                return False
            parent = this_process.recorder and this_process.recorder.parent_pid
            if not self._leads and (leads or parent != settings.rescue_run[0]):
                self._leads, name = True, f"{time.strftime('%Y-%m-%d_%H-%M-%S')}_{os.urandom(3).hex()}"
                settings.rescue_run = os.getpid(), name
            self._folders.add(Path(settings.rescue))
            if not self._has_begun:
                self._has_begun = True
                self._watch()
        return True

    def _watch(self) -> None:
        theirs, theirs_in_thread = sys.excepthook, threading.excepthook

        def hook(kind: Any, error: BaseException, frames: Any) -> None:
            if error is uncaught_error():  # A prompt goes on after an error.
                self.script_ended(error)
            theirs(kind, error, frames)

        def hook_in_thread(failure: threading.ExceptHookArgs) -> None:
            if (error := failure.exc_value) and not isinstance(error, SystemExit):
                self._has_failed = True
                if self.updates.thread == threading.get_ident():
                    self.rescue("the thread that trains", reason_of(error), error)
            theirs_in_thread(failure)

        threading.excepthook = hook_in_thread
        if this_process.recorder:
            recorder.when_formatted.append(self.script_ended)
        else:
            sys.excepthook = hook
            self._script = [*callers(sys._current_frames().get(threading.main_thread().ident or 0))][-1]
        # Off Windows, a signal is also how a healthy run ends its workers.
        if sys.platform == "win32" or not this_process.recorder:
            signals.before_being_ended(self.being_ended)
        signals.is_busy[:] = [self.updates.is_within_update]
        # The low priority comes last: after the workers' ends and reports, and after any advice.
        multiprocessing.util.Finalize(None, self._at_exit, exitpriority=-200)

    def before_step(self, optimizer: object) -> None:
        if self.begin():
            updates = self.updates
            updates.before_step(optimizer)
            is_due = not self.rollouts and self._rolling.is_due()
            if is_due or updates.hold_by < math.inf or signals.put_off:
                if updates.begins_update(optimizer, is_late=is_due and self._rolling.is_late()):
                    self.between_updates(is_due)
                elif time.monotonic() > updates.hold_by:
                    self.between_updates(False)
            self.is_saved = False
            if self._exit and threading.current_thread() is threading.main_thread():
                self._exit = None  # The program has caught it.

    def after_step(self, optimizer: object) -> None:
        if self._has_begun:
            self.updates.after_step(optimizer)
            if signals.put_off and not self.updates.is_within_update():
                signals.go_on()

    def between_updates(self, may_copy: bool = True) -> None:
        with self.updates.standing_still():
            signals.go_on()
            if may_copy and self._rolling.is_due():
                self._rolling.take(self._new_saving("rolling", None, is_last=False), _write)

    def learning_begins(self) -> None:
        self.is_saved, self._outcome = False, ""

    def exit_begins(self, error: SystemExit) -> None:
        frames = list(callers())
        if self._script is frames[-1]:
            self._exit = frames[-1].f_lasti, error
        # Whatever its code, an exit from a signal handler or an `except` block may cut the training short.
        handlers = [getattr(signal.getsignal(each), "__code__", None) for each in signal.valid_signals()]
        self._has_failed |= bool(sys.exc_info()[1]) or any(each.f_code in handlers for each in frames)

    def script_ended(self, error: BaseException | None) -> None:
        self._script = None
        if self._has_begun and error and not (isinstance(error, SystemExit) and error.code in (None, 0)):
            self._end(reason_of(error), error)

    def being_ended(self, reason: str) -> None:
        self._end(reason, None)
        if self._leads:
            self._say_last(again=False)

    def _end(self, reason: str, error: BaseException | None) -> None:
        with self.updates.held():  # A closed console comes from another thread, and fails the script too.
            if not self._is_over:
                self._has_failed, self._reason = True, reason
                if not self.is_saved:
                    self.rescue("learn()" if self.rollouts else "the run", reason, error)
                self._is_over = True

    def rescue(self, what: str, reason: str, error: BaseException | None, model: object = None) -> None:
        with self.updates.held():
            if self._is_over and self.is_saved:
                return
            saving = self._new_saving("rescue", error, is_last=model is None)
            saving.failed_model = model
            _write(saving)
            if saving.advice() and (saving.folder.exists() or not self._leads):
                saving.write_note()
            self.is_saved = bool(saving.advice())
            self._has_failed |= bool(saving.problems)
            if not (outcome := saving.outcome()):
                return
            if not saving.advice():
                outcome += f" So nothing was rescued to {settings.rescue}. Mend that before the next run."
            self._outcome = outcome
            if self._leads:
                _tell(f"{what} was ended by {reason}. {outcome}")
            else:
                log.info(f"{what} was ended by {reason} in this worker. {outcome}")
                where = f"What it had learned is in {settings.rescue}." if saving.advice() else outcome
                rolling.tell("worker", f"a worker that trains was ended by {reason}. {where}")

    def _new_saving(self, kind: str, error: BaseException | None, *, is_last: bool) -> Saving:
        assert settings.rescue
        who = f"{kind}_{settings.rescue_run[1]}_{'main' if self._leads else f'worker{os.getpid()}'}"
        self._number += 1
        while os.path.lexists(path := Path(settings.rescue, f"{who}_{self._number}")):
            self._number += 1  # An earlier worker had the same process id.
        frames = list(callers(sys._current_frames().get(self.updates.thread)))[::-1]
        for each in (error, error and error.__context__):  # The optimizer may be a variable of either.
            frames += [frame for frame, _ in traceback.walk_tb(each.__traceback__ if each else None)]
        return Saving(path, frames, is_rolling=kind == "rolling", is_last=is_last)

    def _of_this_run(self, kind: str, rest: str = "*") -> list[Path]:
        pattern = f"{kind}_{settings.rescue_run[1]}_{rest}"
        return [path for folder in self._folders for path in folder.glob(pattern)]

    def _at_exit(self) -> None:
        script, self._script = self._script, None  # Its globals must not outlive Python's own clean-up.
        # A script that has not run to its end has made an exit, or has replaced our hook.
        if script and not dis.opname[script.f_code.co_code[script.f_lasti]].startswith("RETURN"):
            place, last_exit = self._exit or (-1, None)
            self._has_failed |= place != script.f_lasti  # It may have been caught, so its 0 proves nothing.
            self.script_ended(uncaught_error() or last_exit)
        if not self._leads:
            return
        others = (each for each in threading.enumerate() if each is not threading.main_thread())
        if any(each.ident == self.updates.thread and not each.daemon for each in others):
            self._end("Ctrl-C", None)  # Nothing else ends Python's wait for that thread.
        with self.updates.held():  # A console's thread may be saving.
            # A notebook or a prompt keeps an error in `last_value`, and goes on.
            if not (self._has_failed or this_process.failed_workers or hasattr(sys, "last_value")):
                for path in rolling.remove(self._of_this_run("rolling"), min(settings.file_timeout, 5)):
                    _tell(f"the rolling copy {path} could not be removed. The run ended well, so delete it.")
            self._say_last()
            settings.rescue_every = 0  # A daemon thread may still be training.

    def _say_last(self, *, again: bool = True) -> None:
        """Say how to load the rescue, below the tracebacks. If there is none, name the next best."""
        ended = f"the run was ended by {self._reason}. " if self._reason else ""
        lines = [self._outcome] if self._outcome else []
        pattern = f"worker*/{NOTE}" if self.is_saved else f"*/{NOTE}"
        notes = [each for kind in _KINDS for each in self._of_this_run(kind, pattern)]
        if notes := [each for each in notes if each.parent.suffix != ".tmp"]:
            note = max(notes, key=os.path.getmtime)
            what = _KINDS[note.parent.name.partition("_")[0]]
            others = f", beside {len(notes) - 1} more" if notes[1:] else ""
            line = f"{ended}{what} is kept in {note.parent}{others}. {note.read_text('utf-8').strip()}"
            trains_here = self.is_saved and self.updates.thread
            lines.insert(0 if trains_here else len(lines), line)
        if not lines and (ended or (this_process.failed_workers and not self.updates.thread)):
            lines.append(
                f"{ended or 'a worker failed. '}Nothing was rescued to {settings.rescue}: {_NOTHING}"
            )
        for line in lines:
            if again or (line != self._outcome and log.is_first_time(line)):
                _tell(line)


rescuer = _Rescuer()
forks.at_fork(forks.ForkStage.TABLES, in_child=lambda: _Rescuer.__init__(rescuer))


def reason_of(error: BaseException) -> str:
    if isinstance(error, SystemExit):
        return f"sys.exit({error.code!r})"
    return "Ctrl-C" if isinstance(error, KeyboardInterrupt) else type(error).__name__


def _write(saving: Saving) -> None:
    """Write the most valuable first: after a closed console there are five seconds."""
    if len(rescuer.updates.optimizers()) > len(rescuer.updates.in_use(steps=10)) and gc.isenabled():
        gc.collect()  # What only a cycle holds, such as an earlier trial's agent, is not live.
    try:
        for library in sorted(savers):
            with saving.part(f"the state of {library}"):
                savers[library](saving)
        for save in list(_own):
            saving.call(save)
        for write in saving.later:
            write()
    finally:  # These lead back to `saving`, and such a cycle would keep the program's objects alive.
        saving.frames.clear()
        saving.later.clear()


def _tell(message: str) -> None:
    with suppress(OSError):  # The console may be gone. The log has been written first.
        log.tell(message)


def lead() -> None:
    """Begin in the process that is given the option. Warn of a bad folder now, not after a night."""
    rescuer.begin(leads=True)
    folder = Path(settings.rescue or "")
    nearest = next((each for each in (folder, *folder.parents) if os.path.lexists(each)), folder)
    if not (os.path.isdir(nearest) and os.access(nearest, os.W_OK)):
        problem = f"No model can be rescued to {folder}: {nearest} is not a folder that may be written to."
        log.warn(f"{problem} Give `rescue` another one.", RuntimeWarning)
