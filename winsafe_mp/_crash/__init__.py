"""How a child records its failure, and how its parent reads and prints it."""
