"""The mapping rows: all of `rumex map` on a P1 flight, beside SAHI driving the same backbone in float32."""

import os
import shlex
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import shapely
import torch
from PIL import Image
from sahi.models.base import DetectionModel
from sahi.predict import get_sliced_prediction
from sahi.prediction import ObjectPrediction
from sahi.slicing import get_slice_bboxes

from benchmarks.flight import FRAME_M, fly, judge, write_mosaic
from benchmarks.meadows import Meadow, paste_meadow
from benchmarks.speed.commands import call
from benchmarks.speed.setting import Row, Setting, Stopwatch
from rumex_repro import load_map, load_model, map_flight
from rumex_repro.data.settings import PAPER_TILE
from rumex_repro.field.maps import FieldMap
from rumex_repro.field.scanning import scans
from rumex_repro.field.scanning.blocks import Block, blocks_of
from rumex_repro.imagery.images import find_images
from rumex_repro.imagery.windows import ImageFile
from rumex_repro.models.backbones import Backbone, backbone_spec, inference_batch, tile_batches
from rumex_repro.models.card import ModelCard
from rumex_repro.models.detection.detector import Detector
from rumex_repro.models.device import pick_device
from rumex_repro.models.network import Network
from rumex_repro.models.saved import Model
from rumex_repro.synthetic.painting import Item, paint_meadow

FIELD_M, TILE_M, RUMEX_SHARE, SAHI_FRAMES = (27.7, 36.4), 0.544, 0.03, 2
USUAL, DENSE = (0.2, 0.6), (0.7, 0.8)  # side and forward overlap


class TileDetector(DetectionModel):
    """A model of ours as SAHI wants it: a slice that scores the threshold is one box."""

    def set_model(self, model: Model, **_: Any) -> None:
        self.model = model

    @torch.inference_mode()
    def perform_batch_inference(self, images: list[np.ndarray]) -> None:
        network = self.model.network.eval()
        scores = torch.cat([network(batch) for batch in tile_batches(images, network.backbone)])
        self._original_predictions = scores.tolist(), len(images[0])

    def _create_object_prediction_list_from_original_predictions(
        self, shift_amount_list: list[list[int]], full_shape_list: list[list[int]]
    ) -> None:
        scores, side = self._original_predictions
        self._object_prediction_list_per_image = [
            [ObjectPrediction([0, 0, side, side], 0, "rumex", None, float(score), shift, shape)]
            * bool(score >= self.confidence_threshold)
            for score, shift, shape in zip(scores, shift_amount_list, full_shape_list, strict=True)
        ]


@patch.dict(os.environ, RUMEX_FLOAT32="1")
def sahi_seconds(setting: Setting, frames: list[Path]) -> float:
    """SAHI's seconds a frame, at its default overlap and in our batches, on the paper's tiles at 224 px.

    Its imports, its pass over the whole frame and all mapping are left out. Weights change no time.
    """
    spec = backbone_spec(setting.network("dinov2_s")["backbone"], 224)
    model = Model(ModelCard(backbone=spec, tile=PAPER_TILE), Network(Backbone(spec)).to(pick_device()))
    detector = TileDetector(model=model, confidence_threshold=1)
    options = {"batch_size": inference_batch(model.network.backbone), "perform_standard_pred": False}
    detector.perform_batch_inference(
        [np.zeros((224, 224, 3), np.uint8)] * 8
    )  # It does not pay for warming up.
    with Stopwatch() as watch:
        for frame in frames:
            get_sliced_prediction(str(frame), detector, PAPER_TILE, PAPER_TILE, verbose=0, **options)
    return watch.seconds / len(frames)


@cache
def _meadow(setting: Setting) -> Meadow:
    if setting.real:
        return paste_meadow(setting.air.parent, setting.air.name, FIELD_M, TILE_M, RUMEX_SHARE)
    side = 640 if setting.toy else 3840
    docks = [Item(x, y, 40, "dock") for x in range(200, side, 640) for y in range(300, side, 640)]
    boxes = np.array([shapely.box(*dock.box) for dock in docks])
    return Meadow(paint_meadow(side, side, docks), 0.005, boxes, np.ones(len(boxes), bool), boxes[:0])


