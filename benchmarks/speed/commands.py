"""Every command and public function, on a synthetic input and on one ten times as large."""

import os
import shlex
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from timeit import timeit
from typing import Any, NamedTuple

import numpy as np
import psutil
import requests

import rumex_repro as rumex
from benchmarks.speed.setting import Row, Setting, Stopwatch
from rumex_repro.imagery.images import find_images, load_image
from rumex_repro.models.weights import weights_file
from rumex_repro.sweeps.execution import TRAIN_NOTEBOOK
from rumex_repro.synthetic.meadow import FLIGHTS, GROUND, write_flights, write_ground


def flags(values: dict[str, Any]) -> str:
    """The options of a command, for the `values` that are set."""
    given = {name.replace("_", "-"): str(value) for name, value in values.items() if value is not None}
    return " ".join(f"--{name} {shlex.quote(value)}" for name, value in given.items())


def lines(network: dict[str, str], strips: int, frames: int) -> dict[str, str]:
    """The commands by their titles, in an order in which each finds what it needs."""
    values = network | {"source": "ground", "target": "air"}
    parameters = " ".join(f"-r {name} {shlex.quote(value)}" for name, value in values.items())
    notebook, flight = shlex.quote(str(TRAIN_NOTEBOOK)), f"--strips {strips} --frames {frames}"
    Path("grid.toml").write_text(
        "".join(f"{name} = '{value}'\n" for name, value in values.items()) + "[[runs]]"
    )
    return {
        "rumex --help": "rumex --help",
        "rumex audit": "rumex audit ground",
        "rumex train": f"rumex train {flags(values)}",
        "papermill, features cached": f"papermill {notebook} out.ipynb {parameters} -p seed 1",
        "rumex sweep, features cached": "rumex sweep grid.toml --set seed=2",
        "rumex train --method robust": f"rumex train {flags(values)} --method robust --out robust",
        "rumex evaluate": "rumex evaluate robust air",
        "rumex results --out": "rumex results --out report",
        "rumex export": "rumex export",
        "rumex mirror": "rumex mirror runs sqlite:///mlflow.db",
        "rumex synthetic-flight": f"rumex synthetic-flight demo {flight} --docks {2 * strips}",
        "rumex adapt": "rumex adapt robust demo/frames --out model",
        "rumex map --check": "rumex map model demo/frames --check",
        "rumex map": "rumex map model demo/frames --out map",
        "rumex map, orthomosaic": "rumex map model demo/mosaic.tif --out mosaic-map",
        "rumex review, to its first page": "rumex review map --no-browser",
        "rumex prescribe": "rumex prescribe map --unchecked --rate 200 --boundary demo/boundary.geojson",
    }


def functions() -> dict[str, Callable[[], object]]:
    """The public functions that are no command, on what the commands have left in this folder."""
    detector, frame = rumex.load_model("robust"), find_images("demo/frames")[0]
    detector.detect(frame)  # It does not pay for warming up.
    scores = np.random.default_rng(0).random(1000 * len(find_images("air")))
    images = [load_image(path) for path in find_images("air")]
    return {
        "load_dataset": lambda: rumex.load_dataset("ground"),
        "load_run": lambda: rumex.load_run("robust").tiles,
        "load_model": lambda: rumex.load_model("robust"),
        "load_map": lambda: rumex.load_map("map").candidates,
        "pick_tiles": lambda: rumex.pick_tiles(scores, 50),
        "Detector.detect": lambda: detector.detect(np.vstack(images)),
    }


class Call(NamedTuple):
    """A command's time, its peak memory in GB, and what it printed."""

    seconds: float
    memory: float
    output: str


def call(line: str) -> Call:
    """Run a command. A review ends once its page loads."""
    program, *arguments = shlex.split(line)
    command, peak, output = [Path(sys.executable).with_name(program), *arguments], 0, None
    with Stopwatch() as watch, psutil.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        if serves := arguments[0] == "review":
            try:
                requests.get(process.stdout.readline().split()[-1], timeout=600).raise_for_status()
            finally:
                process.terminate()
        while output is None:
            peak = max(peak, process.memory_info().rss)
            with suppress(subprocess.TimeoutExpired):
                output = process.communicate(timeout=0.05)[0]
    if process.returncode and not serves:
        raise subprocess.CalledProcessError(process.returncode, line)
    return Call(watch.seconds, peak / 1e9, output)


def commands(setting: Setting) -> Iterator[Row]:
    """Commands from start to exit, and functions"""
    network = setting.network("resnet18.a1_in1k")
    network["weights"] = network["weights"] or str(weights_file(network["backbone"]))
    seconds, home = {}, Path.cwd()
    for scale, strips, frames in [(1, 2, 4)] if setting.toy else [(1, 2, 4), (10, 8, 10)]:
        setting.empty_cache()
        os.chdir(setting.folder())
        write_ground(Path("ground"), dict(list(GROUND.items())[:3]), sequences=3, images=2 * scale, seed=3)
        write_flights(Path("air"), dict(list(FLIGHTS.items())[:2]), images=2 * scale, seed=3)
        column = "Small (s)" if scale == 1 else "Ten times (s)"
        for title, line in lines(network, strips, frames).items():
            seconds.setdefault(title, {})[column] = call(line).seconds
        for title, function in functions().items():
            seconds.setdefault(title, {})[column] = timeit(function, number=1)
    os.chdir(home)
    return ({"Command": title, **row} for title, row in seconds.items())
