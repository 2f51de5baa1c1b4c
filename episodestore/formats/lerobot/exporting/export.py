"""Export to LeRobot v3.0: make a plan, write each episode by it, and then describe the whole."""

import contextlib

from episodestore.aliases import Attrs
from episodestore.formats.exporting.target import Target
from episodestore.formats.lerobot.exporting.columns import Columns
from episodestore.formats.lerobot.exporting.description import describe
from episodestore.formats.lerobot.exporting.episodes import EpisodeTable
from episodestore.formats.lerobot.exporting.language import Language
from episodestore.formats.lerobot.exporting.media import VideoFiles
from episodestore.formats.lerobot.exporting.plan import Plan, make_plan
from episodestore.formats.lerobot.exporting.statistics import Statistics
from episodestore.formats.lerobot.exporting.steps import DataFiles


def export(target: Target) -> None:
    """Write a LeRobot v3.0 dataset, which opens with `LeRobotDataset("local/NAME", root=DEST)`.

    LeRobot has one rate: a store with neither a rate nor steady times needs `--fps`, and episodes at different rates
    are exported apart.
    Its policies read one state and one action, so these are joined, with a name for each entry:

    - `action` is the field `action`, or the fields under it.
    - `observation.state` is the fields that `--state GLOB` names; else `obs` or `obs/state`; else the robot's own
      observations, such as joints and gripper, without a simulator's objects and goals. Each is also written alone.
    - `observation.environment_state` is written only if there is no RGB camera, since a policy needs one of the two.
      It is the other observations, or the state again if there are none or `--state` is given.

    | In the store | In LeRobot |
    |---|---|
    | a `video` field | MP4 with the same packets, or lossless ones where a trim cut them; PNG if grey or of odd size |
    | any other camera | RGB images without loss, or an array if 8 bits would change it |
    | depth | a depth camera with the same values; integers are millimetres, unless the attr `depth_units` differs |
    | a picture of the kind `labels` | an array of the same integers |
    | `reward`, `a/b` | `next.reward`, `a.b` |
    | a vector of one entry | a scalar, as in LeRobot's own recordings |
    | a ragged field | padded, with its number of rows in `<name>_length` |
    | an optional field or a stream | each step's value; if some are missing or stale, flags in `present.<key>` |
    | a per-episode field | repeated on every step |
    | a text field `task` that holds the episode's task | each step's task |
    | labels on steps | a text for each frame under their name, "" where there is none |
    | labels or a text field `subtask`, `plan`, `memory` or `motion` | also rows of `language_persistent` |
    | imported `annotation.*` numbers | the numbers of the same texts in the new task table |
    | a field whose name LeRobot needs, such as a `timestamp` that is not the step over fps | `source.<name>` |
    | endings | `next.done` and `next.truncated` on the last row |
    | an episode's attrs, the store's attrs | columns of the episode table, `meta/attrs.json` |
    | final observations | nothing: a further row would need a made-up action |

    LeRobot's recipes read `language_persistent`, where a row holds until the next of its style. So a row with empty
    text begins each gap after a label. Imported language columns go back as they came, but for those four styles.

    For smaller files, first `merge --codec FIELD=video`. ACT takes no depth, also from LeRobot's own recordings, so
    the report gives the `--policy.input_features` that `lerobot-train` then needs. Episodes and rows are numbered
    anew. Statistics are written for the whole set and for each episode; those of cameras come from a sample.
    They leave out what is missing. An episode that lacks a field has the set's figures for it, with a count of 0.
    """
    plan = make_plan(target)
    statistics = Statistics(target, plan)
    table = EpisodeTable(target.path, target.store)
    features = _write_episodes(target, plan, statistics, table)
    describe(target, plan, statistics.of_dataset(), features=features, splits=table.splits())


def _write_episodes(target: Target, plan: Plan, statistics: Statistics, table: EpisodeTable) -> dict[str, Attrs]:
    """Write the data files, the videos and the episode table. Return the features that they hold."""
    cameras = {plan.keys[name]: camera for name, camera in plan.cameras.items()}
    videos = {key: VideoFiles(target, camera, key, plan.fps) for key, camera in cameras.items() if camera.is_video}
    columns = Columns(target, plan)
    language = Language(target, plan.fps)
    data = DataFiles(target, plan, columns, language)
    with contextlib.ExitStack() as closing:
        closing.callback(data.close)
        for video in videos.values():
            closing.callback(video.close)
        for index, episode in enumerate(target.episodes()):
            row = columns.episode_row(index) | data.add(index, episode)
            for video in videos.values():
                row |= video.add(episode)
            row |= statistics.of_episode(index)
            table.add(row)
    features = {key: camera.feature() for key, camera in cameras.items()}
    for key, video in videos.items():
        features[key]["info"] = video.info
    return features | columns.features | language.features
