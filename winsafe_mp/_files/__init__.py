"""File operations that survive other programs holding the file."""
