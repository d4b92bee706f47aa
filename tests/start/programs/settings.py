"""A module of settings, which `definitions.py` changes."""

PARAMETERS = {"rate": 1}


def read_parameters():
    return PARAMETERS
