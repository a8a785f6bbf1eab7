"""The training rows: each is a run of ours beside the plain loop."""

import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from PIL import Image
from torch import nn

from benchmarks.speed.setting import Row, Setting, Stopwatch, timing
from rumex_repro.data.store import stream_tiles
from rumex_repro.data.tiling import UNCLEAR
from rumex_repro.evaluation.metrics import tile_metrics
from rumex_repro.imagery.threads import usable_cores
from rumex_repro.models.backbones import inference_batch, meta_model, precision
from rumex_repro.runs.records import RunRecord
from rumex_repro.training import run
from rumex_repro.training.config import Config
from rumex_repro.training.loaders import Loader
from rumex_repro.training.plan import RunPlan, plan_run
from rumex_repro.training.trainer import Trainer, build_method


def plain_run(setting: Setting, plan: RunPlan, epochs: int, target_each_epoch: bool = True) -> dict[str, Any]:
    """The log of the plain loop, from the first weights and with the batches of the run that `plan` is."""
    config, tiles, folder = plan.config, plan.data.tiles, setting.folder()
    method = build_method(config, plan.weights, tiles.domain[tiles.split == "train"].nunique())
    backbone, heads, trainer = (
        method.network.backbone,
        method.network.heads,
        Trainer(method, None, tiles, config),
    )
    spec, device = backbone.spec, backbone.mean.device
    for row, pixels in enumerate(stream_tiles(tiles, spec.input_size)):
        Image.fromarray(pixels).save(folder / f"{row}.png", compress_level=1)
    draws = [trainer.draw_epoch(epoch) for epoch in range(1, epochs + 1)]
    job = config.model_dump(include={"lora_rank", "learning_rate", "moment_weight"}) | {
        "architecture": spec.architecture,
        "options": {"img_size": spec.crop} if hasattr(meta_model(spec.architecture), "patch_embed") else {},
        "mean": torch.tensor(spec.mean),
        "std": torch.tensor(spec.std),
        "learns": bool(config.unfreeze),
        "heads": len(heads),
        "state": nn.ModuleList([backbone.net, heads]).cpu().state_dict(),
        "backbone_learning_rate": config.backbone_learning_rate or 0,
        "batch": config.batch_size,
        "scoring_batch": inference_batch(backbone),
        "device": device.type,
        "bf16": precision(device) == torch.bfloat16,
        "workers": min(8, usable_cores()) if device.type == "cuda" else 0,
        "labels": tiles.label.tolist(),
        "epochs": [(seed, steps.tolist()) for seed, steps in draws],
        "validation": plan.data.rows("validation").tolist(),
        "target": np.flatnonzero((tiles.split == "target") & (tiles.label != UNCLEAR)).tolist(),
        "target_each_epoch": target_each_epoch,
    }
    torch.save(job, folder / "job.pt")
    # Huge pages are a tuning of ours, which a plain loop would not have.
    plain = {name: value for name, value in os.environ.items() if name != "THP_MEM_ALLOC_ENABLE"}
    subprocess.run([sys.executable, Path(__file__).with_name("plain_loop.py"), folder], env=plain, check=True)
    return torch.load(folder / "log.pt")


def our_run(setting: Setting, config: Config) -> tuple[RunRecord, dict[str, float]]:
    """The run from a cold cache, and its seconds: in all, in its epochs, waiting for data, and after them."""
    waiting, batches = Stopwatch(), Loader.batches

    def timed_batches(feed: Loader, steps: np.ndarray) -> Iterator[torch.Tensor]:
        with waiting:
            loader = batches(feed, steps)
        for _ in steps:
            with waiting:
                batch = next(loader)
            yield batch

    setting.empty_cache()
    with (
        patch.object(Loader, "batches", timed_batches),
        timing(run, "fit") as epochs,
        timing(run, "chosen_scores") as scoring,
        Stopwatch() as whole,
    ):
        record = run.train(config.model_copy(update={"out": setting.folder()}))
    watches = {"whole": whole, "epochs": epochs, "waiting": waiting, "last scoring": scoring}
    return record, {name: watch.seconds for name, watch in watches.items()}


