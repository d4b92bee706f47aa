"""Print the bytes of many messages. With any argument, it calls `install()` first."""

import copyreg
import sys
import weakref
from multiprocessing.reduction import ForkingPickler

if sys.argv[1:]:
    import winsafe_mp

    winsafe_mp.install()


class Plain:
    pass


class Nested:
    def __reduce__(self):
        return bytes, (bytes(ForkingPickler.dumps("inner")),)


def show(value, *protocol):
    kept.append(ForkingPickler.dumps(value, *protocol))


kept, growing, plain = [], ["word"], Plain()
for value in growing, plain, [Nested(), growing], bytes(5000), None, growing:
    show(value)
    growing.append(len(kept))
show(growing, 2)
copyreg.pickle(Plain, lambda _: (str, ("copyreg",)))
show(plain)
ForkingPickler.register(Plain, lambda _: (str, ("registered",)))
show(plain)
freed = weakref.ref(plain)
del plain
print(freed(), *map(bytes, kept))
kept.clear()
