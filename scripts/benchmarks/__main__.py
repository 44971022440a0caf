"""The command line of scripts/bench."""

import click

from . import compare, figures, parts


def chosen_rows(words: tuple[str, ...]) -> dict[str, parts.Row]:
    chosen = {}
    for word in words or parts.names():
        part = word.partition(".")[0]
        if part not in parts.names():
            raise click.UsageError(f"there is no part '{part}'; try {', '.join(parts.names())}")
        rows = parts.rows_of(part)
        if word == part:
            chosen |= rows
        elif word in rows:
            chosen[word] = rows[word]
        else:
            raise click.UsageError(f"there is no row '{word}'; try {', '.join(rows)}")
    return chosen


def meet_their_targets(rows: dict[str, parts.Row]) -> bool:
    all_met = True
    for name, row in rows.items():
        for figure in row():
            click.echo(f"{name}: {figure.work}\n    {figure}")
            all_met &= figure.met
    return all_met


@click.command(context_settings={"help_option_names": ["-h", "--help"]})
@click.argument("words", nargs=-1, metavar="[PART|PART.ROW]...")
@click.option("--against", metavar="COMMIT", help="Compare with that commit, not with the targets.")
@click.option(
    "--rounds",
    type=click.IntRange(min=1),
    metavar="N",
    help="Take medians of N rounds, and not each row's own number. With --against, take turns"
    f" until one verdict leads by N, and not by {compare.LEAD}.",
)
@click.option("--list", "only_list", is_flag=True, help="Name the rows, and measure nothing.")
def bench(words: tuple[str, ...], against: str | None, rounds: int | None, only_list: bool) -> None:
    """Measure perffs, and print each figure beside its baseline from the same run.

    Exits with 1 if a target is missed or, with --against, if a figure is more than 10% worse.
    """
    rows = chosen_rows(words)
    if only_list:
        click.echo("\n".join(rows))
        return
    if against is not None:
        passed = compare.against(against, list(rows), rounds or compare.LEAD)
    else:
        if rounds:
            figures.rounds_to_take = lambda usual: rounds
        passed = meet_their_targets(rows)
    raise SystemExit(0 if passed else 1)


bench(prog_name="scripts/bench")