def score_gap(record: RunRecord, log: dict[str, Any]) -> float:
    """The largest difference in a validation or target tile's score, after the plain loop's last epoch."""
    ours = record.scores(len(log["epochs"]))[record.tiles.label != UNCLEAR]
    return float(np.abs(ours - log["epochs"][-1]["scores"].numpy()).max())


def _config(setting: Setting, backbone: str, every: int, **values: Any) -> Config:
    source, target = (setting.thinned(dataset, every) for dataset in (setting.ground, setting.air))
    size = 32 if setting.toy else 224
    return Config(**setting.network(backbone), source=source, target=target, input_size=size, **values)


def frozen(setting: Setting) -> Iterator[Row]:
    """Frozen backbone, 90 epochs, cold cache, float32"""
    plan = plan_run(_config(setting, "dinov2_s", every=4, epochs=90))
    with patch.dict(os.environ, RUMEX_FLOAT32="1"):
        log = plain_run(setting, plan, epochs=2)
        record, seconds = our_run(setting, plan.config)
    baseline = log["set_up"] + 90 * np.mean([epoch["seconds"] for epoch in log["epochs"]])
    yield {
        "Tiles": len(plan.data.tiles),
        "Plain loop, from 2 epochs (s)": baseline,
        "Ours (s)": seconds["whole"],
        "Ratio": baseline / seconds["whole"],
        "Largest score gap": score_gap(record, log),
    }


def paper(setting: Setting) -> Iterator[Row]:
    """An epoch with `recipe = paper`"""
    works = {
        "ResNet50, unfreeze 10": ("resnet50", {"unfreeze": 10, "batch_size": 16}),
        "DINOv2-S, LoRA 8": ("dinov2_s", {"lora_rank": 8, "batch_size": 16}),
        "ResNet50, M³SDA-β": ("resnet50", {"method": "m3sda_beta", "batch_size": 8, "epoch_tiles": 32}),
    }
    for work, (backbone, values) in works.items():
        plan = plan_run(_config(setting, backbone, every=16, epochs=2, **values))
        log = plain_run(setting, plan, epochs=2)
        record, seconds = our_run(setting, plan.config)
        baseline = sum(epoch["seconds"] for epoch in log["epochs"])
        yield {
            "Work": work,
            "Plain loop (s)": baseline / 2,
            "Ours (s)": seconds["epochs"] / 2,
            "Ratio": baseline / seconds["epochs"],
            "Waiting for data (%)": 100 * seconds["waiting"] / seconds["epochs"],
            "Ours, once a run (s)": seconds["whole"] - seconds["epochs"],
            "Largest score gap": score_gap(record, log),
        }


def fast(setting: Setting) -> Iterator[Row]:
    """LoRA with `recipe = fast`"""
    values = setting.network("dinov2_s") | {"lora_rank": 8, "source": setting.pool, "target": setting.air}
    values |= {"input_size": 32} if setting.toy else {}
    for seed in range(1 if setting.toy else 3):
        plan = plan_run(Config(**values, seed=seed))
        log = plain_run(setting, plan, epochs=3, target_each_epoch=False)
        record, seconds = our_run(setting, Config(**values, seed=seed, recipe="fast"))
        f1 = np.array([epoch["f1"] for epoch in log["epochs"]])
        elapsed = log["set_up"] + np.cumsum([epoch["seconds"] for epoch in log["epochs"]])
        labels = record.tiles.query(f"split == 'target' and label != {UNCLEAR}").label
        ours = seconds["whole"] - seconds["last scoring"]
        yield {
            "Seed": seed,
            "Plain loop's best epoch": int(f1.argmax()) + 1,
            "Plain loop to its best (s)": elapsed[f1.argmax()],
            "Plain loop to within 0.02 (s)": elapsed[np.argmax(f1 >= f1.max() - 0.02)],
            "Ours (s)": ours,
            "Ratio": elapsed[f1.argmax()] / ours,
            "Validation F1, plain loop": f1.max(),
            "Validation F1, ours": record.summary["validation_f1"],
            "Target F1, plain loop": tile_metrics(labels, log["target"])["f1"],
            "Target F1, ours": record.summary["pooled"]["f1"],
        }
