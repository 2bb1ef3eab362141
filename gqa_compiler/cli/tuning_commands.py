"""`gqac db`, and the commands that fill a database."""

from typing import Annotated

import typer
from typer import Argument, Option

from gqa_compiler.cli import render_tuning
from gqa_compiler.cli.commands import Json, show_report

db = typer.Typer(no_args_is_help=True, help="Read and share tuning records.")

Location = Annotated[str, Argument(metavar="LOCATION", help="A folder or an fsspec URL.")]
Output = Annotated[
    str, Option("-o", "--output", metavar="LOCATION", help="The database to add to.")
]


@db.command("list")
def list_records(location: Location, as_json: Json = False) -> None:
    """Show each tuned bucket, its winner, and whether this release can use it."""
    from gqa_compiler.tuning.upkeep import list_records

    show_report(list_records(location), as_json, render_tuning.listing)


@db.command()
def merge(
    sources: Annotated[list[str], Argument(metavar="SOURCE...", help="Folders or fsspec URLs.")],
    output: Output,
    as_json: Json = False,
) -> None:
    """Add the sources' records to a database."""
    from gqa_compiler.tuning.upkeep import merge

    show_report(merge(sources, output), as_json, render_tuning.change)


@db.command()
def prune(
    location: Location,
    stale: Annotated[
        bool, Option("--stale", help="Also remove the records of older schedule versions.")
    ] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Only count; remove nothing.")] = False,
    as_json: Json = False,
) -> None:
    """Keep only the best winner of each finished search."""
    from gqa_compiler.tuning.upkeep import prune

    change = prune(location, stale=stale, dry_run=dry_run)
    show_report(change, as_json, render_tuning.planned_change if dry_run else render_tuning.change)
