"""Choose how a worker starts. This is a pure function of facts, so a table can test it."""

from __future__ import annotations

from typing import Literal, NamedTuple

from .._base.timer import CLEANUP_SECONDS


class Facts(NamedTuple):
    """What is known about one process that is to be started, and about the script.

    Attributes:
        method: The start method of multiprocessing. On Windows it is always "spawn".
        role: A process of the program's, the server of a `Manager`, a vector env's worker, or the trial
            worker of `check` that must start as it would without `install()`.
        fork_is_asked: By the option `like_fork`, or by the start method "fork" on Windows.
        parent_is_like_fork: This process has itself started like a fork, so no import gives its state.
        is_own_class: It is our `Process`, and not the stock one.
        has_file: The script has a file that the stock spawn would import. A notebook has none.
        has_source: We can read the script's source.
        unguarded: Why an import of the script is certain to start workers again. Empty if it is not.
        guard_is_known: It is plain that an import does not get to the line that is running.
        parent_lacks_script: This process is a worker that has not imported the script.
        has_effects: A top-level statement of the script may change other modules (`_state.allow_list`).
        import_main: The caller wants the script imported in any case.
        obstacle: Why the stock pickle of the process will not do. Empty until that has been tried.
        parent_runs_env: This process runs an env, so whatever it starts must end with it.
        own_server: The vector envs' fork server creates the process, and ends it.
        worker_threads: The option of that name.
        threads_are_set: The environment says how many threads BLAS may use.
    """

    method: str = "spawn"
    role: Literal["process", "manager", "envs", "trial"] = "process"
    fork_is_asked: bool = False
    parent_is_like_fork: bool = False
    is_own_class: bool = False
    has_file: bool = True
    has_source: bool = True
    unguarded: str = ""
    guard_is_known: bool = True
    parent_lacks_script: bool = False
    has_effects: bool = False
    import_main: bool = False
    obstacle: str = ""
    is_daemon: bool = False
    parent_runs_env: bool = False
    own_server: bool = False
    worker_threads: int | None = None
    threads_are_set: bool = False


class Plan(NamedTuple):
    """What the parent and the child each do.

    Attributes:
        like_fork: Why the worker gets the globals of all the program's modules. Empty if it does not.
        state: How it gets what it has of the parent's state.
            "inherited": by a real fork.
            "snapshot": in one pickle with the process.
            "by name": it compares checksums, and asks for a function or class that its import lacks.
            "when needed": it asks for a snapshot when a message first names one of the program's modules.
            "by message": the vector env sends a snapshot once the worker runs.
            "none": it gets the stock pickle, and no more.
        script: How the worker imports the script: "by spawn", or "read-only", which changes nothing outside.
            If that import is "needless" or "impossible", the worker is sent the parts that it needs.
        shares_tensors: In a snapshot, the tensors among its arguments are shared, as the stock way does.
        threads: The most threads that BLAS and OpenMP may use in it.
        outlives_parent_by: The seconds after its parent's end at which it is killed, if it is.
        may_be_spare: A process that was created ahead of time may become this worker.
    """

    method: str
    like_fork: str
    state: Literal["inherited", "snapshot", "by name", "when needed", "by message", "none"]
    script: Literal["by spawn", "read-only", "needless", "impossible"]
    shares_tensors: bool = False
    threads: int | None = None
    outlives_parent_by: int | None = None
    may_be_spare: bool = False


def make_plan(facts: Facts) -> Plan:
    # An env's child dies at once with its parent: a rebuilt env may need what it held, such as a port.
    seconds = 0 if facts.parent_runs_env else CLEANUP_SECONDS if facts.is_daemon else None
    return _way(facts)._replace(
        threads=facts.worker_threads or (1 if facts.role == "envs" and not facts.threads_are_set else None),
        outlives_parent_by=None if facts.own_server else seconds,
        may_be_spare=facts.method == "spawn" and not facts.own_server,
    )


def _way(facts: Facts) -> Plan:
    """Choose the way to start: like a fork only if asked for, or if the stock start is sure to fail."""
    method, is_importable = facts.method, facts.has_file and not facts.unguarded
    is_asked = facts.fork_is_asked or facts.parent_is_like_fork
    why = facts.unguarded or ("that is asked for" if is_asked else facts.obstacle)
    if method == "fork":
        return Plan(method, "", "inherited", "needless")
    if facts.role == "trial":
        return Plan(method, "", "none", "by spawn" if is_importable or facts.import_main else "impossible")
    if facts.role != "envs" and not why:
        return Plan(method, "", "by name", "by spawn" if is_importable else "impossible")
    if facts.role == "manager" and not facts.obstacle:  # Most servers only ever hold lists and dicts.
        return Plan(method, why, "when needed", "impossible")

    plan = Plan(method, why, "by message" if facts.role == "envs" else "snapshot", "by spawn")
    plan = plan._replace(shares_tensors=facts.is_own_class and not facts.fork_is_asked)
    if not is_importable or facts.parent_lacks_script or (why and not facts.guard_is_known):
        return plan._replace(script="impossible")
    if facts.role == "envs" and not (facts.import_main or facts.has_effects):
        return plan._replace(script="needless")
    return plan._replace(script="read-only") if why and facts.has_source else plan
