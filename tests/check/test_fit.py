"""A misfit is a failure exactly where Gymnasium's shared memory, which our vector envs follow, refuses it."""

import numpy as np
import pytest

from winsafe_mp._check.fit import misfits

gym = pytest.importorskip("gymnasium")

BOX = gym.spaces.Box(0, 1, (4,), np.float32)
GOOD = np.zeros(4, np.float32)
DICT, TUPLE = gym.spaces.Dict(a=BOX, b=gym.spaces.Discrete(2)), gym.spaces.Tuple([BOX, BOX])


@pytest.mark.parametrize(
    ("space", "value", "words"),
    [
        (BOX, GOOD, None),
        (DICT, {"a": GOOD, "b": 1}, None),
        (BOX, GOOD[:3], "shape (3,)"),
        (BOX, GOOD.reshape(2, 2), "shape (2, 2)"),
        (BOX, np.zeros(4), "is float64"),
        (BOX, GOOD + 2, "outside its space"),
        (BOX, {"a": GOOD}, "cannot become float32"),
        (DICT, {"a": GOOD}, "no ['b']"),
        (DICT, GOOD, "no ['a']"),
        (DICT, {"a": GOOD, "b": 2}, "obs['b']"),
        (DICT, {"a": GOOD, "b": 1, "c": 0}, "3 parts"),
        (TUPLE, (GOOD,), "no [1]"),
        (TUPLE, (GOOD, GOOD[:2]), "obs[1]"),
    ],
)
def test_a_misfit(space, value, words):
    memory = gym.vector.utils.create_shared_memory(space, 1)
    try:
        gym.vector.utils.write_to_shared_memory(space, 0, value, memory)
    except (LookupError, TypeError, ValueError):
        refused = True
    else:
        # Gymnasium 1.0 keeps old data for the parts that a tuple lacks. Later ones refuse it, as ours do.
        refused = space is TUPLE and len(value) != len(space)
    found = [(words in str(each.fault), each.rejected) for each in misfits("obs", value, space)]
    assert found == ([(True, refused)] if words else [])
