import atexit
import multiprocessing

import winsafe_mp

winsafe_mp.install()
atexit.register(print, "parent")
worker = multiprocessing.get_context("fork").Process(target=atexit.register, args=(print, "child"))
worker.start()
worker.join()
