"""The timed process: ``python -m benchmarks.child MODULE WORKLOAD SIDE REPEATS [DATA]``."""

import gc
import json
import re
import resource
import sys
import time
from contextlib import suppress
from importlib import import_module
from pathlib import Path

from benchmarks.workload import Result


def read(library: str, path: str):
    frame = import_module(library).read_parquet(path)
    # The peak should count the frame, but not the buffers that decoded it.
    if arrow := sys.modules.get("pyarrow"):
        arrow.default_memory_pool().release_unused()
    with suppress(OSError):
        Path("/proc/self/clear_refs").write_text("5")
    return frame


def peak_gb() -> float:
    # Linux carries the parent's ru_maxrss across exec, whereas VmHWM starts afresh.
    if sys.platform == "linux":
        return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024e-9
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e9


def main(module: str, name: str, place: str, repeats: str, path: str | None = None) -> None:
    workloads = import_module(module).WORKLOADS
    side = next(w for w in workloads if w.name == name).sides[int(place)]
    library, *_ = map(import_module, side.imports)
    frame = read(side.frame, path) if path else None
    frame = side.setup(library, frame) if side.setup else frame
    seconds = []
    for _ in range(1 + int(repeats)):
        gc.collect()
        start = time.perf_counter()
        answer = side.fit(library, frame)
        seconds.append(time.perf_counter() - start)
    result = Result(seconds[0], min(seconds[1:], default=None), peak_gb(), answer)
    Path("result.json").write_text(json.dumps(result))


if __name__ == "__main__":
    main(*sys.argv[1:])
