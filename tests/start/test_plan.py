"""Which way a worker starts, for each kind of worker and of script."""

import itertools

import pytest

from winsafe_mp._start.plan import Facts, make_plan

NO_GUARD = {"unguarded": "no guard", "guard_is_known": False}
NOTEBOOK = {"has_file": False, "has_source": False}
ASKED, ENVS, MANAGER, TRIAL = {"fork_is_asked": True}, *({"role": x} for x in ("envs", "manager", "trial"))

# The facts; then why it starts like a fork, how it gets the parent's state, and who imports the script.
WAYS = [
    ({}, "", "by name", "by spawn"),
    ({"method": "forkserver"}, "", "by name", "by spawn"),
    ({"guard_is_known": False}, "", "by name", "by spawn"),
    ({"has_effects": True, "is_own_class": True}, "", "by name", "by spawn"),
    (NOTEBOOK, "", "by name", "impossible"),
    ({"method": "fork"} | NO_GUARD | ASKED, "", "inherited", "needless"),
    (NO_GUARD, "no guard", "snapshot", "impossible"),
    ({"obstacle": "a lambda"}, "a lambda", "snapshot", "read-only"),
    (NOTEBOOK | {"obstacle": "a def"}, "a def", "snapshot", "impossible"),
    (ASKED, "that is asked for", "snapshot", "read-only"),
    (ASKED | {"has_source": False}, "that is asked for", "snapshot", "by spawn"),
    (ASKED | {"guard_is_known": False}, "that is asked for", "snapshot", "impossible"),
    ({"parent_is_like_fork": True}, "that is asked for", "snapshot", "read-only"),
    (
        {"parent_is_like_fork": True, "parent_lacks_script": True},
        "that is asked for",
        "snapshot",
        "impossible",
    ),
    (MANAGER, "", "by name", "by spawn"),
    (MANAGER | NO_GUARD, "no guard", "when needed", "impossible"),
    (MANAGER | ASKED | {"obstacle": "an own class"}, "that is asked for", "snapshot", "read-only"),
    (MANAGER | {"obstacle": "a lambda"}, "a lambda", "snapshot", "read-only"),
    (ENVS, "", "by message", "needless"),
    (ENVS | {"has_effects": True}, "", "by message", "by spawn"),
    (ENVS | {"import_main": True}, "", "by message", "by spawn"),
    (ENVS | NOTEBOOK | {"import_main": True}, "", "by message", "impossible"),
    (ENVS | NO_GUARD | {"import_main": True}, "no guard", "by message", "impossible"),
    (ENVS | ASKED, "that is asked for", "by message", "needless"),
    (ENVS | ASKED | {"has_effects": True}, "that is asked for", "by message", "read-only"),
    (ENVS | {"method": "fork"}, "", "inherited", "needless"),
    (TRIAL | ASKED, "", "none", "by spawn"),
    (TRIAL | NO_GUARD, "", "none", "impossible"),
    (TRIAL | NO_GUARD | {"import_main": True}, "", "none", "by spawn"),
]
DETAILS = [
    ({}, "outlives_parent_by", None),
    ({"is_daemon": True}, "outlives_parent_by", 5),
    ({"parent_runs_env": True}, "outlives_parent_by", 0),
    ({"parent_runs_env": True, "is_daemon": True}, "outlives_parent_by", 0),
    ({"is_daemon": True, "own_server": True}, "outlives_parent_by", None),
    ({}, "threads", None),
    (ENVS, "threads", 1),
    (ENVS | {"threads_are_set": True}, "threads", None),
    (ENVS | {"threads_are_set": True, "worker_threads": 3}, "threads", 3),
    ({}, "may_be_spare", True),
    ({"method": "forkserver"}, "may_be_spare", False),
    ({"own_server": True}, "may_be_spare", False),
    (NO_GUARD, "shares_tensors", False),
    (NO_GUARD | {"is_own_class": True}, "shares_tensors", True),
    (ASKED | {"is_own_class": True}, "shares_tensors", False),
]


@pytest.mark.parametrize(("facts", "why", "state", "script"), WAYS)
def test_the_way(facts, why, state, script):
    plan = make_plan(Facts(**facts))
    assert (plan.like_fork, plan.state, plan.script) == (why, state, script)


@pytest.mark.parametrize(("facts", "field", "expected"), DETAILS)
def test_the_details(facts, field, expected):
    assert getattr(make_plan(Facts(**facts)), field) == expected


@pytest.mark.parametrize("role", ["process", "manager", "envs"])
def test_no_doubt_alone_makes_a_start_like_a_fork_and_no_unguarded_script_is_imported(role):
    switches = [name for name, default in Facts._field_defaults.items() if isinstance(default, bool)]
    for values in itertools.product((False, True), repeat=len(switches)):
        facts = Facts(role=role, **dict(zip(switches, values, strict=True)))
        assert bool(make_plan(facts).like_fork) == (facts.fork_is_asked or facts.parent_is_like_fork)
        assert make_plan(facts._replace(unguarded="no guard")).script == "impossible"
