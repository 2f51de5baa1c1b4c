"""D4RL, and any other HDF5 file that holds its episodes end to end."""

from pathlib import Path

from episodestore.formats.arrays.reader import Arrays
from episodestore.formats.containers.columns import standard
from episodestore.formats.containers.hdf5 import is_hdf5, open_file


class D4rl(Arrays):
    """D4RL, V-D4RL and other HDF5 files with actions at the top. Every table of `arrays` follows these rules.

    **Fields.** The usual spellings become `obs`, `action` and `reward`. With no observations, `states` and
    `next_states` stand for them. Any other array with a row for each step keeps its name; one with a row for each
    episode becomes an episode's attr, and the rest the store's. Policy weights under `metadata/` are skipped if
    they are large.

    **Borders** come from the arrays that are named as marks: end flags (`terminals`, `dones`, `timeouts`), first-step
    flags, episode numbers, step counts that start again, and lists of starts, ends, offsets or lengths, which may be
    attrs. An episode also ends wherever `next_observations` is not the following row. `--split-on` names the marks to
    use, and `--set marks=` their kind: `starts`, `starts_from_1`, `starts_of_obs`, `ends`, `last_rows`, `lengths`,
    `first_flags`, `last_flags`, `continues`, `ids` or `steps`. AntMaze sets `terminals` on every step at the goal and
    goes on, which gives many episodes of one step. Their transitions equal D4RL's own; `--split-on timeouts` keeps
    whole trajectories and makes `terminals` a field.

    **Last rows.** Each row is a step. The final observation is the last of `next_observations`, or the one more row
    that observations may have for each episode. `terminals` wins over `timeouts`, which wins over `dones`; rows after
    the last flag end in neither. V-D4RL is cut by `step_type`: a step takes the next row's action and reward, the
    last row is the final observation, and a last `discount` of 0 is a termination.

    **Two leading axes,** (episodes, steps, ...) or (steps, environments, ...), are read along the one that final or
    next observations, lengths, masks, flags or continuity show to be time. Lengths or a mask leave out the padding.

    Where a file allows several readings, the import stops and prints the command for each. This holds for an array of
    another name that looks like a mark, for marks that disagree, and for rows that may be padding. Rows that a file
    declares but never wrote are refused; `--set missing_chunks=fill` fills in at most 10,000,000.
    """

    @classmethod
    def detect(cls, path: Path) -> bool:
        if not is_hdf5(path):
            return False
        with open_file(path) as file:
            return "action" in standard(dict.fromkeys(file))
