"""How a worker starts: `plan` chooses the way, and `parent` and `child` each follow it."""
