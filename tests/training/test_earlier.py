import shutil

import pytest
import torch
from safetensors.torch import load_file
from typer.testing import CliRunner

from rumex_repro.cli import app
from rumex_repro.errors import InputError
from rumex_repro.models.saved import load_model
from rumex_repro.runs.extracts import portable_config
from rumex_repro.runs.records import CHECKPOINT, load_run
from rumex_repro.sweeps.sweep import plan_sweep
from rumex_repro.training.config import Config
from rumex_repro.training.run import train
from tests.training.runs import assert_same_result, run

LORA = {"backbone": "test_vit", "lora_rank": 2}


def content(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("changes", [{}, LORA, {"method": "m2s2da"}], ids=["frozen", "lora", "m2s2da"])
def test_a_run_continued_from_4_to_8_epochs_is_a_run_of_8(changes, tiny_run, tmp_path):
    values = tiny_run | changes | {"epoch_tiles": 8}
    short = run(values, epochs=4)
    stored = content(short.folder)
    command = ["train", f"--continue-from={short.folder}", "--epochs=8", f"--out={tmp_path / 'long'}"]
    CliRunner().invoke(app, command, catch_exceptions=False)
    longer = load_run(tmp_path / "long")
    assert_same_result(longer, run(values, epochs=8, out=tmp_path / "unbroken"))
    assert longer.epochs.seconds[:4].tolist() == short.epochs.seconds.tolist()
    assert content(short.folder) == stored
    assert portable_config(longer.summary)["continue_from"] == "epoch 4"


def test_a_sweep_continues_each_run_from_its_own_and_finds_them_again(tiny_run, tmp_path):
    runs, values = tmp_path / "runs", tiny_run | {"out": None}

    def sweep(**changes):
        jobs = plan_sweep([Config(**values | changes, seed=seed) for seed in (0, 1)], runs)
        return [job.state for job in jobs], [train(**job.parameters) for job in jobs]

    _, earlier = sweep(epochs=1)
    for epochs in (2, 3):
        _, later = sweep(epochs=epochs, continue_from=runs)
        assert [r.summary["continues"]["identity"] for r in later] == [r.summary["identity"] for r in earlier]
        earlier = later
    assert sweep(epochs=2, continue_from=runs)[0] == ["finished", "finished"]


def test_a_sweep_that_adds_epochs_keeps_the_run_of_a_method_that_has_just_one(tiny_run, tmp_path):
    values = tiny_run | {"out": None, "method": "robust", "input_size": 128, "epoch_tiles": 32}
    (first,) = plan_sweep([Config(**values)], runs := tmp_path / "runs")
    train(**first.parameters)
    (later,) = plan_sweep([Config(**values | {"epochs": 8, "continue_from": runs})], runs)
    assert (later.state, later.folder) == ("finished", first.folder)


def test_what_cannot_be_continued_is_refused_and_left_whole(tiny_run, tmp_path):
    folder = run(tiny_run).folder
    stored, more = content(folder), {"continue_from": folder, "epochs": 3, "out": tmp_path / "more"}
    for changes, message in [
        ({"epochs": 2}, "has reached epoch 2"),
        ({"seed": 1}, "seed was 0"),
        ({"out": folder}, "another `out`"),
        ({"continue_from": tmp_path / "absent"}, "no finished run"),
    ]:
        with pytest.raises(InputError, match=message):
            run(tiny_run | more | changes)
    assert content(folder) == stored
    (folder / CHECKPOINT).unlink()
    with pytest.raises(InputError, match=r"release 0\.1\.0.*start_from"):
        train(**more)


@pytest.mark.parametrize("changes", [{"unfreeze": 3}, LORA], ids=["resnet", "lora"])
def test_a_run_starts_with_the_scores_of_its_model(changes, tiny_run, tmp_path):
    first = run(tiny_run | changes, epoch_tiles=16, backbone_learning_rate=0.01)
    data = {name: tiny_run[name] for name in ("source", "target")}
    second = train(**data, start_from=first.folder, epochs=1, learning_rate=1e-12, seed=1, out=tmp_path / "b")
    assert second.tiles.score.to_numpy() == pytest.approx(first.tiles.score.to_numpy(), abs=1e-5)


def test_a_model_starts_another_method_at_another_size_and_keeps_its_history(tiny_run, tmp_path):
    values = tiny_run | LORA | {"epochs": 1, "epoch_tiles": 8}
    first = run(values)
    fewer = shutil.copytree(values["source"], tmp_path / "fewer")
    shutil.rmtree(min(path for path in fewer.iterdir() if path.is_dir()))
    values |= {"weights": None, "start_from": first.folder / "model", "source": fewer, "seed": 1}
    second = run(values, method="m3sda_beta", input_size=48, out=tmp_path / "second")
    old, new = (load_file(each.folder / "model" / "weights.safetensors") for each in (first, second))
    assert torch.equal(*(each["backbone.net.patch_embed.proj.weight"] for each in (old, new)))
    assert load_model(second.folder).card.labelled_images == load_model(first.folder).card.labelled_images
    assert portable_config(second.summary)["start_from"] == "run"


def test_a_model_that_does_not_fit_is_refused(tiny_run, tmp_path):
    values = tiny_run | {"weights": None, "start_from": run(tiny_run).folder, "out": tmp_path / "second"}
    one, other = sorted(path for path in values["source"].iterdir() if path.is_dir())[:2]
    for changes, message in [
        ({"backbone": "test_vit"}, "is a test_resnet"),
        ({"weights": "random"}, "not both"),
        ({"start_from": "pretrained"}, "is a detector"),
        ({"source": one, "target": other}, "taught the model"),
    ]:
        with pytest.raises(InputError, match=message):
            run(values | changes)
    assert not values["out"].exists()
