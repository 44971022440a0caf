"""One turn of a comparison: `python -m benchmarks.turn PART.ROW FILE` writes figures as JSON."""

import json
import math
import sys
from pathlib import Path

from . import figures, parts
from .compare import LEAD

if __name__ == "__main__":
    name, output = sys.argv[1:]
    # A row's usual rounds are spread over as many turns as a clear verdict takes by default.
    figures.rounds_to_take = lambda usual: math.ceil(usual / LEAD)
    row = parts.rows_of(name.partition(".")[0])[name]
    Path(output).write_text(json.dumps(list(row())))
