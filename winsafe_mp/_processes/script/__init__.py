"""How `__main__` reaches a worker."""

from .on_demand import Script, describe_script, import_on_demand

__all__ = ["Script", "describe_script", "import_on_demand"]
