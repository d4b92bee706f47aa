"""The kinds of value that the commands take. argparse puts these names in its "invalid ... value"."""

from __future__ import annotations

import os
from argparse import ArgumentTypeError

__all__ = ["count", "count_or_auto", "existing_path", "folder", "limit", "number", "seconds"]


def seconds(text: str) -> float:
    if not (value := float(text)) >= 0:
        raise ArgumentTypeError(f"must be zero or more seconds, not {text}")
    return value


def limit(text: str) -> float:
    if not (value := float(text)) > 0:
        raise ArgumentTypeError(f"must be more than zero seconds, not {text}")
    return value


def number(text: str, least: int = 0) -> int:
    if (value := int(text)) < least:
        raise ArgumentTypeError(f"must be {least} or more, not {text}")
    return value


def count(text: str) -> int:
    return number(text, least=1)


def count_or_auto(text: str) -> int | str:
    return text if text == "auto" else count(text)


def existing_path(text: str) -> str:
    if not os.path.exists(text):
        raise ArgumentTypeError(f"{os.path.abspath(text)} is not a folder or a file")
    return text


def folder(text: str) -> str:
    """Accept a folder, or a path where one can be made later."""
    if not text or (os.path.lexists(text) and not os.path.isdir(text)):
        raise ArgumentTypeError(f"{os.path.abspath(text) if text else repr(text)} is not a folder")
    return text
