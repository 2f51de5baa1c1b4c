"""One process of a training run under DDP, Accelerate and Lightning. It writes the batches that it saw as JSON."""

import contextlib
import itertools
import json
import os
import sys
from pathlib import Path

import accelerate
import lightning
import torch

import episodestore as es
from episodestore.adapters.torch import loader

FOLDER = Path(sys.argv[1])
RANK = int(os.environ["RANK"])
WORLD = int(os.environ["WORLD_SIZE"])
SAMPLES = es.Windows(es.open(FOLDER / "store.zarr"), {"x": 0, "words": 0})
#: With and without a rank of the sampler's own, and with and without workers.
SETUPS = {"ranked": ({"rank": RANK, "world_size": WORLD}, 0), "unranked": ({}, 1)}
EPOCHS = 2


def make(setup, **settings):
    ranks, workers = SETUPS[setup]
    sampler = es.Sampler(SAMPLES, 2, **ranks | settings)
    context = "fork" if workers else None
    return sampler, loader(
        sampler, num_workers=workers, persistent_workers=workers > 0, multiprocessing_context=context
    )


def seen(batch):
    return [batch["sample/index"].tolist(), batch["sample/real"].tolist(), batch["words"]]


def error_of(call):
    try:
        call()
    except es.EpisodeStoreError as error:
        return str(error)


def with_ddp():
    model = torch.nn.Linear(1, 1)
    model = torch.nn.parallel.DistributedDataParallel(model) if WORLD > 1 else model

    def run(state):
        sampler, batches = make("unranked", rank=RANK, world_size=WORLD)
        sampler.load_state_dict(state or sampler.state_dict())
        for _ in range(sampler.state_dict()["epoch"], EPOCHS):
            for batch in batches:
                model(batch["x"]).sum().backward()
                yield seen(batch), sampler.state_dict()

    whole, states = zip(*run(None))
    return {"whole": whole, "resumed": [[batch for batch, _ in run(state)] for state in states]}


def with_accelerate(setup):
    accelerator = accelerate.Accelerator(cpu=True)
    model = accelerator.prepare(torch.nn.Linear(1, 1))

    def run(sampler, batches):
        for _ in range(sampler.state_dict()["epoch"], EPOCHS):
            for batch in batches:
                accelerator.backward(model(batch["x"]).sum())
                yield seen(batch), sampler.state_dict()

    def prepared():
        sampler, batches = make(setup)
        return sampler, accelerator.prepare(batches)

    sampler, batches = prepared()
    report = {"length": len(batches), "resumed": []}
    report["whole"], states = zip(*run(sampler, batches))
    for state in states:
        sampler, batches = prepared()
        sampler.load_state_dict(state)
        report["resumed"].append([batch for batch, _ in run(sampler, batches)])
    sampler, batches = prepared()
    batches.set_epoch(1)
    report["skipped"] = list(map(seen, accelerate.skip_first_batches(batches, 1)))
    sampler, batches = prepared()
    report["broken off"] = [seen(batch) for _ in range(EPOCHS) for batch in itertools.islice(batches, 1)]
    sampler, batches = prepared()
    gathered = [accelerator.gather_for_metrics((batch["sample/index"], batch["sample/real"])) for batch in batches]
    report["gathered"] = sorted(index for indices, real in gathered for index in indices[real].tolist())
    sampler, batches = make(setup)
    next(iter(accelerator.prepare(batches, device_placement=[False])))
    report["unplaced"] = error_of(sampler.state_dict)
    report["wrong"] = error_of(lambda: accelerator.prepare(make(setup, rank=0, world_size=3)[1]))
    return report


def with_accelerates_options():
    def prepared(**options):
        accelerator = accelerate.Accelerator(cpu=True, dataloader_config=accelerate.DataLoaderConfiguration(**options))
        sampler = es.Sampler(es.Windows(SAMPLES.store, {"x": 0}), 2)
        batches = accelerator.prepare(loader(sampler))
        accelerator.register_for_checkpointing(sampler)
        return accelerator, batches

    def indices(batches):
        return [batch["sample/index"].tolist() for batch in batches]

    accelerator, batches = prepared()
    next(iter(batches))
    accelerator.save_state(FOLDER / "saved")
    accelerator.wait_for_everyone()
    accelerator, batches = prepared()
    accelerator.load_state(FOLDER / "saved")
    report = {"loaded": indices(batches), "dispatched": indices(prepared(dispatch_batches=True)[1]), "split": None}
    with contextlib.suppress(ValueError):
        report["split"] = indices(prepared(split_batches=True)[1])
    return report


class Model(lightning.LightningModule):
    def __init__(self, setup):
        super().__init__()
        self.layer = torch.nn.Linear(1, 1)
        self.setup_name = setup
        self.trained = []
        self.validated = []

    def val_dataloader(self):
        return make(self.setup_name, order="sequential")[1]

    def training_step(self, batch):
        self.trained.append(seen(batch))
        return self.layer(batch["x"]).sum()

    def validation_step(self, batch):
        self.validated.append(seen(batch))

    def predict_step(self, batch):
        return seen(batch)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.01)


def with_lightning(setup):
    def trainer(*callbacks, **options):
        options |= {"strategy": "ddp"} if WORLD > 1 else {}
        quiet = dict.fromkeys(["logger", "enable_progress_bar", "enable_model_summary", "num_sanity_val_steps"], False)
        options |= quiet | {"enable_checkpointing": bool(callbacks), "callbacks": list(callbacks)}
        return lightning.Trainer(accelerator="cpu", devices=WORLD, max_epochs=EPOCHS, **options)

    def resumed(name):
        model = Model(setup)
        trainer(limit_val_batches=0).fit(model, make(setup)[1], ckpt_path=FOLDER / setup / f"{name}.ckpt")
        return model.trained

    saving = lightning.pytorch.callbacks.ModelCheckpoint
    steps = saving(FOLDER / setup, "{step}", every_n_train_steps=1, save_top_k=-1)
    model = Model(setup)
    trainer(steps, saving(FOLDER / setup, "{epoch}", every_n_epochs=1, save_top_k=-1)).fit(model, make(setup)[1])
    return {
        "whole": model.trained,
        "validated": model.validated,
        "resumed": [resumed(f"step={step + 1}") for step in range(len(model.trained))],
        "after an epoch": resumed("epoch=0"),
        "predicted": trainer().predict(model, model.val_dataloader()),
        "overfit": error_of(lambda: trainer(overfit_batches=1).fit(Model(setup), make(setup)[1])),
    }


if __name__ == "__main__":
    if WORLD > 1:
        torch.distributed.init_process_group("gloo", (FOLDER / "meeting").as_uri(), rank=RANK, world_size=WORLD)
    reports = {"ddp": with_ddp(), "options": with_accelerates_options()}
    reports |= {f"accelerate {setup}": with_accelerate(setup) for setup in SETUPS}
    reports |= {f"lightning {setup}": with_lightning(setup) for setup in SETUPS}
    (FOLDER / f"{RANK}.json").write_text(json.dumps(reports))
