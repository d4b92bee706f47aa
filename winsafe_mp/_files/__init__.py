"""File operations that survive other programs holding the file.

A hold: another program has a file open, so that Windows refuses to write, rename or delete it.
Droppable: a write that may be skipped while its file is held.
A stage: a temporary folder to write in.
The sweep: the removal of temporary files that dead processes have left.
"""
