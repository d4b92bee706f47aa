"""What the rescue saves of torch: each optimizer, and the outermost modules that hold its parameters."""

from __future__ import annotations

import gc
import re
import sys
from collections import OrderedDict, deque
from collections.abc import Callable, Iterator, Mapping
from itertools import chain, compress, count, starmap
from typing import Any

from .._files.atomic import atomic_write
from .rescue import rescuer, savers
from .saving import Saving
from .variables import expressions

_PLAIN = (type(None), bool, int, float, complex, str, bytes)
_WRAPPERS = {"OptimizedModule": "_orig_mod", "DataParallel": "module", "DistributedDataParallel": "module"}


def watch_steps(optimizer: Any) -> None:
    """Hear of every optimizer's steps. These hooks are in no optimizer, so copies and pickles lack them."""
    torch = sys.modules["torch"]

    def hook(listener: Callable[[object], None]) -> Callable[..., None]:
        untraced = getattr(torch, "_disable_dynamo", lambda each: each)(lambda each: listener(each))

        def tell(optimizer: object, *_: object) -> None:
            if getattr(getattr(torch, "compiler", None), "is_compiling", bool)():
                # The call splits a compiled graph. Only of torch's own steps is it known that they do so too.
                is_safe = type(optimizer).__module__.startswith("torch.optim.")
            else:  # While a CUDA graph is recorded, no tensor may be read.
                is_safe = not (torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing())
            if is_safe:
                untraced(optimizer)

        return tell

    optimizer.register_optimizer_step_pre_hook(hook(rescuer.before_step))
    optimizer.register_optimizer_step_post_hook(hook(rescuer.after_step))
    savers["torch"] = _save


def _instances(*bases: type) -> list[Any]:
    kinds = list(bases)
    for kind in kinds:
        kinds += type.__subclasses__(kind)
    objects: list[Any] = []
    fill = map(objects.extend, starmap(gc.get_objects, [()]))
    wanted = compress(objects, map(set(map(id, kinds)).__contains__, map(id, map(type, objects))))
    # One native call does all three steps: if another thread ran between, a tuple it builds could not grow.
    return [each for each in list(chain(fill, wanted, map(list.clear, [objects]))) if each is not None]


def _save(saving: Saving) -> None:
    import torch

    with saving.part("the weights"):
        groups = [group for each in rescuer.updates.optimizers() for group in each.param_groups]
        if any(tensor.isnan().any() for group in groups for tensor in group["params"]):
            saving.problems.append(
                'The weights hold NaN, so prefer the first "rolling" folder of this run, if any.'
            )
    live = [*rescuer.updates.optimizers(), *_instances(torch.optim.Optimizer, torch.nn.Module)]
    found = {id(each): each for each in live if isinstance(each, torch.optim.Optimizer)}
    if saving.last:  # Beside an SB3 model that learns, one that never steps is an opponent's, or the like.
        found = {key: each for key, each in found.items() if key in rescuer.updates.stepped}
    optimizers = [
        each for key, each in found.items() if key not in saving.handled and vars(each).get("param_groups")
    ]
    if not optimizers:
        return
    if not rescuer.updates.thread:
        saving.remarks.append("No optimizer was seen to step in this process, so these may be untrained.")
    names, taken, made_up = expressions(saving), set[str](), list[str]()

    def name_of(value: object) -> str:
        if id(value) not in names:
            made_up.append(f"your_{type(value).__name__.lower()}_{len(made_up) + 1}")
            names[id(value)] = made_up[-1]
        return names[id(value)]

    def write(value: object, state: Callable[[], object], how: str = "load_state_dict") -> bool:
        name = name_of(value)
        stem = re.sub(r"\W+", "_", name.removeprefix("your_")).strip("_")[-80:]
        file_name = next(each for n in count() if (each := f"{stem}{n or ''}.pt").lower() not in taken)
        taken.add(file_name.lower())
        with saving.part(name):
            saving.folder.mkdir(parents=True, exist_ok=True)
            with atomic_write(path := saving.folder / file_name, "wb") as file:
                torch.save(_plain(state(), name, saving), file)
            saving.code.append(f"{name}.{how}(torch.load({saving.quoted(path)}))")
            return True
        return False

    trained = {}
    for optimizer in optimizers:
        for i, group in enumerate(optimizer.param_groups):
            for j, tensor in enumerate(group["params"]):
                trained[id(tensor)] = tensor
                names.setdefault(id(tensor), f"{name_of(optimizer)}.param_groups[{i}]['params'][{j}]")
    saved: set[int] = set()
    with saving.part("the modules"):  # If they cannot be found, each parameter is saved by itself.
        for module, held in _outermost(live, list(trained), names):
            if not held <= saved and write(module, module.state_dict):
                saved |= held
    for key, tensor in trained.items():
        if key not in saved:
            write(tensor, tensor.detach, "data.copy_")
    for optimizer in optimizers:
        write(optimizer, optimizer.state_dict)
    if made_up:
        saving.remarks.insert(0, 'Put your own variables in place of the names that begin with "your_".')
        saving.code.sort(key=lambda statement: statement.startswith("your_"))


def _outermost(
    live: list[Any], trained: list[int], names: Mapping[int, str]
) -> Iterator[tuple[Any, set[int]]]:
    """Yield the modules that hold any of these parameters, the largest first, with the ids of all theirs."""
    import torch

    modules = [each for each in live if isinstance(each, torch.nn.Module) and "_modules" in vars(each)]
    inner = {id(child) for each in modules for child in list(each._modules.values())}
    place, found = {key: n for n, key in enumerate(trained)}, []
    for module in (each for each in modules if id(each) not in inner):
        while type(module).__module__.startswith("torch.") and type(module).__name__ in _WRAPPERS:
            module = getattr(module, _WRAPPERS[type(module).__name__])
        held = set(map(id, torch.nn.Module.parameters(module)))
        # The state of a sharded module is gathered from all processes, which would wait for ever.
        is_sharded = any(".fsdp" in type(each).__module__ for each in module.modules())
        if (places := [place[key] for key in held if key in place]) and not is_sharded:
            found.append(((id(module) not in names, min(places), -len(held)), module, held))
    yield from (each[1:] for each in sorted(found, key=lambda each: each[0]))


def _plain(value: Any, where: str, saving: Saving) -> Any:
    """Return `value` in the types that `torch.load` accepts by default, and needs no GPU for."""
    import torch

    if isinstance(value, torch.Tensor):
        return value.detach().cpu()
    if type(value) in (*_PLAIN, torch.dtype, torch.device, torch.Size):
        return value
    if type(value).__module__ == "numpy" and hasattr(value, "tolist"):
        is_numbers = value.ndim and value.dtype.kind in "biufc"
        return torch.tensor(value.copy()) if is_numbers else _plain(value.tolist(), where, saving)
    if isinstance(value, Mapping):
        result: Any = OrderedDict() if hasattr(value, "_metadata") else {}
        for key, each in list(value.items()):
            result[_plain(key, where, saving)] = _plain(each, f"{where}[{key!r}]", saving)
        if hasattr(value, "_metadata"):  # The versions of a module's parts.
            result._metadata = _plain(value._metadata, where, saving)
        return result
    for kind in (list, tuple, set, deque):
        if isinstance(value, kind):
            return (list if kind is deque else kind)(_plain(each, where, saving) for each in value)
    saving.remarks.append(
        f"{where} is saved as None, since torch.load refuses a {type(value).__name__}: set it after loading."
    )
    return None
