"""Pickle what plain `pickle` cannot, and find the object at fault when nothing can.

A recipe: what `__reduce__` returns.
A definition: a function or a class.
By value: as a copy of a definition's code and attributes, and not as its name.
A stand-in: replaces an object that cannot be sent, and raises an error on any use.
"""
