"""One pool of env workers, behind both vector-env adapters.

There are no pipes. The parent and a worker share a few words and a mailbox (`control`), wake each
other (`wakeup`), and exchange arrays in place (`buffers`). A step costs one wake-up each way per
worker. `group` owns the processes, `env_pool` the protocol, `worker` the loop in the child, and
`env_runners` what SB3 and Gymnasium each do around `env.step`.

A worker imports `worker` and what that imports, so none of those may import torch or SB3.
"""
