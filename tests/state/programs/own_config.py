import argparse
import functools

args, registry, loaded = argparse.Namespace(lr=1), {}, None


def load():
    global loaded
    loaded = {"size": 3}


def reward(scale=1):
    return scale


@functools.cache
def first_seen(key):
    return len(registry)


class Env:
    bonus = 0

    def __init_subclass__(cls):
        registry[cls.__name__] = cls
