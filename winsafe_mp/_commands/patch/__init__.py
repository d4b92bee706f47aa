"""Edit a checkout of PokemonRedExperiments, or of a fork, so that it uses this library."""
