"""What the rows share: their data, their sizes and a stopwatch."""

import json
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import mkdtemp
from typing import Any
from unittest.mock import patch

from rumex_repro.imagery.images import find_images
from rumex_repro.synthetic.meadow import GROUND, write_flights, write_ground

Row = dict[str, Any]


@dataclass(frozen=True)
class Setting:
    """The data sets, with `pool` from the same site as `air`, and a folder for scratch files."""

    ground: Path
    pool: Path
    air: Path
    scratch: Path
    real: bool
    toy: bool
    model: Path

    def network(self, backbone: str) -> dict[str, Any]:
        """The parameters that choose `backbone`, or its toy."""
        if self.toy:
            small = "test_resnet" if backbone.startswith("resnet") else "test_vit"
            return {"backbone": small, "weights": "random"}
        return {"backbone": backbone, "weights": None if self.real else "random"}

    def folder(self) -> Path:
        """A new empty folder."""
        return Path(mkdtemp(dir=self.scratch))

    def empty_cache(self) -> None:
        """Let what follows start with nothing cached."""
        os.environ["RUMEX_CACHE"] = str(self.folder())

    def thinned(self, dataset: Path, every: int) -> Path:
        """A copy of a real `dataset` with one image in `every`. The synthetic ones are small already."""
        if not self.real:
            return dataset
        copy = shutil.copytree(dataset, self.folder() / dataset.name)
        images = [image.relative_to(copy).as_posix() for image in find_images(copy)]
        left_out = json.dumps([image for number, image in enumerate(images) if number % every])
        settings = (copy / "dataset.toml").read_text().splitlines()
        kept = [line for line in settings if not line.startswith("validation")]  # Its folders may be gone.
        (copy / "dataset.toml").write_text("\n".join([f"exclude = {left_out}", *kept]))
        return copy


def choose_setting(data: Path | None, scratch: Path, toy: bool, model: Path) -> Setting:
    """The real stand-in in the folder `data`, or else a synthetic meadow painted into `scratch`."""
    if data:
        return Setting(data / "ground", data / "air_pool", data / "air", scratch, True, toy, model)
    sites = dict(list(GROUND.items())[:2]) if toy else GROUND
    ground = write_ground(scratch / "ground", sites, sequences=3, images=2 if toy else 8)
    pool = write_flights(scratch / "pool", sites, images=10, seed=1)
    air = write_flights(scratch / "air", sites, images=2 if toy else 10, seed=2)
    return Setting(ground, pool, air, scratch, False, toy, model)


@dataclass
class Stopwatch:
    """Adds up the seconds spent in `with` blocks."""

    seconds: float = 0

    def __enter__(self) -> Stopwatch:
        self.started = time.perf_counter()
        return self

    def __exit__(self, *_: object) -> None:
        self.seconds += time.perf_counter() - self.started


@contextmanager
def timing(owner: object, name: str) -> Iterator[Stopwatch]:
    """Time every call of the function `name` of `owner`."""
    watch, function = Stopwatch(), getattr(owner, name)

    def timed(*arguments: Any, **options: Any) -> Any:
        with watch:
            return function(*arguments, **options)

    with patch.object(owner, name, timed):
        yield watch
