"""How `__main__` reaches a worker.

A process has one `__main__`. The script's definitions reach it once, at its start, and from then on
messages name them, as with the stock classes.

- `guard` and `source` tell whether a worker can import the script, and `effects` what that would do.
- `plan` decides whether it does, and which globals are sent.
- `snapshot` pickles those in the parent, and `restore` binds them in the worker.
- `inherited`, `env_ids` and `loggers` carry what plain pickling would lose.

Nothing is imported here: a plain guarded start needs only `guard`.
"""
