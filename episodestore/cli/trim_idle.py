"""`trim --idle`."""

from episodestore.cli import render
from episodestore.cli.editing import EditJob
from episodestore.cli.render import Cell, Styled
from episodestore.cli.selecting import Criteria, select
from episodestore.edits.applying import apply_fixes
from episodestore.inspect.scores.trimming import Spared, plan_idle_trims
from episodestore.opening import open as open_store
from episodestore.store.store import selection_of
from episodestore.wording import counted, episodes_named

_MOST_ON_A_TERMINAL = 50


def trim_idle(job: EditJob, criteria: Criteria, keep: int | None) -> None:
    """The search takes no lock, so that recording goes on. If an episode changes meanwhile, nothing is written."""
    view = select(open_store(job.path), criteria)
    plan = plan_idle_trims(selection_of(view), keep)
    with job.changing() as (_, change):
        effect = apply_fixes(change, plan.fixes)
    cuts = [
        {"id": id_, "length": len(view.by_id(id_)), "start": start, "stop": stop}
        for id_, (start, stop) in effect.kept.items()
    ]
    if not job.as_json:
        _print_cuts(cuts)
        _print_spared(plan.spared)
    what = f"{counted(effect.steps, 'idle step')} from {len(cuts):,} of {counted(len(view), 'episode')}"
    job.report("trim", what, lists_ids=False, ids=list(effect.kept), steps=effect.steps, cuts=cuts, spared=plan.spared)


def _print_cuts(cuts: list[dict[str, int]]) -> None:
    def cells(id: int, length: int, start: int, stop: int) -> list[Cell]:
        return [Styled(str(id), "name"), *map(str, (length, start, length - stop, stop - start))]

    shown = cuts[:_MOST_ON_A_TERMINAL] if render.on_terminal() else cuts
    if shown:
        render.table(["id", "length", "cut at start", "cut at end", "left"], [cells(**cut) for cut in shown], ">>>>>")
        render.more(len(cuts) - len(shown), "--json lists all")


def _print_spared(spared: list[Spared]) -> None:
    by_reason: dict[str, list[int]] = {}
    for one in spared:
        by_reason.setdefault(one.reason, []).append(one.id)
    for reason, ids in by_reason.items():
        render.line(Styled(f"Idle steps stay in {episodes_named(ids)}: {reason}", "dim"))
