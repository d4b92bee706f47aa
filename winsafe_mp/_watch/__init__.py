"""Who holds which end of a pipe, when a wait is hopeless, and the order at exit."""
