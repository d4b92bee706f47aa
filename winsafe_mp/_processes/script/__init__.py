"""How `__main__` reaches a worker."""
