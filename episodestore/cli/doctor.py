"""The `doctor` command."""

import collections
import dataclasses
import itertools
from typing import Any

import click

from episodestore.cli import render
from episodestore.cli.common import Selection, emit_json, json_option, select, selection, store_argument
from episodestore.cli.render import Styled
from episodestore.inspect.doctor.findings import CHECKS
from episodestore.inspect.doctor.report import examine
from episodestore.inspect.shell import LOCAL
from episodestore.io.folder import is_url
from episodestore.opening import open as open_store
from episodestore.wording import counted

_MOST = 6
_STYLES = {"error": "error", "warning": "warning", "note": "chart"}


@click.command()
@store_argument
@click.option("--all", "everything", is_flag=True, help=f"List every finding, not only {_MOST} of each kind.")
@selection
@json_option
def doctor(path: str, everything: bool, chosen: Selection, as_json: bool) -> None:
    """Find data that is intact but will hurt training.

    Each finding comes with the command that mends it; nothing is changed. The exit status is 1 if there is
    NaN or infinity. For damaged files, use verify.

    \b
    Examples:
      episodestore doctor demos.zarr
      episodestore doctor demos.zarr --ids 200- --all
    """
    report = dataclasses.asdict(examine(select(open_store(path), chosen), path))
    levels = collections.Counter(finding["level"] for finding in report["findings"])
    if as_json:
        emit_json(report)
    else:
        printed: set[str] = set()
        for check, findings in itertools.groupby(report["findings"], lambda finding: finding["check"]):
            _print(check, list(findings), None if everything else _MOST, printed)
        if report["commands"] and is_url(path):
            render.line(f"A bucket is read-only. Mend the local store, with its path for {LOCAL}, and publish again:")
            render.line("    ", Styled(report["commands"][-1], "good"))
            render.line()
        verdict = ", ".join(counted(count, level) for level, count in levels.items())
        size = f" in {counted(report['episodes'], 'episode')}, {counted(report['steps'], 'step')}"
        render.line(Styled(verdict, "bold") if verdict else Styled("Nothing found", "good"), size)
    if levels["error"]:
        raise SystemExit(1)


def _print(check: str, findings: list[dict[str, Any]], most: int | None, printed: set[str]) -> None:
    level, title, advice = CHECKS[check]
    render.line(Styled(f"{level}: ", _STYLES[level]), Styled(title, "bold"))
    for finding in findings[:most]:
        place = [f"episode {finding['episode']}"] * (finding["episode"] is not None)
        if finding["steps"]:
            first, last = finding["steps"]
            place.append(f"step {first}" if first == last else f"steps {first}-{last}")
        field = finding["field"] or ""
        where = ", ".join(place) + ", " * bool(place and field)
        render.line("  ", where, Styled(field, "name"), ": " * bool(place or field), finding["message"])
    render.more(len(findings) - len(findings[:most]), "--all lists them")
    if advice:
        render.line(Styled(f"  {advice}", "dim"))
    # A command is printed once, since a trim that is run twice cuts twice.
    for command in (finding["command"] for finding in findings[:most]):
        if command and command not in printed:
            render.line("    ", Styled(command, "good"))
            printed.add(command)
    render.line()
