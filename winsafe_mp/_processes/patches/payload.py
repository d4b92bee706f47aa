"""What a child that is not forked is sent: its share of the script, and its process object."""

from __future__ import annotations

import io
from collections.abc import Callable
from typing import Any

from .backend import Backend
from .options import Options

__all__ = ["build_payload"]


def build_payload(
    backend: Backend,
    process: Any,
    method: str,
    options: Options,
    preparation: dict[str, Any],
    dump: Callable[..., None],
) -> bytes:
    """Return the pickle of `process`. The child applies `preparation`, which may be changed here, first."""
    if not options.import_main:
        preparation.pop("init_main_from_name", None)
        preparation.pop("init_main_from_path", None)
    try:
        if options.pickler:
            return options.pickler(process)
        payload = io.BytesIO()
        dump(process, payload)
        return payload.getvalue()
    except Exception as error:
        pickler = "cloudpickle" if options.pickler else backend.pickler
        backend.explain(error, _named_parts(process), pickler, at_start=True)
        raise


def _named_parts(process: Any) -> list[tuple[str, object]]:
    """Name what a process carries as its creator would."""
    from ..._pickling.locate import name_of

    state, kind = dict(vars(process)), type(process)
    target = state.pop("_target", None)
    parts = [
        (name_of(target), target),
        ("args", state.pop("_args", ())),
        ("kwargs", state.pop("_kwargs", {})),
    ]
    return [
        *parts,
        (kind.__name__, kind),
        *((f"{kind.__name__}.{name}", each) for name, each in state.items()),
    ]
