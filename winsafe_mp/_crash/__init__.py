"""How a child records its failure, and how its parent reads and prints it.

A report: the temporary file that a child and its parent share. A record in it is one entry.
A worker's record: the parent's `Worker` object for it.
A screen: whatever a process's stderr writes to.
"""
