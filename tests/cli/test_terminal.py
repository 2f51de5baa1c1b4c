import re
import subprocess
import sys

import numpy as np
import pytest
from rich.cells import cell_len

import episodestore as es
from episodestore.cli import charts, render
from episodestore.cli.main import cli
from episodestore.inspect.series import Curve
from episodestore.wording import size_text
from tests.cli.running import ENVIRONMENT, on_terminal, run

HOSTILE = "[red]x[/red] \x1b]0;title\x07\x1b[2J\r\n\x9b1m\u202e"
SHOWN = r"[red]x[/red] \x1b]0;title\x07\x1b[2J\r\n\x9b1m\u202e"
COLOUR = re.compile(r"\x1b\[\d+m")


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    path = tmp_path_factory.mktemp("terminal") / "s.zarr"
    signature = {"obs/state": es.Field((1,), "float32", names=[HOSTILE]), "subtask": es.Field((), "str")}
    with es.Writer(path, signature, attrs={HOSTILE: HOSTILE}) as writer:
        for at, task in enumerate([HOSTILE, "把红色的积木放进托盘" * 9, HOSTILE + "."] * 20):
            steps = {"obs/state": np.sin(np.arange(200 + at))[:, None], "subtask": [HOSTILE] * (200 + at)}
            writer.add_episode(steps, task=task, attrs={"note": HOSTILE, "success": True})
    return path


def test_piped_output_is_plain_and_holds_stored_text_as_text(store):
    for command in (["info"], ["ls"], ["show", 0], ["doctor"]):
        text = run(command[0], store, *command[1:]).stdout
        assert SHOWN in text and text.replace("\n", "").isprintable()


@pytest.mark.parametrize(("columns", "environment"), [(80, {}), (120, {"NO_COLOR": "1"})])
def test_reports_fit_a_terminal_and_send_it_only_colours(store, columns, environment):
    script = """
from episodestore.cli.main import cli
for line in ("info s.zarr", "ls s.zarr", "show s.zarr 0"):
    cli(line.split(), standalone_mode=False)
"""
    output = on_terminal(script, store.parent, columns, **environment)
    assert bool(COLOUR.search(output)) != bool(environment)
    lines = COLOUR.sub("", output).splitlines()
    assert all(line.isprintable() for line in lines) and "  and 10 more; --all lists them" in lines
    assert columns - 2 <= max(map(cell_len, lines)) <= columns


def test_wide_numbers_and_long_names_fit_80_columns(path, monkeypatch):
    names = ["wheel_left_front_steering_joint", "x"]
    signature = {"obs/joint_states/velocity": es.Field((2,), "f8", names=names), "header_timestamp": es.Field((), "i8")}
    speeds = np.stack([np.linspace(-1.234e-9, -2.345e-8, 200), np.zeros(200)], axis=1)
    with es.Writer(path, signature) as writer:
        writer.add_episode({"obs/joint_states/velocity": speeds, "header_timestamp": 17 * 10**17 + np.arange(200)})
    piped = run("stats", path).stdout
    assert "99%" in piped and names[0] in piped
    monkeypatch.setattr(render, "on_terminal", lambda: True)
    monkeypatch.setenv("COLUMNS", "80")
    stats, show = run("stats", path).stdout.partition("\n")[2], run("show", path, 0).stdout
    assert max(map(cell_len, (stats + show).splitlines())) <= 80
    assert all(name in stats for name in signature) and "-2.345e-08" in stats and "constant" in stats
    charts = {found.span() for line in show.splitlines() if (found := re.search("[▁-█]{20,}", line))}
    assert len(charts) == 1 and show.count("…") == 1


def test_ls_lists_all_on_a_terminal_when_asked(store, monkeypatch):
    monkeypatch.setattr(render, "on_terminal", lambda: True)
    assert len(run("ls", store, "--all").stdout.splitlines()) == 1 + 60


def test_a_sparkline_keeps_a_spike_and_marks_nan():
    values = np.zeros(1000)
    values[[333, 900]] = 5, np.nan
    curve = Curve(values=values, low=values, high=values, not_finite=np.isnan(values))
    assert charts.sparkline(curve, 10) in ("▁▁▁█▁▁▁▁▁!", "___#_____!")


def test_sizes_are_rounded_into_the_next_unit():
    sizes = [0, 999, 1000, 99_949, 99_950, 999_499, 999_500, 2e15]
    assert ", ".join(map(size_text, sizes)) == "0 B, 999 B, 1.0 kB, 99.9 kB, 100 kB, 999 kB, 1.0 MB, 2000 TB"


def test_info_loads_no_heavy_library(store):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "episodestore", "info", store, "--json"],
        capture_output=True,
        text=True,
    )
    loaded = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert (
        done.returncode == 0 and "numpy" in loaded and not loaded & {"zarr", "rich", "PIL", "av", "torch", "numcodecs"}
    )


@pytest.mark.parametrize("name", [*cli.list_commands(None), "field add", "field drop", "field rename"])
def test_each_command_has_an_example_in_its_help(name):
    assert f"episodestore {name}" in run(*name.split(), "--help").stdout


@pytest.mark.skipif(sys.platform == "win32", reason="it needs bash")
def test_bash_completes_commands_options_and_fields(store):
    script = """
    eval "$(_EPISODESTORE_COMPLETE=bash_source episodestore)"
    ask() {
        COMP_WORDS=(episodestore "$@") COMP_CWORD=$# COMPREPLY=()
        _episodestore_completion episodestore
        echo "${COMPREPLY[*]}"
    }
    ask doc; ask ls s.zarr --ended t; ask show s.zarr 0 obs; ask stats s.zarr sub; ask field drop s.zarr sub
    """
    done = subprocess.run(["bash", "-c", script], cwd=store.parent, env=ENVIRONMENT, capture_output=True, text=True)
    if "not supported for Bash versions older" in done.stderr:
        pytest.skip("completion needs bash 4.4")
    assert done.stdout.splitlines() == ["doctor", "terminated truncated", "obs/state", *["subtask"] * 2], done.stderr
