"""Time jaxchoice against its peers, from a DataFrame in memory to estimates with standard errors.

Each side runs in a fresh process, and importing is not timed. "First" includes tracing and
compiling. "Repeat" builds the data and the model again, and is the best of three. The exit status
is 1 if a side fails or the answers disagree; a missed target is only marked in the table.
"""

import argparse
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks import report
from benchmarks.groups import discover
from benchmarks.runner import Absent, Failed, Runner
from benchmarks.workload import Workload


def parse(groups: dict[str, list[Workload]]) -> argparse.Namespace:
    names = {group: [w.name for w in workloads] for group, workloads in groups.items()}
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description=__doc__,
        epilog="\n".join(f"{group}: {' '.join(members)}" for group, members in names.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("names", nargs="*", help="workloads or groups, listed below (default: all)")
    add("--peers", metavar="PYTHON", help="a Python that has benchmarks/requirements.txt")
    add("--rscript", default="Rscript", help="for the peers in R")
    add("--ours-only", action="store_true", help="run no peer")
    add("--scale", type=float, default=1.0, metavar="S", help="multiply the data's size by S")
    add("--tries", type=int, default=2, metavar="N", help="processes a side; the best counts")
    add("--peer-cache", type=Path, metavar="FILE", help="store peers' results, and reuse them")
    options = parser.parse_args()
    if unknown := set(options.names).difference(names, *names.values()):
        parser.error(f"no workload or group is called {', '.join(sorted(unknown))}; see --help")
    if options.scale <= 0 or options.tries < 1:
        parser.error("--scale and --tries must be positive")
    return options


def measure(runner: Runner) -> Iterator[report.Timing | report.Ceiling]:
    workload, peer, notes, peer_sound = runner.workload, None, [], True
    if workload.peer and not runner.options.ours_only:
        try:
            peer, cached = runner.peer()
            notes = ["peer from the cache"] if cached else []
        except Absent as reason:
            notes = [f"ours only: {reason}"]
        except Failed as reason:
            notes, peer_sound = [str(reason)], False
    results = []
    for side in workload.ours:
        try:
            results.append(runner.ours(side))
        except Failed as reason:
            yield report.timing(workload, side, None, peer, [str(reason), *notes])
            continue
        if workload.peer:
            row = report.timing(workload, side, results[-1], peer, notes)
            yield row._replace(sound=row.sound and peer_sound)
    if len(results) == len(workload.ours):
        yield from (report.ceiling(workload, limit, results) for limit in workload.limits)


def main() -> int:
    groups = discover()
    options, rows = parse(groups), []
    for group, workloads in groups.items():
        for workload in workloads:
            if options.names and not {group, workload.name} & set(options.names):
                continue
            with tempfile.TemporaryDirectory() as folder:
                runner = Runner(f"benchmarks.groups.{group}", workload, options, Path(folder))
                for row in measure(runner):
                    print(report.line(row.cells), file=sys.stderr, flush=True)
                    rows.append(row)
    for kind in (report.Timing, report.Ceiling):
        if found := [row for row in rows if isinstance(row, kind)]:
            print(f"\n{report.table(found)}")
    if options.scale != 1:
        print(f"\nThe data was scaled by {options.scale:g}. Targets are for the full size.")
    return 0 if all(row.sound for row in rows) else 1


if __name__ == "__main__":
    sys.exit(main())
