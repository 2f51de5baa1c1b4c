"""The `doctor` command."""

import collections
import itertools

import click

from episodestore.cli import render
from episodestore.cli.options import at_option, json_option, store_argument
from episodestore.cli.output import emit_json
from episodestore.cli.render import Cell, Styled
from episodestore.cli.selecting import Criteria, select, selection_options
from episodestore.inspect.doctor.findings import CHECKS
from episodestore.inspect.doctor.report import DoctorReport, ReportedFinding, examine
from episodestore.inspect.shell import LOCAL, why_no_commands
from episodestore.inspect.versions import is_past
from episodestore.io.folder import is_url
from episodestore.opening import open as open_store
from episodestore.store.store import selection_of
from episodestore.wording import counted

_MOST = 6
_STYLE_OF_LEVEL = {"error": "error", "warning": "warning", "note": "chart"}


@click.command()
@store_argument
@click.option("--all", "everything", is_flag=True, help=f"List every finding, not only {_MOST} of each kind.")
@at_option
@selection_options
@json_option
def doctor(path: str, at: str | None, everything: bool, criteria: Criteria, as_json: bool) -> None:
    """Find data that is intact but will hurt training.

    A finding comes with any command that mends it; nothing is changed, and `undo` takes a command back. An error
    breaks training, a warning is most likely a fault, and a note may well be meant. The exit status is 1 if there is an
    error. An earlier version gets no commands, since they would act on the current one. For damaged files, use verify.

    \b
    Examples:
      episodestore doctor demos.zarr
      episodestore doctor demos.zarr --ids 200- --all
    """
    store = select(open_store(path, version=at), criteria)
    report = examine(store, path)
    if as_json:
        emit_json(report)
    else:
        _print_report(path, report, most=None if everything else _MOST)
        if report.findings and is_past(selection_of(store).snapshot):
            render.line(Styled(why_no_commands(store.version), "warning"))
    if any(finding.level == "error" for finding in report.findings):
        raise click.exceptions.Exit(1)


def _print_report(path: str, report: DoctorReport, most: int | None) -> None:
    printed_commands: set[str] = set()
    for check, findings in itertools.groupby(report.findings, lambda finding: finding.check):
        _print_check(check, list(findings), most, printed_commands)
    if report.commands and is_url(path):
        render.line(f"A bucket is read-only. Mend the local store, with its path for {LOCAL}, and publish again:")
        render.line("    ", Styled(report.commands[-1], "good"))
        render.line()
    elif report.commands:
        render.line(Styled("Each command prints the `episodestore undo` that takes it back.", "dim"))
    levels = collections.Counter(finding.level for finding in report.findings)
    counts = ", ".join(counted(count, level) for level, count in levels.items())
    verdict = Styled(counts, "bold") if counts else Styled("Nothing found", "good")
    render.line(verdict, f" in {counted(report.episodes, 'episode')}, {counted(report.steps, 'step')}")


def _print_check(name: str, findings: list[ReportedFinding], most: int | None, printed_commands: set[str]) -> None:
    check = CHECKS[name]
    shown = findings[:most]
    render.line(Styled(f"{check.level}: ", _STYLE_OF_LEVEL[check.level]), Styled(check.title, "bold"))
    for finding in shown:
        render.line("  ", *_place(finding), finding.message)
    render.more(len(findings) - len(shown), "--all lists them")
    leads_to_no_command = check.advice.endswith(":") and not any(finding.command for finding in findings)
    if check.advice and not leads_to_no_command:
        render.line(Styled(f"  {check.advice}", "dim"))
    for finding in shown:
        command = finding.command
        # A command is printed once, since a trim that is run twice cuts twice.
        if command and command not in printed_commands:
            render.line("    ", Styled(command, "good"))
            printed_commands.add(command)
    render.line()


def _place(finding: ReportedFinding) -> list[Cell]:
    """Return such as "episode 3, steps 4-9, action: ", or nothing for a finding about the whole store."""
    cells: list[Cell] = []
    if finding.episode is not None:
        cells += [f"episode {finding.episode}", ", "]
    if finding.steps:
        first, last = finding.steps
        cells += [f"step {first}" if first == last else f"steps {first}-{last}", ", "]
    if finding.field:
        cells += [Styled(finding.field, "name"), ", "]
    if cells:
        cells[-1] = ": "
    return cells
