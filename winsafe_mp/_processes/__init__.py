"""The public `Process`, `Pipe`, `Queue`, `get_context` and `shutdown`."""
