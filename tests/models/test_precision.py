"""bf16, on a CPU that only emulates it if need be, and int8."""

from copy import deepcopy

import numpy as np
import pytest
import torch

from rumex_repro import load_model, map_flight
from rumex_repro.field.mapping import plan_map
from rumex_repro.models.backbones import Backbone, backbone_spec, precision
from rumex_repro.models.int8 import has_vnni
from rumex_repro.synthetic.flight import write_flight
from rumex_repro.synthetic.painting import Item, paint_meadow
from rumex_repro.training.config import Config
from rumex_repro.training.run import train


def allow(monkeypatch, capabilities):
    monkeypatch.delenv("RUMEX_FLOAT32")
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: dict.fromkeys(capabilities, True))


@pytest.mark.parametrize(
    ("capabilities", "expected"),
    [
        (["avx512_bf16", "amx_bf16"], torch.bfloat16),
        (["avx512_bf16", "sse4a"], torch.bfloat16),
        (["avx512_bf16"], torch.float32),
        (["avx2", "sse4a"], torch.float32),
        (["neon"], torch.float32),
    ],
)
def test_a_cpu_takes_bf16_only_where_that_is_faster(monkeypatch, capabilities, expected):
    allow(monkeypatch, capabilities)
    assert precision(torch.device("cpu")) == expected


@pytest.mark.parametrize("values", [{}, {"lora_rank": 2}])
def test_a_run_in_bf16_says_so_and_scores_nearly_the_same(tiny_run, tmp_path, monkeypatch, values):
    values = tiny_run | values | {"backbone": "test_vit"}
    exact = train(Config(**values))
    allow(monkeypatch, ["amx_bf16"])
    reduced = train(Config(**values | {"out": tmp_path / "reduced"}))
    assert [run.summary["precision"] for run in (exact, reduced)] == ["float32", "bfloat16"]
    assert 0 < np.nanmax(np.abs(exact.scores(2) - reduced.scores(2))) < 0.03


def test_scans_in_two_precisions_are_cached_apart(tiny_run, tmp_path, monkeypatch):
    train(Config(**tiny_run))
    frames = write_flight(tmp_path / "flight", strips=1, frames=2, docks=1).frames
    model, options = load_model(tiny_run["out"]), {"tile": 224}
    assert map_flight(model, frames, tmp_path / "exact", **options).record.precision == "float32"
    assert plan_map(model, frames, **options).scan.work()[0] == 0
    allow(monkeypatch, ["amx_bf16"])
    left, tiles = plan_map(model, frames, **options).scan.work()
    assert left == tiles > 0
    assert map_flight(model, frames, tmp_path / "reduced", **options).record.precision == "bfloat16"


needs_vnni = pytest.mark.skipif(not has_vnni(), reason="this CPU has no VNNI")


def allow_int8(monkeypatch):
    allow(monkeypatch, ["avx512_vnni"])


@pytest.mark.parametrize(
    ("name", "capabilities", "expected"),
    [
        ("dinov2_s", ["avx512_vnni", "avx512_bf16"], "int8"),
        ("dinov2_s", ["avx_vnni"], "int8"),
        ("dinov2_s", ["avx512_vnni", "amx_bf16"], "bfloat16"),
        ("dinov2_s", ["avx2"], "float32"),
        ("test_vit", ["avx_vnni"], "float32"),
    ],
)
def test_int8_is_for_the_patches_of_dinov2_s_on_a_cpu_with_vnni(monkeypatch, name, capabilities, expected):
    backbone = Backbone(backbone_spec(name, 28))
    allow(monkeypatch, capabilities)
    assert backbone.patch_precision == expected
    monkeypatch.setenv("RUMEX_FLOAT32", "1")
    assert backbone.patch_precision == "float32"


@needs_vnni
def test_the_detector_finds_the_same_plants_in_int8_and_keeps_its_weights(monkeypatch, tmp_path):
    picture = paint_meadow(672, 448, [Item(150, 200, 40, "dock"), Item(500, 300, 50, "dock")])
    exact = load_model("pretrained", "cpu")
    expected, digest = exact.detect(picture), exact.digest
    allow_int8(monkeypatch)
    found = (detector := load_model("pretrained", "cpu")).detect(picture)
    assert len(found) == len(expected) == 2 and detector.digest != digest
    np.testing.assert_allclose(found[["x", "y"]], expected[["x", "y"]], atol=2)
    assert 0 < np.abs(found["score"] / expected["score"] - 1).max() < 0.06
    torch.testing.assert_close(detector.backbone.state_dict(), exact.backbone.state_dict(), rtol=0, atol=0)
    assert deepcopy(detector).detect(picture)["score"].equals(found["score"])


@needs_vnni
def test_only_a_detector_is_trained_in_int8_and_its_run_says_so(tiny_run, tmp_path, monkeypatch):
    values = tiny_run | {"backbone": "dinov2_s", "input_size": 56, "device": "cpu"}
    exact = train(Config(**values))
    allow_int8(monkeypatch)
    classifier = train(Config(**values | {"out": tmp_path / "classifier"}))
    assert classifier.summary["precision"] == load_model(classifier.folder, "cpu").precision == "float32"
    np.testing.assert_array_equal(classifier.scores(2), exact.scores(2))
    values |= {"method": "robust", "epoch_tiles": 8, "input_size": 224, "target": None}
    assert train(Config(**values | {"out": tmp_path / "detector"})).summary["precision"] == "int8"
