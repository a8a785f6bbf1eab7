"""Time training and scanning beside what one would use instead, and print each table as Markdown.

    python -m benchmarks.speed [ROW ...] [--data DATA/ground_to_air] [--toy]

Without --data, the images are synthetic and the weights random, which times a machine but proves no accuracy.
Leave the machine otherwise idle. nbs/guide/speed.md explains each figure.
"""

import argparse
import json
import sys
from contextlib import redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

from benchmarks.speed.card import card
from benchmarks.speed.commands import commands
from benchmarks.speed.prediction import prediction
from benchmarks.speed.scanning import every_view, growth, mosaic, overlap, scan
from benchmarks.speed.setting import choose_setting
from benchmarks.speed.training import fast, frozen, paper
from rumex_repro.models.device import pick_device
from rumex_repro.training.run import provenance

ROWS = {
    row.__name__: row
    for row in (frozen, paper, fast, scan, every_view, overlap, mosaic, growth, prediction, commands, card)
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"Some of {', '.join(ROWS)}. Default: all.")
    parser.add_argument("--data", type=lambda text: Path(text).resolve(), help="The real stand-in.")
    parser.add_argument("--toy", action="store_true", help="Tiny networks, to check that all of it runs.")
    parser.add_argument("--model", type=Path, default="pretrained", help="The detector. Default: pretrained.")
    parser.add_argument("--json", type=Path, help="Also write the tables to this file.")
    options = parser.parse_args()
    if unknown := set(options.rows) - set(ROWS):
        parser.error(f"There is no row {unknown.pop()!r}. Choose from {', '.join(ROWS)}.")

    about = provenance(pick_device()) | {"data": "real stand-in" if options.data else "synthetic"}
    print(about, flush=True)
    tables = {name: [] for name in options.rows or ROWS}
    with TemporaryDirectory() as scratch:
        setting = choose_setting(options.data, Path(scratch), options.toy, options.model)
        setting.empty_cache()
        for name in tables:
            with redirect_stdout(sys.stderr):
                for row in ROWS[name](setting):
                    print(row, flush=True)
                    tables[name].append(row)
            table = pd.DataFrame(tables[name]).to_markdown(index=False, floatfmt=".4g")
            print(f"\n## {ROWS[name].__doc__}\n\n{table or 'Not measured: there is no GPU.'}", flush=True)
            if options.json:
                options.json.write_text(json.dumps(about | tables, indent=1))


if __name__ == "__main__":
    main()
