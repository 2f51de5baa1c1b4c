"""Short runs of RoboBase's `Workspace` on our buffers."""

import hydra
import numpy as np
import robobase
from omegaconf import OmegaConf
from robobase.workspace import Workspace

import episodestore as es
from episodestore.adapters.robobase import UniformReplayBuffer
from tools.callers.robobase.plugin import StockBuffer
from tools.callers.robobase.simulator import ReachFactory

#: These make a run small and local.
SMALL = """
    hydra/launcher=basic wandb.use=false num_gpus=0 log_eval_video=false replay.pin_memory=false replay.num_workers=1
    +env.episode_length=20 +env.stddev_schedule=0.3 batch_size=32 frame_stack=2 demos=20 num_eval_episodes=10
    eval_every_steps=0 log_pretrain_every=0 method.actor_model.mlp_nodes=[64,64]
"""


def workspace_of(folder, overrides):
    with hydra.initialize_config_dir(f"{robobase.__path__[0]}/cfgs", version_base=None):
        cfg = hydra.compose("robobase_config", f"{SMALL} {overrides}".split())
    OmegaConf.resolve(cfg)
    workspace = Workspace(cfg, ReachFactory(), work_dir=folder)
    assert isinstance(workspace.replay_buffer, UniformReplayBuffer)
    return workspace


def before_shutdown(workspace, look):
    """Train, and return what `look` gives while the buffers are still there."""
    seen = []
    shutdown = workspace.shutdown
    workspace.shutdown = lambda: seen.append(look())
    workspace.train()
    shutdown()
    return seen[0]


CLONING = """
    method=bc is_imitation_learning=true action_sequence=4 replay.nstep=1 replay_size_before_train=0 num_train_frames=1
    num_pretrain_steps=150 method.lr=3e-3 method.adaptive_lr=false method.actor_model.output_sequence_network_type=mlp
"""


def test_cloning_action_sequences_from_demos_solves_the_task(tmp_path):
    workspace = workspace_of(tmp_path, CLONING)
    before = workspace.eval()["episode_reward"]
    after = before_shutdown(workspace, workspace.eval)
    print(f"reward {before:.1f}, then {after['episode_reward']:.1f}, with success {after['episode_success']}")
    assert after["episode_success"] >= 0.8 and after["episode_reward"] > before / 2


def test_every_sample_of_the_demos_is_the_stock_buffers(tmp_path):
    workspace = workspace_of(tmp_path, CLONING)
    ours = workspace.replay_buffer
    stock = StockBuffer(
        action_shape=workspace.eval_env.action_space.shape,
        observation_elements=workspace.eval_env.observation_space,
        extra_replay_elements=ours.extra_replay_elements,
    )
    for buffer in (ours, stock):
        workspace.env_factory.load_demos_into_replay(workspace.cfg, buffer)
    assert len(ours) == len(stock) > 100
    indices = list(range(len(ours)))
    batch = ours.sample(len(indices), indices)
    for key, expected in stock.sample(len(indices), indices).items():
        np.testing.assert_array_equal(batch[key], expected, key, strict=True)


ONLINE = """
    method=drqv2 method.critic_model.mlp_nodes=[64,64] num_train_envs=2 replay_size_before_train=20 num_pretrain_steps=4
    num_train_frames=200 num_explore_steps=20 demos=3
"""


def test_online_learning_with_a_second_buffer_of_demos_passes_the_capacity(tmp_path):
    workspace = workspace_of(tmp_path, f"{ONLINE} replay.size=100 demo_batch_size=8 replay.demo_size=100")
    added, batch = before_shutdown(workspace, lambda: (workspace.replay_buffer.add_count, next(workspace.replay_iter)))
    assert added > 150
    assert batch["demo"].tolist() == [0] * 32 + [1] * 8  # The first buffer's demos have been evicted.
    assert all(weights.isfinite().all() for weights in workspace.agent.parameters())


def test_online_learning_sets_priorities_that_the_worker_draws_by(tmp_path):
    store = tmp_path / "replay.zarr"
    workspace = workspace_of(tmp_path, f"{ONLINE} replay.prioritization=true replay.save_dir={store}")

    def look():
        assert es.open(store).num_steps == workspace.replay_buffer.add_count > 150
        return next(workspace.replay_iter)["sampling_probabilities"]

    priorities = before_shutdown(workspace, look)
    assert len(priorities.unique()) > 10 and priorities.max() <= 1
