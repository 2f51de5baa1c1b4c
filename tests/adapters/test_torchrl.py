import pickle
import warnings

import numpy as np
import pytest
import torch
from tensordict.nn import NormalParamExtractor, TensorDictModule

import episodestore as es

with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # TorchRL uses its own deprecated classes.
    from torchrl import data, modules, objectives
    from torchrl.collectors import Collector
    from torchrl.envs import GymEnv, RenameTransform
    from torchrl.trainers.algorithms import OfflineToOnlineTrainer

    from episodestore.adapters.torchrl import TransitionStorage

TRAJECTORY = ("collector", "traj_ids")
#: The third episode has no final observation, so its last step is no transition.
STEPS = [0, 1, 2, 3, 100, 101, 102, 200, 201, 202, 203]


@pytest.fixture
def store(path):
    """Step t of episode e has 100 * e + t everywhere. The first terminates, the second is truncated."""
    fields = {
        "obs/arm": es.Field((2,), "float32", observation=True),
        "obs/note": es.Field((), str, observation=True),
        "action": es.Field((1,), "float32"),
        "reward": es.Field((), "float32"),
    }
    with es.Writer(path, fields) as writer:
        for number, length in enumerate([4, 3, 5]):
            values = 100 * number + np.arange(length + 1, dtype=np.float32)
            seen = {"obs/arm": np.stack([values, values], 1), "obs/note": [f"at {value:.0f}" for value in values]}
            steps = {name: rows[:-1] for name, rows in seen.items()} | {"action": values[:-1, None]}
            final = {name: rows[-1] for name, rows in seen.items()} if number < 2 else None
            rewards = values[:-1] * (values[:-1] != 204)
            writer.add_episode(steps | {"reward": rewards}, final=final, terminated=number == 0, truncated=number == 1)
    return es.open(path)


def steps_of(batch):
    return batch["action"].squeeze(-1).int().tolist()


