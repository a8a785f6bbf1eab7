"""The CUDA path against the CPU's, with random weights. Without a GPU these are skipped."""

from functools import partial

import numpy as np
import pytest
import torch

from rumex_repro import adapt, evaluate, load_model, load_run, map_flight
from rumex_repro.field.scanning import scanner
from rumex_repro.methods.registry import methods
from rumex_repro.models.detection import screen
from rumex_repro.synthetic.flight import write_flight
from rumex_repro.training.processes import from_first, joined, spawn
from tests.training.runs import assert_same_to_rounding, run

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")

LORA = {"backbone": "test_vit", "lora_rank": 2}
CASES = {
    name: {"method": name} | ({} if kind.needs.backbone == "frozen" else {"unfreeze": 10})
    for name, kind in methods().items()
} | {"frozen": {}, "lora": LORA, "fast": LORA | {"recipe": "fast"}}


@pytest.fixture(autouse=True)
def exact_convolutions(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)


@pytest.fixture(scope="module")
def detector(tiny_data, tmp_path_factory):
    values = {"backbone": "dinov2_s", "weights": "random", "method": "robust", "epoch_tiles": 64}
    return run(values, source=tiny_data[0], out=tmp_path_factory.mktemp("detector") / "run").folder


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize("case", CASES)
def test_a_model_trained_on_the_gpu_scores_alike_on_the_cpu(case, precision, tiny_run, monkeypatch):
    if precision == "bfloat16":
        monkeypatch.delenv("RUMEX_FLOAT32")
    record = run(tiny_run | CASES[case])
    assert record.summary["precision"] == precision
    tiles = np.random.default_rng(0).integers(256, size=(8, 64, 64, 3), dtype=np.uint8)
    on_gpu, on_cpu = (load_model(record.folder, device).predict(tiles).scores for device in ("cuda", "cpu"))
    np.testing.assert_allclose(on_gpu, on_cpu, atol=1e-3 if precision == "float32" else 0.05)
    assert evaluate(record.folder, tiny_run["target"])["pooled"]["f1"] == pytest.approx(
        record.summary["pooled"]["f1"], abs=0.05
    )


def test_a_continued_run_equals_an_unbroken_one(tiny_run, tmp_path):
    run(values := tiny_run | LORA)
    assert_same_to_rounding(run(values, epochs=4), run(values, epochs=4, out=tmp_path / "unbroken"))


def run_joined(values):
    with joined(1, "cuda"):
        assert torch.distributed.get_backend() == "nccl" and from_first("shared") == "shared"
        run(values)


def test_a_run_in_an_nccl_group_equals_one_alone(tiny_run, tmp_path):
    spawn(partial(run_joined, values := tiny_run | LORA | {"method": "m2s2da"}), 1)
    assert_same_to_rounding(load_run(values["out"]), run(values, out=tmp_path / "alone"))


def test_a_screened_map_is_the_same_on_both_devices(detector, tmp_path, monkeypatch):
    monkeypatch.setattr(scanner, "LESSON_WINDOWS", 8)
    monkeypatch.setattr(scanner, "LESSON_BLOCKS", 1)
    monkeypatch.setattr(screen, "LEAST_EXPLAINED", 0)
    frames, found = write_flight(tmp_path / "flight", strips=2, frames=4, docks=5).frames, []
    for device in ("cuda", "cpu"):
        monkeypatch.setenv("RUMEX_CACHE", str(cache := tmp_path / f"{device}-cache"))
        plants = map_flight(detector, frames, tmp_path / device, device=device).candidates
        found.append(plants.nlargest(5, "probability").sort_values("east")[["east", "north", "probability"]])
        assert list(cache.rglob("screen.npz")) and len(plants)
    np.testing.assert_allclose(*found, atol=0.02, rtol=0)


def test_a_detector_adapts_alike_on_both_devices(detector, tiny_data, tmp_path):
    on_gpu, on_cpu = (adapt(detector, tiny_data[1], tmp_path / name, device=name) for name in ("cuda", "cpu"))
    assert vars(on_gpu.calibration) == pytest.approx(vars(on_cpu.calibration), abs=0.01)
