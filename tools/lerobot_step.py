"""Take one training step of a small ACT on each LeRobot dataset given. It runs in LeRobot's own Python."""

import sys
from pathlib import Path

import torch
from lerobot.configs import FeatureType
from lerobot.datasets.factory import resolve_delta_timestamps
from lerobot.datasets.lerobot_dataset import LeRobotDataset, LeRobotDatasetMetadata
from lerobot.policies.act.configuration_act import ACTConfig
from lerobot.policies.factory import make_policy, make_pre_post_processors
from lerobot.utils.feature_utils import dataset_to_policy_features


def small_act(meta: LeRobotDatasetMetadata) -> ACTConfig:
    config = ACTConfig(
        device="cpu",
        pretrained_backbone_weights=None,
        chunk_size=4,
        n_action_steps=4,
        dim_model=32,
        n_heads=2,
        dim_feedforward=64,
        n_encoder_layers=1,
        n_vae_encoder_layers=1,
    )
    if meta.depth_keys:  # ACT's backbone takes three channels, also from LeRobot's own recordings.
        features = dataset_to_policy_features(meta.features)
        inputs = {key: feature for key, feature in features.items() if feature.type is not FeatureType.ACTION}
        config.input_features = {key: feature for key, feature in inputs.items() if key not in meta.depth_keys}
    return config


def train_step(root: Path) -> None:
    repo = f"local/{root.name}"
    meta = LeRobotDatasetMetadata(repo, root=root)
    config = small_act(meta)
    dataset = LeRobotDataset(repo, root=root, delta_timestamps=resolve_delta_timestamps(config, meta))
    policy = make_policy(config, ds_meta=dataset.meta)
    preprocess, _ = make_pre_post_processors(config, dataset_stats=dataset.meta.stats)
    batch = torch.utils.data.default_collate([dataset[0], dataset[len(dataset) - 1]])
    loss, _ = policy.train().forward(preprocess(batch))
    loss.backward()
    gradients = torch.cat([weights.grad.flatten() for weights in policy.parameters() if weights.grad is not None])
    if not (gradients.isfinite().all() and gradients.any()):
        sys.exit(f"{root.name}: the loss is {loss.item()}, and its gradients are unusable")
    print(
        f"{root.name}: {len(dataset)} steps, state {config.robot_state_feature.shape}, "
        f"action {config.action_feature.shape}, {len(config.image_features)} cameras, loss {loss.item():.3g}"
    )
    for key in meta.depth_keys:
        print(f"  {key}: {batch[key].min():g} to {batch[key].max():g} {dataset.depth_output_unit}")


if __name__ == "__main__":
    for folder in sys.argv[1:]:
        train_step(Path(folder))