def test_transitions_are_laid_out_as_a_collectors(store):
    storage = TransitionStorage(store)
    batch = storage[0 : len(storage)]
    assert steps_of(batch) == STEPS and batch[TRAJECTORY].tolist() == [step // 100 for step in STEPS]
    assert (batch["next", "obs", "arm"] == batch["obs", "arm"] + 1).all()
    assert batch["next", "obs", "note"] == [f"at {step + 1}" for step in STEPS]
    assert torch.equal(batch["next", "reward"], batch["action"])
    for flag, steps in {"terminated": [3], "truncated": [102, 203], "done": [3, 102, 203]}.items():
        assert batch["next", flag].shape == (11, 1) and steps_of(batch[batch["next", flag][:, 0]]) == steps
    assert set(batch.keys()) == {"obs", "action", "next", "collector"}


def test_every_form_of_index_reads_the_same_steps(store):
    buffer = data.ReplayBuffer(storage=TransitionStorage(store))
    assert steps_of(buffer[-1]) == 203 and buffer[-1]["next", "done"] and buffer[4]["obs", "note"] == "at 100"
    assert steps_of(buffer[torch.tensor([[0, 4], [7, 1]])]) == [[0, 100], [200, 1]]
    assert steps_of(buffer[torch.arange(11) > 8]) == steps_of(buffer[9:]) == steps_of(buffer[[9, 10]]) == [202, 203]
    assert buffer["action"].ravel().tolist() == STEPS and buffer["obs", "note"] == [f"at {step}" for step in STEPS]
    assert steps_of(pickle.loads(pickle.dumps(buffer.storage))[5]) == 101
    with pytest.raises(IndexError, match="11"):
        buffer[11]


def test_an_epoch_without_replacement_has_each_step_once(store):
    buffer = data.TensorDictReplayBuffer(
        storage=TransitionStorage(store), sampler=data.SamplerWithoutReplacement(), batch_size=4
    )
    batches = list(buffer)
    assert sorted(step for batch in batches for step in steps_of(batch)) == STEPS
    assert buffer.storage.transitions[batches[0]["index"]]["action"].ravel().tolist() == steps_of(batches[0])


@pytest.mark.parametrize("options", [{}, {"end_key": ("next", "done")}])
def test_slices_stay_inside_an_episode_and_do_not_read_the_whole_store_each_time(store, options):
    sizes = []
    transitions = es.Transitions(store, transform=lambda batch: sizes.append(len(batch["action"])) or batch)
    sampler = data.SliceSampler(slice_len=3, **options)
    buffer = data.TensorDictReplayBuffer(storage=TransitionStorage(transitions), sampler=sampler, batch_size=300)
    torch.manual_seed(0)
    for _ in range(2):
        slices = {tuple(steps) for steps in steps_of(buffer.sample().reshape(-1, 3))}
        assert slices == {(first, first + 1, first + 2) for first in (0, 1, 100, 200, 201)}
    assert sizes.count(len(STEPS)) == len(options)


def test_torchrls_value_target_is_the_n_step_target_of_the_transitions(store):
    transitions = es.Transitions(store, n_step=3, gamma=0.5, fields=["obs/arm", "action"])
    value = TensorDictModule(lambda arm: arm[:, :1], [("obs", "arm")], ["state_value"])
    estimator = objectives.value.TD0Estimator(gamma=0.5, value_network=value)
    targets = estimator.value_estimate(TransitionStorage(transitions)[0:11])
    batch = transitions[:]
    assert targets.ravel().tolist() == (batch["reward"] + batch["discount"] * batch["next/obs/arm"][:, 0]).tolist()


def test_a_checkpoint_goes_on_with_its_epoch_but_only_over_the_same_transitions(store, tmp_path):
    def buffer_of(source):
        return data.ReplayBuffer(storage=TransitionStorage(source), sampler=data.SamplerWithoutReplacement())

    saved = buffer_of(store)
    seen = steps_of(saved.sample(6))
    saved.dumps(tmp_path / "saved")
    for load in (lambda buffer: buffer.loads(tmp_path / "saved"), lambda b: b.load_state_dict(saved.state_dict())):
        loaded = buffer_of(store)
        load(loaded)
        assert sorted(seen + steps_of(loaded.sample(5))) == STEPS
        with pytest.raises(ValueError, match="other transitions"):
            load(buffer_of(store[1:]))


def test_steps_are_drawn_by_priority(store):
    pytest.importorskip("torchrl._torchrl", reason="TorchRL was compiled for another PyTorch", exc_type=ImportError)
    buffer = data.TensorDictPrioritizedReplayBuffer(alpha=1, beta=1, storage=TransitionStorage(store), batch_size=200)
    torch.manual_seed(0)
    batch = buffer.sample()
    assert set(steps_of(batch)) == set(STEPS)
    buffer.update_tensordict_priority(batch.set("td_error", 1e9 * (batch["action"] == 101)))
    assert set(steps_of(buffer.sample())) == {101}


def test_what_it_cannot_do_is_refused(store):
    buffer = data.ReplayBuffer(storage=TransitionStorage(store))
    for call, message in [
        (lambda: buffer.extend(buffer[0:2]), "only reads"),
        (buffer.empty, "only reads"),
        (lambda: TransitionStorage(store.path), r"es\.open"),
        (lambda: TransitionStorage(store[:0]), "0"),
        (lambda: TransitionStorage(es.Transitions(store, transform=lambda b: {"a": b["action"]}))[0], "terminated"),
    ]:
        with pytest.raises(es.EpisodeStoreError, match=message):
            call()
    assert steps_of(buffer[0:11]) == STEPS


def sac_loss():
    """For three observed numbers and one action."""
    network = torch.nn.Sequential(modules.MLP(3, 2, num_cells=[32]), NormalParamExtractor())
    actor = modules.ProbabilisticActor(
        TensorDictModule(network, ["observation"], ["loc", "scale"]),
        ["loc", "scale"],
        spec=data.Bounded(-1, 1, (1,)),
        distribution_class=modules.TanhNormal,
    )
    critic = modules.ValueOperator(modules.MLP(4, 1, num_cells=[32]), ["observation", "action"])
    return objectives.SACLoss(actor, critic, alpha_init=0.05, fixed_alpha=True)


@pytest.mark.filterwarnings("ignore:.*experimental/prototype", "ignore::FutureWarning")
def test_a_trainer_learns_from_the_store_and_goes_on_with_an_env(path):
    rng = np.random.default_rng(0)
    obs, action = rng.normal(size=(500, 3)).astype("f"), rng.uniform(-1, 1, (500, 1)).astype("f")
    with es.Writer(path) as writer:  # An action pays if it has the sign of the first observed number.
        writer.add_episode({"obs": obs, "action": action, "reward": action[:, 0] * obs[:, 0]}, terminated=True)
    offline = data.ReplayBuffer(storage=TransitionStorage(es.open(path)))
    offline.append_transform(RenameTransform(["obs", ("next", "obs")], ["observation", ("next", "observation")]))
    torch.manual_seed(0)
    loss = sac_loss()
    loss.make_value_estimator(gamma=0.0)
    critics = {"params": list(loss.qvalue_network_params.values(True, True)), "lr": 2e-2}
    actor = {"params": list(loss.actor_network.parameters()), "lr": 3e-3}
    buffer = data.OfflineToOnlineReplayBuffer(offline, online_capacity=100, batch_size=64)
    collector = Collector(
        GymEnv("Pendulum-v1"), loss.actor_network, frames_per_batch=5, auto_register_policy_transforms=False
    )
    OfflineToOnlineTrainer(
        collector=collector,
        total_frames=10,
        offline_steps=100,
        anneal_frames=1000,
        loss_module=loss,
        optimizer=torch.optim.Adam([critics, actor]),
        target_net_updater=objectives.SoftUpdate(loss, eps=0.9),
        replay_buffer=buffer,
        batch_size=64,
        progress_bar=False,
        enable_logging=False,
    ).train()
    chosen = loss.actor_network(offline[0:500])["loc"].detach().numpy()
    assert len(buffer.online_buffer) == 10 and np.mean(chosen[:, 0] * obs[:, 0] > 0) > 0.85
