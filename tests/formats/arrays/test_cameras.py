"""Pictures and videos beside a table."""

import numpy as np
import pytest

from episodestore.errors import FormatError
from tests.formats.array_sets import imported, lengths, rows
from tests.formats.arrays.layouts import ACTIONS, LENGTHS, USUAL, episodes, flat, save
from tests.formats.reading import encoded

FRAMES = [
    np.arange(length, dtype="u1")[:, None, None, None] * 16 + np.full((16, 16, 3), i, "u1")
    for i, length in enumerate(LENGTHS)
]


def pictures(folder, pattern, frames):
    for index, frame in enumerate(frames):
        path = folder / pattern.format(index)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(encoded(frame))


def video(path, frames):
    av = pytest.importorskip("av")
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(path, "w") as file:
        stream = file.add_stream("libx264rgb", 10, {"crf": "0"}, width=16, height=16, pix_fmt="rgb24")
        for frame in (*(av.VideoFrame.from_ndarray(frame) for frame in frames), None):
            file.mux(stream.encode(frame))


@pytest.mark.parametrize(
    ("table", "camera", "name"),
    [
        ("episode_{}/data.npz", "episode_{}/wrist/{{}}.png", "obs/wrist"),
        ("episode_{}/data.json", "episode_{}/images/frame_{{:04}}.png", "obs/image"),
        ("{}/data.pkl", "{}/cam_1_{{}}.png", "obs/cam_1"),
        ("episode_{}.pkl", "episode_{}_top.mp4", "obs/top"),
        ("traj_{}.pkl", "video_{}.mp4", "obs/image"),
        ("data/episode_{}.parquet", "videos/front/episode_{}.mp4", "obs/front"),
    ],
)
def test_a_camera_joins_its_table(tmp_path, path, table, camera, name):
    for index, (episode, frames) in enumerate(zip(episodes(**USUAL), FRAMES)):
        save(tmp_path / "in" / table.format(index), episode)
        if camera.endswith(".mp4"):
            video(tmp_path / "in" / camera.format(index), frames)
        else:
            pictures(tmp_path / "in", camera.format(index), frames)
    store, notes = imported(tmp_path / "in", path)
    assert lengths(store) == LENGTHS and "skipped" not in notes
    assert np.array_equal(rows(store, name), np.concatenate(FRAMES))
    assert np.array_equal(rows(store, "action"), np.concatenate(ACTIONS))


def test_one_camera_runs_through_the_episodes_of_a_folder_of_arrays(tmp_path, path):
    source = save(tmp_path / "in", {f"{name}.npy": values for name, values in flat(**USUAL, dones="d").items()})
    pictures(source, "rgb/{}.png", np.concatenate(FRAMES))
    store, _ = imported(source, path, workers=2)
    assert np.array_equal(store[1]["obs/rgb"], FRAMES[1])


def test_a_column_may_name_the_pictures_as_they_lay_on_another_machine(tmp_path, path):
    pictures(tmp_path / "in", "IMG/{}.png", FRAMES[0])
    lines = [f"C:\\run\\IMG\\{step}.png,{step / 2}" for step in (5, 2, 7)]
    (tmp_path / "in/log.csv").write_text("\n".join(["front,action", *lines]))
    assert np.array_equal(imported(tmp_path / "in", path)[0][0]["obs/front"], FRAMES[0][[5, 2, 7]])
    (tmp_path / "in/IMG/2.png").unlink()
    with pytest.raises(FormatError, match="png', which is not there"):
        imported(tmp_path / "in", tmp_path / "other")


def test_a_camera_at_another_rate_is_reported(tmp_path, path):
    save(tmp_path / "in/data.pkl", episodes(**USUAL)[0])
    pictures(tmp_path / "in", "top/{}.png", FRAMES[1])
    store, notes = imported(tmp_path / "in", path)
    assert "obs/top" not in store.signature and "'top': it does not have one frame for each step" in notes
