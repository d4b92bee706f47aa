import pytest

from winsafe_mp._processes.watch.verdict import Activity, Snapshot, Verdict, judge

FAR, OTHER, THIRD = (frozenset({token}) for token in (1, 2, 3))
WAIT, DIED, EOF = Verdict.WAIT, Verdict.DIED, Verdict.EOF
BLOCKED_HOLDER = Activity(blocked=FAR | OTHER, awaited=OTHER, stuck=True)
UNRELATED = Activity(running=THIRD, busy=True)
FAILED = {"failed": True}

TABLE = {
    "the only holder failed": (FAILED, DIED),
    "the only holder ended cleanly": ({}, EOF),
    "a holder runs": ({**FAILED, "children": (Activity(running=FAR),)}, WAIT),
    "a thread here can reach the end": ({**FAILED, "here": Activity(running=FAR)}, WAIT),
    "an unknown process may hold it": ({**FAILED, "unseen": FAR}, WAIT),
    "an unrelated thread and child run": ({**FAILED, "here": UNRELATED, "children": (UNRELATED,)}, DIED),
    "with no failure, that thread may do the work": ({"here": UNRELATED}, WAIT),
    "with no failure, an unrelated child runs": ({"children": (UNRELATED,)}, EOF),
    "the surviving holder is blocked": ({**FAILED, "children": (BLOCKED_HOLDER,)}, DIED),
    "a holder is blocked, and nothing failed": ({"children": (BLOCKED_HOLDER,)}, WAIT),
    "a running child can wake it": ({**FAILED, "children": (BLOCKED_HOLDER, Activity(running=OTHER))}, WAIT),
    "an unknown process can wake it": ({**FAILED, "children": (BLOCKED_HOLDER,), "unseen": OTHER}, WAIT),
    "a chain can wake it": (
        {**FAILED, "children": (BLOCKED_HOLDER, Activity(blocked=OTHER, awaited=THIRD), UNRELATED)},
        WAIT,
    ),
    "a timed call may go on to wake it": ({**FAILED, "timed": True, "children": (BLOCKED_HOLDER,)}, WAIT),
    "a timed call, and no holder is left": ({**FAILED, "timed": True}, DIED),
    "a timed call, and no failure": ({"timed": True}, WAIT),
    "a stock queue after a failure": ({**FAILED, "patient": True}, DIED),
    "a stock queue with no failure": ({"patient": True}, WAIT),
    "a daemon thread on a stock queue": ({**FAILED, "patient": True, "daemon": True}, WAIT),
    "a daemon thread on a pipe, after a failure": ({**FAILED, "daemon": True}, DIED),
    "a daemon thread on a pipe, with no failure": ({"daemon": True}, WAIT),
}


@pytest.mark.parametrize(("facts", "verdict"), TABLE.values(), ids=TABLE)
def test_the_verdict(facts, verdict):
    assert judge(Snapshot(FAR, **facts)) is verdict
