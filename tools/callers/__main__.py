"""Run the drop-ins inside the programs that they are for, from checkouts that you give.

    python -m tools.callers --robobase CHECKOUT PYTHON --rvt CHECKOUT PYTHON ... [-- PYTEST_ARGUMENTS]

Each caller has a folder here. Its `plugin.py` swaps the imports, and lists with reasons those of the caller's own tests
that must fail. Its `test_*.py` are our runs of the caller. No source is edited. docs/reference/adapters.md says
what each PYTHON needs.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

_HERE = Path(__file__).absolute().parent


class Caller(NamedTuple):
    """Paths in a checkout: the caller's own tests to run, and the folders to import from. `options` are pytest's."""

    tests: tuple[str, ...]
    imports: tuple[str, ...]
    options: tuple[str, ...] = ()


CALLERS = {
    "robobase": Caller(
        tests=(
            "tests/unit/replay_buffer/test_uniform_replay_buffer.py",
            "tests/unit/replay_buffer/test_sequential_replay_buffer.py",
            "tests/unit/replay_buffer/test_prioritized_replay_buffer.py",
            "tests/unit/utils/test_add_demo_to_replay_buffer.py",
        ),
        imports=(".",),
    ),
    "rvt": Caller(
        tests=(),
        imports=(".", "rvt/libs/YARR", "rvt/libs/RLBench", "rvt/libs/PyRep", "rvt/libs/peract_colab"),
    ),
    "mlagents": Caller(
        tests=(
            "ml-agents/mlagents/trainers/tests/test_buffer.py",
            "ml-agents/mlagents/trainers/tests/test_trajectory.py",
        ),
        imports=(),  # The trainers are those that PYTHON has installed.
        options=("--noconftest",),  # It hands out ports, which these tests do not use, and needs xdist.
    ),
    "sb3": Caller(
        tests=(
            "tests/test_buffers.py",
            "tests/test_n_step_replay.py",
            "tests/test_save_load.py::test_save_load_replay_buffer",
        ),
        imports=(".",),
    ),
}


def passes(name: str, checkout: Path, python: str, arguments: list[str]) -> bool:
    """Run one caller's checks in its own Python, in a folder that takes whatever they write."""
    caller = CALLERS[name]
    imports = [*(checkout / folder for folder in caller.imports), _HERE.parent.parent]
    tests = [*(checkout / test for test in caller.tests), *sorted((_HERE / name).glob("test_*.py"))]
    variables = {"PYTHONPATH": os.pathsep.join(map(str, imports)), "CALLER_CHECKOUT": str(checkout)}
    command = [python, "-m", "pytest", "-p", f"tools.callers.{name}.plugin", "-p", "no:cacheprovider"]
    command += ["-c", os.devnull, "--rootdir", checkout, "--confcutdir", checkout, "--import-mode=importlib"]
    command += ["-q", "-ra", "--disable-warnings", *caller.options, *arguments, *tests]
    print(f"\n{name}, from {checkout}", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        return subprocess.run(command, cwd=folder, env=os.environ | variables).returncode == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in CALLERS:
        parser.add_argument(f"--{name}", nargs=2, metavar=("CHECKOUT", "PYTHON"))
    parser.add_argument("pytest_arguments", nargs="*")
    options = vars(parser.parse_args())
    if not any(options[name] for name in CALLERS):
        parser.error("give at least one caller")
    outcomes = dict.fromkeys(CALLERS, "not given")
    for name in filter(options.get, CALLERS):
        checkout, python = options[name]
        python = os.path.abspath(python) if os.sep in python else python
        passed = passes(name, Path(checkout).absolute(), python, options["pytest_arguments"])
        outcomes[name] = "passed" if passed else "FAILED"
    print("", *(f"{name}: {outcome}" for name, outcome in outcomes.items()), sep="\n")
    return int("FAILED" in outcomes.values())


if __name__ == "__main__":
    sys.exit(main())
