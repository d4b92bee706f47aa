"""Compare an observation with its space, as the vector envs will."""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from .._base.errors import Fault

_AGREE = "Change the observation or `observation_space`, so that the two agree."


class Misfit(NamedTuple):
    fault: Fault
    rejected: bool  # The vector envs cannot store it in the array that they make from the space.


def misfits(path: str, value: Any, space: Any) -> Iterator[Misfit]:
    """Yield each way in which `value` does not fit `space`. Class names are used, so old gym works too."""
    kinds = {kind.__name__ for kind in type(space).__mro__}
    if kinds & {"Dict", "Tuple"}:
        parts = dict(space.spaces.items() if "Dict" in kinds else enumerate(space.spaces))
        for key, part in parts.items():
            try:
                inner = value[key]
            except (LookupError, TypeError):
                problem = f"is a {type(value).__name__} with no [{key!r}], which its space has."
                yield Misfit(Fault(path, problem, _AGREE), True)
                return
            yield from misfits(f"{path}[{key!r}]", inner, part)
        if len(value) > len(parts):
            problem = f"has {len(value)} parts, but its space has {len(parts)}."
            yield Misfit(Fault(path, problem, _AGREE), not isinstance(value, Mapping))
    elif kinds & {"Box", "Discrete", "MultiBinary", "MultiDiscrete"}:
        if found := _array_misfit(value, space):
            yield Misfit(Fault(path, *found[:2]), found[2])
    elif "Space" in kinds and not _contains(space, value):
        yield Misfit(Fault(path, f"is not in its space, {space}.", _AGREE), False)


def _array_misfit(value: Any, space: Any) -> tuple[str, str, bool] | None:
    import numpy as np

    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # About the cast, which is reported below.
            array = np.asarray(value, dtype=space.dtype)
    except (TypeError, ValueError, OverflowError) as error:
        return f"is a {type(value).__name__}, which cannot become {space.dtype} ({error}).", _AGREE, True
    if array.shape != tuple(space.shape):
        problem = f"has the shape {array.shape}, but its space has {tuple(space.shape)}."
        return problem, _AGREE, array.size not in (1, math.prod(space.shape))
    if _contains(space, value):
        return None
    if _contains(space, array):
        kind = getattr(value, "dtype", type(value).__name__)
        fix = f"Convert it: np.asarray(observation, dtype=np.{space.dtype})."
        return f"is {kind}, but its space has {space.dtype}.", fix, False
    problem = f"has values from {array.min()} to {array.max()}, which are outside its space, {space}."
    return problem, "Widen the space, or clip the observation.", False


def _contains(space: Any, value: Any) -> bool:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Gymnasium warns of the same mismatch that we report.
        try:
            return bool(space.contains(value))
        except NotImplementedError:  # A custom space that cannot tell.
            return True
