"""A name that the patches for pipes need is gone from multiprocessing."""

import multiprocessing.connection
import os

import winsafe_mp

delattr(multiprocessing.connection, "reduce_pipe_connection" if os.name == "nt" else "reduce_connection")
winsafe_mp.install()
near, far = multiprocessing.Pipe()
far.send("works")
print(near.recv())
