"""What an env tells of itself: how many envs it steps at once, when it resets them, and at what rate it runs.

Isaac Lab's and ManiSkill's envs are `gym.Env`s that step a batch. Isaac Lab resets an env inside the step that ends
its episode. ManiSkill leaves that to the caller, or to its `ManiSkillVectorEnv`.
"""

from collections.abc import Mapping

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

from episodestore.adapters.tensors import Value, on_host
from episodestore.aliases import Array
from episodestore.fields.rates import as_rate

Env = gym.Env[Value, Value] | VectorEnv[Value, Value, Value]

#: Gymnasium's and ManiSkill's wrappers that step their env once a step. Any other may repeat actions.
_STEP_FOR_STEP = {
    "ActionWrapper",
    "Autoreset",
    "CPUGymWrapper",
    "ManiSkillVectorEnv",
    "ObservationWrapper",
    "OrderEnforcing",
    "PassiveEnvChecker",
    "RecordEpisode",
    "RecordEpisodeStatistics",
    "RecordVideo",
    "RewardWrapper",
    "TimeLimit",
    "TimeLimitWrapper",
    "Wrapper",
}


def layers_of(env: Env) -> list[Env]:
    """Return the env and those that it wraps, outermost first."""
    if isinstance(env, gym.Wrapper | gym.vector.VectorWrapper):
        return [env, *layers_of(env.env)]
    inner = getattr(env, "_env", None)  # ManiSkillVectorEnv wraps an env without being a wrapper.
    if isinstance(env, VectorEnv) and isinstance(inner, gym.Env):
        return [env, *layers_of(inner)]
    return [env]


def batch_size_of(env: Env) -> int | None:
    """Return the env's `num_envs`, or None if it has none."""
    count = _attribute(env, "num_envs")
    return int(count) if isinstance(count, int | np.integer) else None


def is_stock_vector(env: Env) -> bool:
    """Say whether it is a vector env that Gymnasium makes of single ones. Those reset just what they are asked to."""
    return isinstance(env.unwrapped, gym.vector.SyncVectorEnv | gym.vector.AsyncVectorEnv)


def autoreset_mode_of(env: Env, batched: bool) -> AutoresetMode:
    """Return when the env resets itself after an ending. `batched` says whether it steps a batch."""
    if any(isinstance(layer, gym.wrappers.Autoreset) for layer in layers_of(env)):
        return AutoresetMode.NEXT_STEP
    if not batched:
        return AutoresetMode.DISABLED
    # ManiSkillVectorEnv writes SAME_STEP into the metadata that all ManiSkill envs share, whatever it does itself.
    auto_reset = _attribute(env, "auto_reset")
    if isinstance(auto_reset, bool):
        return AutoresetMode.SAME_STEP if auto_reset else AutoresetMode.DISABLED
    is_vector = isinstance(env, VectorEnv)
    if not is_vector and _attribute(env, "elapsed_steps") is not None:
        return AutoresetMode.DISABLED
    declared = getattr(env.unwrapped, "autoreset_mode", env.metadata.get("autoreset_mode"))
    if declared is not None:
        return AutoresetMode(declared)
    # Older Isaac Lab declares nothing. If another such env does not reset, only final observations are left out.
    return AutoresetMode.NEXT_STEP if is_vector else AutoresetMode.SAME_STEP


def step_counts(env: Env, count: int) -> Array | None:
    """Return how far each env is into its episode, if the simulator counts that."""
    for name in ("elapsed_steps", "episode_length_buf"):
        counts = getattr(env.unwrapped, name, None)
        if counts is not None and np.shape(counts) == (count,):
            return np.array(on_host(counts))
    return None


def asked_to_reset(env: Env, count: int, arguments: Mapping[str, Value]) -> Array:
    """Return which envs these arguments of `reset` name, in the words of Gymnasium, ManiSkill or Isaac Lab."""
    options = arguments.get("options") or {}
    choices = [options.get("reset_mask")]
    if not is_stock_vector(env):
        choices += [options.get("env_idx"), arguments.get("env_ids")]
    chosen = next((choice for choice in choices if choice is not None), slice(None))
    asked = np.zeros(count, bool)
    asked[on_host(chosen)] = True
    return asked


def final_observations(env: Env, info: Value) -> Value:
    """Return the observations from before this step's resets, as a batch or one for each env, or else None."""
    if isinstance(info, list):  # From Gymnasium's DictInfoToList.
        finals = np.fromiter((own.get("final_obs") for own in info), object)
        return finals if any(final is not None for final in finals) else None
    # Isaac Lab keeps the last ones in its info, also when a reset from its window gives none.
    resets = getattr(env.unwrapped, "reset_buf", None)
    if resets is not None and not np.any(on_host(resets)):
        return None
    return info.get("final_obs", info.get("final_observation"))


def rate_of_env(env: Env) -> float | None:
    """Return the env's steps a second, if the simulator states them and no wrapper may have changed them."""
    *wrappers, base = layers_of(env)
    # A wrapper goes by the class that defines its step.
    classes = {type(wrapper).step.__qualname__.split(".")[0] for wrapper in wrappers}
    if not classes <= _STEP_FOR_STEP:
        return None
    # In other envs than Gymnasium's own, `dt` may be the physics' step. `render_fps` is only the speed of a video.
    is_gymnasiums = type(base).__module__.startswith("gymnasium.")
    seconds = getattr(base, "dt" if is_gymnasiums else "step_dt", None)
    if isinstance(seconds, float) and seconds > 0:
        return as_rate(round(1 / seconds, 6))
    return as_rate(getattr(base, "control_freq", None))


def _attribute(env: Env, name: str) -> object:
    """Return an attribute of the outermost layer that has it, or None."""
    for layer in layers_of(env):
        if hasattr(layer, name):
            return getattr(layer, name)
    return None
