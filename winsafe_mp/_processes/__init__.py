"""Processes, pipes and queues that end with one clear error or none.

How a failure travels
---------------------
1. `patches.launch` gives each child a report (`crash.report`): a file that both sides have open.
2. In the child, `crash.recorder` writes the traceback there, and `faulthandler` a native crash's stack.
3. In the parent, `crash.record` keeps one record per child, and `watch.peers` notes which children hold
   which end of a pipe. A pipe that breaks is explained at once. But a dead child's end can stay open
   elsewhere, so a blocked call (`watch.wait`) also wakes on every tick, and looks for proof that it is
   hopeless (`watch.verdict`).
4. The call raises `WorkerDied`. If Python does not print that soon, `crash.printing` prints the report.

The order at exit
-----------------
1. Threads end and `atexit` hooks run, while queues and workers still work.
2. Workers that are handling Ctrl-C get time for their `finally` blocks, and those that use a Manager
   finish ahead of it (`watch.exit`).
3. multiprocessing closes queues, terminates daemon workers and joins the others. One that is proved to
   wait for something that cannot come is told so (`watch.wait`).
4. Reports that nobody has seen are printed.
5. `__del__` methods run. Their messages to workers that step 3 ended are logged, not raised.
"""