@cache
def _flight(setting: Setting, overlap: tuple[float, float], repeats: tuple[int, int] = (1, 1)) -> Path:
    frames = setting.folder() / "frames"
    fly(_meadow(setting), frames, np.array(overlap), 1024 if setting.toy else 8192, repeats)
    return frames


@cache
def _frame_seconds(setting: Setting) -> float:
    return sahi_seconds(setting, find_images(_flight(setting, USUAL))[:SAHI_FRAMES])


def _accuracy(setting: Setting, field_map: FieldMap) -> Row:
    recall, _, false_alarms = list(judge(field_map, _meadow(setting)).values())[:3]
    return {f"Recall of {len(_meadow(setting).plants)} plants": recall, "False alarms": false_alarms}


def _mapped(setting: Setting, flight: Path, frames: float, flags: str = "", judged: bool = True) -> Row:
    """All of `rumex map` with an empty cache, beside SAHI on the pixels of so many `frames`."""
    setting.empty_cache()
    words = shlex.join([str(setting.model), str(flight), "--out", str(out := setting.folder())])
    with patch.dict(os.environ, RUMEX_VERDICTS=str(setting.folder())):
        seconds, memory, _ = call(f"rumex map {words} {flags}")
    field_map, baseline = load_map(out), frames * _frame_seconds(setting)
    return {
        "Precision": field_map.record.precision,
        "Images": field_map.record.images,
        "SAHI, estimated (s)": baseline,
        "Ours (s)": seconds,
        "Ratio": baseline / seconds,
        "Minutes a hectare": seconds / 60 / (field_map.record.seen_m2 / 1e4),
        "Peak memory (GB)": memory,
    } | (_accuracy(setting, field_map) if judged else {})


def scan(setting: Setting) -> Iterator[Row]:
    """Mapping a flight, from start to exit"""
    frames = _flight(setting, USUAL)
    count, usual = len(find_images(frames)), load_model(setting.model).precision
    for float32 in ["1"] if usual == "float32" else ["", "1"]:
        for flags in ["--fast"] if setting.toy else ["", "--fast"]:
            with patch.dict(os.environ, RUMEX_FLOAT32=float32):
                row = _mapped(setting, frames, count, flags)
            yield {"Scan": flags or "Default"} | row


def every_view(setting: Setting) -> Iterator[Row]:
    """The same flight with no short cut: all of every frame, with no screen, in float32"""

    def whole_frames(images: list[ImageFile], _: object) -> list[Block]:
        return [block for image in images for block in blocks_of(image)]

    with (
        patch.dict(os.environ, RUMEX_FLOAT32="1", RUMEX_VERDICTS=str(setting.folder())),
        patch.object(scans, "plan_blocks", whole_frames),
        patch.object(Detector, "can_screen", False),
    ):
        field_map = map_flight(setting.model, _flight(setting, USUAL), setting.folder())
    yield _accuracy(setting, field_map)


def overlap(setting: Setting) -> Iterator[Row]:
    """The same ground at 80% and 70% overlap"""
    frames = _flight(setting, DENSE)
    yield _mapped(setting, frames, len(find_images(frames)))


def mosaic(setting: Setting) -> Iterator[Row]:
    """An orthomosaic of the same ground"""
    meadow, metres = _meadow(setting), FRAME_M / (1024 if setting.toy else 8192)
    write_mosaic(meadow, path := setting.folder() / "mosaic.tif", metres)
    height, width = (int(side * meadow.metres / metres) for side in meadow.pixels.shape[:2])
    with Image.open(find_images(_flight(setting, USUAL))[0]) as frame:
        slices = [
            len(get_slice_bboxes(*size, PAPER_TILE, PAPER_TILE))
            for size in ((height, width), frame.size[::-1])
        ]
    yield _mapped(setting, path, slices[0] / slices[1])


def growth(setting: Setting) -> Iterator[Row]:
    """Ten times the frames"""
    frames = _flight(setting, USUAL, (2, 5))
    yield _mapped(setting, frames, len(find_images(frames)), judged=False)
