"""Everything that touches private names of `multiprocessing`, or of its fork `multiprocess`.

Hooks replace methods, not names, so that earlier imports are covered. They do nothing for a process
unless `install()` was called or it is one of our own classes. A part of CPython that does not look
as expected is left alone, with a warning.
"""
