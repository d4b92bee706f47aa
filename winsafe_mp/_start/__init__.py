"""How a worker starts: `plan` chooses the way, and `parent` and `child` each follow it.

The stock way: a start as multiprocessing makes it, in which the worker imports the script again.
Like a fork: a spawned worker is also sent the parent's globals, as a real fork would inherit them.
A snapshot: the pickles that carry those globals. `_state` makes and loads them.
A spare: a process that imports a worker's libraries ahead of time. A start without one is cold.
"""
