import multiprocessing
import time

context = multiprocessing.get_context("fork")
near, far = context.Pipe()
context.Process(target=lambda link: link.recv() / 0, args=(far,)).start()
context.Process(target=time.sleep, args=(1,)).start()
far.close()
near.send(1)
near.recv()
