"""One turn of a comparison: `python -m benchmarks.turn PART.ROW FILE` writes figures as JSON."""

import json
import math
import sys
from pathlib import Path

from . import figures, parts
from .compare import TURNS

if __name__ == "__main__":
    name, output = sys.argv[1:]
    # A row's usual rounds are spread over the usual number of turns.
    figures.rounds_to_take = lambda usual: math.ceil(usual / TURNS)
    row = parts.rows_of(name.partition(".")[0])[name]
    Path(output).write_text(json.dumps(list(row())))
