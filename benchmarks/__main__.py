"""Time the library against the plain reference, on an otherwise idle machine."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks import report
from benchmarks.harness import Call, run_benchmark
from benchmarks.suites import SUITES, Setup
from vlodtta_lib.errors import MissingError


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"by default all of: {', '.join(SUITES)}")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--quick", action="store_true", help="the smallest sizes, saved only with --out")
    parser.add_argument("--out", type=Path, help="by default benchmarks/results/DEVICE-PRECISION")
    parser.add_argument("--random-weights", action="store_true", help="instead of the hub's")
    arguments = parser.parse_args()
    if unknown_names := [name for name in arguments.names if name not in SUITES]:
        parser.error(f"{unknown_names[0]!r} is not among {', '.join(SUITES)}")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    with tempfile.TemporaryDirectory() as directory:
        if arguments.random_weights:
            subprocess.run([sys.executable, "-m", "benchmarks.random_weights", directory], check=True)
            os.environ["HF_HUB_CACHE"] = directory
        describe_machine = Call("report:describe_machine", device=arguments.device)
        machine, device_type, precision = describe_machine.run_in_subprocess()
        machine += "; the hub's models have random weights" * arguments.random_weights
        print(machine)
        setup = Setup(Path(directory), device_type, precision, arguments.quick)
        default_directory = Path(__file__).parent / "results" / f"{device_type}-{precision}"
        output_directory = arguments.out or (None if arguments.quick else default_directory)
        for name in arguments.names or SUITES:
            start_time = time.perf_counter()
            try:
                rows = [{"suite": name, **row, "machine": machine} for row in run_suite(name, setup)]
            except MissingError as error:
                print(f"\n{name}: not run. {error}")
                continue
            print(f"\n{report.format_markdown(rows)}\n", flush=True)
            print(f"({name} took {time.perf_counter() - start_time:.0f} s)", flush=True)
            if output_directory:
                report.save_rows(output_directory, name, rows, list(SUITES))


def run_suite(name: str, setup: Setup) -> list[dict[str, object]]:
    rows = []
    for benchmark in SUITES[name](setup):
        timings = run_benchmark(benchmark)
        rows += [report.make_row(benchmark, comparison, timings) for comparison in benchmark.comparisons]
    return rows


if __name__ == "__main__":
    main()
