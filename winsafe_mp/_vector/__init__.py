"""One pool of env workers, behind both vector-env adapters.

There are no pipes. The parent and a worker share a few words and a mailbox (`control`), wake each
other (`wakeup`), and exchange arrays in place (`buffers`). A step costs one wake-up each way per
worker.

In the parent, `env_pool` makes the calls, `restarts` rebuilds what fails, `messenger` turns calls into
messages, and `group` owns the processes. In the child, `worker` is the loop, and `env_runners` does what
SB3 and Gymnasium each do around `env.step`, and stores what comes out.

A worker imports `worker` and what that imports, so none of those may import torch or SB3.

A word: one shared integer.
An order: the value in a word that tells a worker what to do next.
A slot: room for one batch of observations.
A leaf: one array of a nested space.
A form: an info's fields.
A lost worker: one whose process has died, hung or failed to start.
"""
