"""Who holds which end of a pipe, when a wait is hopeless, and the order at exit.

An end: one side of a pipe or queue, or a lock. Its far end is the other side; a lock is its own.
A token: the number by which a parent and its children name an end.
A holder: a worker that was given an end.
A tick: one short wait of a blocked call, after which it checks the workers and waits again.
Hopeless: proved to be a wait that no thread of any process can end.
A survey: one round of asking every process what its threads do.
A feeder: the thread that sends queued items.
"""
