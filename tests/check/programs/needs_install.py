"""A factory and a result that plain pickle refuses, checked before and after `install()`."""

import winsafe_mp
from tests.check.programs.factories import Toy


class Chatty(Toy):
    def reset(self):
        return 0, {"schedule": lambda: 1}


if __name__ == "__main__":
    try:
        winsafe_mp.check_factory(lambda: Chatty(), pickler="pickle")
    except winsafe_mp.FactoryError as error:
        print(error.stage, error.faults[0].fix)
    winsafe_mp.install()
    print(winsafe_mp.check_factory(lambda: Chatty(), pickler="pickle"))
