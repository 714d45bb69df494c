"""Each file in this folder is a group, and lists its ``WORKLOADS``."""

import pkgutil
from importlib import import_module

from benchmarks.workload import Workload


def discover() -> dict[str, list[Workload]]:
    names = [module.name for module in pkgutil.iter_modules(__path__)]
    return {name: import_module(f"{__name__}.{name}").WORKLOADS for name in names}
