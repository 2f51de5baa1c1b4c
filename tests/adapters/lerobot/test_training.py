"""`episodestore lerobot-train` against LeRobot's trainer on its own format. Each run takes a few steps."""

import json
import re
from pathlib import Path

import pytest
from click.testing import CliRunner

import episodestore as es
from episodestore.cli.main import cli
from episodestore.demo.task import record
from tests.formats.lerobot.sets import run_lerobot

SMALL_RUN = """
    --policy.device=cpu --policy.push_to_hub=false --save_checkpoint=false
    --steps=3 --batch_size=2 --num_workers=0 --log_freq=1 --seed=7
"""
POLICIES = {
    "act": """
        --policy.type=act --policy.pretrained_backbone_weights=null --policy.chunk_size=8 --policy.n_action_steps=8
        --policy.dim_model=32 --policy.n_heads=2 --policy.dim_feedforward=64 --policy.n_encoder_layers=1
        --policy.n_vae_encoder_layers=1 --policy.use_vae=false
    """,
    "diffusion": """
        --policy.type=diffusion --policy.pretrained_backbone_weights=null --policy.down_dims=[16,32]
        --policy.resize_shape=[96,96]
    """,
    "smolvla": """
        --policy.type=smolvla --policy.vlm_model_name=vlm --policy.num_vlm_layers=2 --policy.chunk_size=8
        --policy.n_action_steps=8 --policy.resize_imgs_with_padding=[64,64] --policy.max_state_dim=48
        --policy.max_action_dim=48
    """,
}


def losses(folder, module, arguments):
    script = f"import runpy, sys; sys.argv[1:] = {arguments.split()}; runpy.run_module({module!r}, None, '__main__')"
    return [float(loss) for loss in re.findall(r" loss:(\S+)", run_lerobot(script, folder))]


@pytest.fixture(scope="module", params=["v20_gr00t_picknplace", "v21_unitree_g1_partial"])
def folder(request, shared, tmp_path_factory):
    """Two episodes of a published set, as a store and in LeRobot's format."""
    folder = tmp_path_factory.mktemp("training")
    run_lerobot(Path(__file__).with_name("tiny_vlm.py").read_text(), folder)
    es.import_dataset(shared / "data/lerobot" / request.param, folder / "store.zarr", settings={"episodes": "1-2"})
    es.export_dataset(es.open(folder / "store.zarr"), folder / "set", format="lerobot")
    return folder


@pytest.mark.parametrize("policy", POLICIES)
def test_the_first_losses_are_those_on_lerobots_own_format(folder, policy):
    options = SMALL_RUN + POLICIES[policy]
    own_format = f"--dataset.repo_id=local/set --dataset.root=set --output_dir=theirs/{policy} --trackio.enable=false"
    theirs = losses(folder, "lerobot.scripts.lerobot_train", own_format + options)
    ours = losses(folder, "episodestore", f"lerobot-train store.zarr --output_dir=ours/{policy}" + options)
    print(theirs, ours)
    assert len(set(theirs)) == 3
    assert ours == theirs


def test_a_run_on_a_tagged_view_resumes_only_on_the_same_episodes(path, tmp_path):
    run_lerobot("", tmp_path)
    list(record(str(path), 4))
    assert CliRunner().invoke(cli, ["tag", str(path), "some", "--ids", "1-3"]).exit_code == 0
    command = "lerobot-train store.zarr --resize 32x32 --cache frames"
    options = f"{SMALL_RUN} {POLICIES['act']} --save_checkpoint=true --save_freq=2 --output_dir=run --num_workers=1"
    whole = losses(tmp_path, "episodestore", f"{command} --at some {options} --dataset.eval_split=0.3")
    saved = tmp_path / "run/checkpoints/000002/pretrained_model/train_config.json"
    assert json.loads(saved.read_text())["trackio"]["push_to_hub"] is False
    assert any(file.is_file() for file in (tmp_path / "frames").rglob("*"))
    resume = "--resume=true --config_path=run/checkpoints/000002/pretrained_model/train_config.json --num_workers=0"
    with pytest.raises(AssertionError, match="this run began on local/store-v"):
        losses(tmp_path, "episodestore", f"{command} {resume}")
    assert losses(tmp_path, "episodestore", f"{command} --at some {resume} --save_checkpoint=false") == whole[2:]


@pytest.mark.parametrize(
    ("arguments", "ranks", "said"),
    [
        ("STORE --cache frames", "1", "go with --resize"),
        ("--steps=1 STORE", "1", "name the store before"),
        ("STORE", "2", "pass --at"),
    ],
)
def test_a_wrong_command_is_refused(path, arguments, ranks, said):
    list(record(str(path), 1))
    words = [str(path) if word == "STORE" else word for word in arguments.split()]
    result = CliRunner().invoke(cli, ["lerobot-train", *words], env={"WORLD_SIZE": ranks})
    assert result.exit_code == 2 and said in result.output
