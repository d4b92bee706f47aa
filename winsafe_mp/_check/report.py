"""What a successful check found out."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

NO_GUARD = "the script has no main guard"


def human_size(size: float) -> str:
    for unit in ("bytes", "kB", "MB"):
        if size < 999.5:  # More would round to four digits.
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:.1f} GB"


@dataclass(frozen=True)
class FactoryReport:
    """The result of a check that passed.

    Attributes:
        name: The factory's name.
        pickler: The pickler that carried it.
        result: The type of what it returned.
        api: "gymnasium", "gym" (the old API, whose `step` returns four values) or "other" (not an env).
        stages: The stages that ran.
        payload_bytes: The size of the pickled factory, which every worker receives.
        start_seconds: The time from starting the worker until its env was built.
        memory_bytes: The worker's memory after one step.
        heavy_modules: The large libraries that the worker had imported by then.
        warnings: What works, but perhaps not as intended.
        needs_install: The reasons, if any, why it works only with `winsafe_mp.install()`.
        makes_factories: It returned a factory, or a list of them, and not an env.
    """

    name: str
    pickler: str
    result: str
    api: str
    stages: list[str]
    payload_bytes: int
    start_seconds: float
    memory_bytes: int
    heavy_modules: list[str]
    warnings: list[str] = field(default_factory=list)
    needs_install: list[str] = field(default_factory=list)
    makes_factories: bool = False

    def with_notes_of(self, others: Sequence[FactoryReport]) -> FactoryReport:
        reports = [self, *others]
        return replace(
            self,
            warnings=list(dict.fromkeys(note for each in reports for note in each.warnings)),
            needs_install=list(dict.fromkeys(note for each in reports for note in each.needs_install)),
        )

    def __str__(self) -> str:
        kind = {"gymnasium": "Gymnasium API", "gym": "old gym API", "other": "not an env"}[self.api]
        lines = [
            f"{self.name} works in a spawned worker.",
            f"  returns        {self.result} ({kind})",
            f"  stages         {', '.join(self.stages)}",
            f"  payload        {human_size(self.payload_bytes)} ({self.pickler})",
            f"  start time     {self.start_seconds:.1f} s",
            f"  worker memory  {human_size(self.memory_bytes)}",
            f"  heavy modules  {', '.join(self.heavy_modules) or 'none'}",
        ]
        lines += [f"Warning: {each}" for each in self.warnings]
        if self.needs_install:
            lines.append(
                f"It works only with winsafe_mp.install(), because {' and '.join(self.needs_install)}."
            )
            lines.append(
                "Fix: Keep `import winsafe_mp; winsafe_mp.install()` at the top, or use `winsafe-mp run`."
            )
        return "\n".join(lines)
