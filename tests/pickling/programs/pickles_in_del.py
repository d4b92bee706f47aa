import gc
import sys
from multiprocessing.reduction import ForkingPickler


class Env:
    def __del__(self):
        print(ForkingPickler.loads(ForkingPickler.dumps("close")))


ForkingPickler.dumps("step")
if "before" in sys.argv:
    gc.collect()
env = Env()
env.itself = env
if "after" in sys.argv:
    gc.collect()
