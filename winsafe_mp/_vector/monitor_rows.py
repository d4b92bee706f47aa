"""Keep a rebuilt env's `Monitor` from opening its CSV file anew, which would erase the earlier episodes."""

from __future__ import annotations

import importlib.util
import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def keeping_monitor_rows() -> Iterator[None]:
    """In this block, a new `Monitor` continues a file that has a header, with times that follow on."""
    if not importlib.util.find_spec("stable_baselines3"):
        yield
        return
    writer = importlib.import_module("stable_baselines3.common.monitor").ResultsWriter
    stock = writer.__init__

    def continuing(
        self: Any,
        filename: str = "",
        header: Any = None,
        extra_keys: Any = (),
        override_existing: bool = True,
    ) -> None:
        stock(self, filename, header, extra_keys, override_existing=False)
        with open(self.file_handler.name, "rb") as file:
            first_line = file.readline()
        if not first_line.startswith(b"#"):
            self.close()
            stock(self, filename, header, extra_keys, override_existing)
        elif (began := json.loads(first_line[1:]).get("t_start")) and header and "t_start" in header:
            later, write_row = header["t_start"] - began, self.write_row
            self.write_row = lambda row: write_row({**row, "t": round(row["t"] + later, 6)})

    writer.__init__ = continuing
    try:
        yield
    finally:
        writer.__init__ = stock
