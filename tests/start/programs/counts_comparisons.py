import functools
import multiprocessing as mp
from concurrent.futures import ProcessPoolExecutor

from winsafe_mp._state.differences import comparison

FIRST, SECOND, looks, look = 1, 1, [], comparison.look_at


def set_up():
    comparison.look_at = lambda work: looks.append(0) or look(work)


def first(_):
    return FIRST and len(looks)


def second(_, more):
    return SECOND and len(looks)


if __name__ == "__main__":
    FIRST = SECOND = 2
    context = mp.get_context("spawn")
    with context.Pool(1, set_up) as pool, ProcessPoolExecutor(1, context, set_up) as executor:
        for each in pool, executor:
            print(*{*each.map(first, "abcd")}, *{*each.map(functools.partial(second, 0), "abcd")})
