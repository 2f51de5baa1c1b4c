"""Running the command line: in this process, or on a real terminal."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from episodestore.cli.main import cli

ENVIRONMENT = {name: value for name, value in os.environ.items() if name not in ("NO_COLOR", "COLUMNS")} | {
    "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
    "TERM": "xterm",
    "PYTHONUTF8": "1",
}


def run(*arguments, status=0):
    result = CliRunner().invoke(cli, list(map(str, arguments)), catch_exceptions=False)
    assert status is None or result.exit_code == status, result.output
    return result


def report(*arguments, status=0):
    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    return json.loads(run(*arguments, "--json", status=status).stdout, parse_constant=refuse)


def on_terminal(script, folder, columns, **environment):
    """Return what a Python script writes to a terminal of this width."""
    termios = pytest.importorskip("termios", reason="Windows has no such terminal")
    ours, theirs = os.openpty()
    termios.tcsetwinsize(theirs, (50, columns))
    output = b""
    with subprocess.Popen(
        [sys.executable, "-c", script], cwd=folder, stdout=theirs, env=ENVIRONMENT | environment
    ) as process:
        os.close(theirs)
        try:
            while data := os.read(ours, 1 << 16):
                output += data
        except OSError:  # Linux's way to say that the other end is closed.
            pass
    os.close(ours)
    assert process.returncode == 0, output
    return output.decode().replace("\r\n", "\n")
