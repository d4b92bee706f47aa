"""Let a worker use SB3's env wrappers without importing the rest of SB3, and with it torch.

`make_vec_env` puts `Monitor` in every factory. It needs only Gymnasium, but the packages above it import
everything. Here those packages are placeholders, and the first use of anything else imports the real ones.
"""

from __future__ import annotations

import importlib
import re
import sys
from importlib.machinery import ModuleSpec, SourceFileLoader
from types import ModuleType
from typing import Any

from .._base import log
from .._base.import_hook import add_hook, remove_hook

_TOP = "stable_baselines3"
# Each placeholder, with the names that it gives without an import. Those are used only in annotations.
_PLACEHOLDERS = {
    _TOP: (),
    f"{_TOP}.common": (),
    f"{_TOP}.common.vec_env": (),
    f"{_TOP}.common.type_aliases": ("AtariResetReturn", "AtariStepReturn"),
}
_LIGHT = {f"{_TOP}.common.{name}" for name in ("monitor", "atari_wrappers", "vec_env.patch_gym")}
_HARMLESS_IMPORT = f"from {_TOP}.common.type_aliases import AtariResetReturn, AtariStepReturn"


def defer_sb3() -> None:
    if _TOP not in sys.modules:
        add_hook(_defer, lambda name: name.partition(".")[0] == _TOP)


def _import_for_real(name: str) -> ModuleType:
    """Drop the placeholders, so that SB3 is imported in its usual order, and then import `name`."""
    if remove_hook(_defer):
        log.info(f"this worker imports all of {_TOP}, because it uses {name}")
        for each in _PLACEHOLDERS:
            sys.modules.pop(each, None)
        importlib.import_module(_TOP)
        for each in _LIGHT & sys.modules.keys():  # These stay, so that there is only one `Monitor`.
            package, _, child = each.rpartition(".")
            setattr(importlib.import_module(package), child, sys.modules[each])
    return importlib.import_module(name)


class _Placeholder(ModuleType):
    """An empty SB3 package. The first real use imports SB3, and is passed on to the real module."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") and name not in ("__all__", "__version__"):  # Tools ask every module.
            raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")
        if (child := f"{self.__name__}.{name}") in _LIGHT or child in _PLACEHOLDERS:
            return importlib.import_module(child)
        return getattr(_import_for_real(self.__name__), name)

    def __setattr__(self, name: str, value: Any) -> None:
        # The import of a submodule assigns it here. Any other assignment is a real use of SB3.
        if sys.modules.get(f"{self.__name__}.{name}", self) is not value:
            setattr(_import_for_real(self.__name__), name, value)

    def __dir__(self) -> list[str]:
        return dir(_import_for_real(self.__name__))


class _DeferringLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        if (names := _PLACEHOLDERS.get(self.name)) is not None:
            vars(module).update(dict.fromkeys(names, Any))
            module.__class__ = _Placeholder
        else:
            del sys.modules[self.name]  # The import goes on with whatever takes this place.
            _import_for_real(self.name)


def _defer(name: str, spec: ModuleSpec | None) -> ModuleSpec | None:
    is_deferred = name == _TOP or type(sys.modules.get(_TOP)) is _Placeholder
    if not (is_deferred and spec and isinstance(spec.loader, SourceFileLoader)):
        return None
    if name in _LIGHT:
        source = spec.loader.get_source(name) or ""
        if set(re.findall(rf"^ *((?:from|import) (?:{_TOP}|\.).*)", source, re.M)) <= {_HARMLESS_IMPORT}:
            return None
    spec.loader = _DeferringLoader(name, spec.origin or "")
    return spec
