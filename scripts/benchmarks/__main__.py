"""Print each figure beside its baseline. Exits with 1 if a target is missed."""

import importlib
import sys

PARTS = ("scale", "mount", "run")


def main() -> int:
    chosen = sys.argv[1:] or PARTS
    if not set(chosen) <= set(PARTS):
        sys.exit(f"usage: scripts/bench [{' | '.join(PARTS)}]...")
    missed = 0
    for part in chosen:
        for figure in importlib.import_module(f"{__package__}.{part}").measure():
            target = ""
            if figure.at_most is not None or figure.at_least is not None:
                bound = (
                    f"<= {figure.at_most}" if figure.at_least is None else f">= {figure.at_least}"
                )
                target = f"  (target {bound}: {'met' if figure.met else 'MISSED'})"
            missed += not figure.met
            print(figure.work)
            print(
                f"    {figure.value:,.4g} {figure.unit} against {figure.baseline:,.4g}"
                f" for {figure.baseline_name}: {figure.ratio:.2f}x{target}",
                flush=True,
            )
    return int(missed > 0)


sys.exit(main())
