import dice
import multiprocess

import winsafe_mp

winsafe_mp.install()
SCALE = 3


def scaled(value):
    return SCALE * value


with multiprocess.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
    print(len(set(pool.map(dice.roll, "ab", chunksize=1))), pool.map(scaled, [2]))
