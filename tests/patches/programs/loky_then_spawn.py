"""joblib's workers do not import the script, so starting them outside the guard says nothing about it."""

import multiprocessing

from cached_table import table

table()  # A worker's import finds the result in the cache.
SET_BY = "the import"


def work():
    print(SET_BY)


if __name__ == "__main__":
    SET_BY = "the guard"
    multiprocessing.get_context("spawn").Process(target=work).start()
