"""The commands that only run a frozen backbone, in this machine's precision and in float32."""

import json
import os
import shlex
from collections.abc import Iterator
from unittest.mock import patch

from benchmarks.speed.commands import call, flags
from benchmarks.speed.setting import Row, Setting
from rumex_repro import load_run


def prediction(setting: Setting) -> Iterator[Row]:
    """Frozen features, adapt and evaluate, from start to exit"""
    size = 32 if setting.toy else 224
    run = setting.network("dinov2_s") | {"source": setting.pool, "target": setting.air, "input_size": size}
    air, rows = shlex.quote(str(setting.air)), dict[str, Row]()
    for title, float32 in {"float32": "1", "default": ""}.items():
        setting.empty_cache()
        trained, adapted = setting.folder(), setting.folder()
        lines = {
            "train": f"rumex train {flags(run | {'epochs': 8, 'out': trained})}",
            "adapt": f"rumex adapt {shlex.quote(str(setting.model))} {air} {flags({'out': adapted})}",
            "evaluate": f"rumex evaluate {shlex.quote(str(adapted))} {air} --json",
        }
        with patch.dict(os.environ, RUMEX_FLOAT32=float32):
            calls = {name: call(line) for name, line in lines.items()}
        for name, done in calls.items():
            rows.setdefault(name, {"Command": f"rumex {name}"})[f"{title} (s)"] = done.seconds
        rows["train"][f"F1, {title}"] = load_run(trained).summary["pooled"]["f1"]
        rows["evaluate"][f"F1, {title}"] = json.loads(calls["evaluate"].output)["pooled"]["f1"]
    return (row | {"Ratio": row["float32 (s)"] / row["default (s)"]} for row in rows.values())
