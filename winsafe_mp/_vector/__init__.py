"""One pool of env workers, behind both vector-env adapters.

There are no pipes. The parent and a worker share a few words and a mailbox (`channel`), wake each
other with a pair of bells (`bells`), and exchange arrays in place (`buffers`). A step costs one
wake-up each way per worker. `crew` owns the processes, `pool` the protocol, `worker` the loop in the
child, and `flavors` what SB3 and Gymnasium each do around `env.step`.

A worker imports `worker` and what that imports, so none of those may import torch or SB3.
"""
