"""Pickle what plain `pickle` cannot, and find the object at fault when nothing can."""
