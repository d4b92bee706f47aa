import pytest

from winsafe_mp._watch.activity import Activity
from winsafe_mp._watch.verdict import Situation, Verdict, judge

FAR, OTHER, THIRD = (frozenset({token}) for token in (1, 2, 3))
WAIT, DIED, EOF = Verdict.WAIT, Verdict.DIED, Verdict.EOF
BLOCKED_HOLDER = Activity(holds=FAR | OTHER, awaited=OTHER, stuck=True)
FAILED = {"failed": True}


def running(holds):
    return Activity(holds=holds, running=("a thread",))


TABLE = {
    "the only holder failed": (FAILED, DIED),
    "the only holder ended cleanly": ({}, EOF),
    "a holder runs": ({**FAILED, "children": (running(FAR),)}, WAIT),
    "a holder has passed it on": ({**FAILED, "children": (Activity(passed_on=FAR),)}, WAIT),
    "a thread here runs, whatever it holds": ({**FAILED, "here": running(THIRD)}, WAIT),
    "a thread here can be woken": (
        {**FAILED, "here": Activity(awaited=THIRD), "children": (running(THIRD),)},
        WAIT,
    ),
    "an unknown process may hold it": ({**FAILED, "unseen": FAR}, WAIT),
    "an unrelated child runs": ({**FAILED, "children": (running(THIRD),)}, DIED),
    "with no failure, an unrelated child runs": ({"children": (running(THIRD),)}, EOF),
    "the surviving holder is blocked": ({**FAILED, "children": (BLOCKED_HOLDER,)}, DIED),
    "a holder is blocked, and nothing failed": ({"children": (BLOCKED_HOLDER,), "still_held": True}, WAIT),
    "a running child can wake it": ({**FAILED, "children": (BLOCKED_HOLDER, running(OTHER))}, WAIT),
    "an unknown process can wake it": ({**FAILED, "children": (BLOCKED_HOLDER,), "unseen": OTHER}, WAIT),
    "a chain can wake it": (
        {**FAILED, "children": (BLOCKED_HOLDER, Activity(holds=OTHER, awaited=THIRD), running(THIRD))},
        WAIT,
    ),
    "a timed call may go on to wake it": ({**FAILED, "timed": True, "still_held": True}, WAIT),
    "a timed call, and no holder is left": ({**FAILED, "timed": True}, DIED),
    "a timed call, and no failure": ({"timed": True}, WAIT),
    "a stock queue after a failure": ({**FAILED, "needs_failure": True}, DIED),
    "a stock queue with no failure": ({"needs_failure": True}, WAIT),
    "a daemon thread on a stock queue": ({**FAILED, "needs_failure": True, "daemon": True}, WAIT),
    "a daemon thread on a pipe, after a failure": ({**FAILED, "daemon": True}, DIED),
    "a daemon thread on a pipe, with no failure": ({"daemon": True}, WAIT),
}


@pytest.mark.parametrize(("facts", "verdict"), TABLE.values(), ids=TABLE)
def test_the_verdict(facts, verdict):
    assert judge(Situation(FAR, **facts)) is verdict
