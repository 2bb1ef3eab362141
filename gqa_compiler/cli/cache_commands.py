"""`gqac cache`."""

from dataclasses import asdict

import typer

from gqa_compiler.cli import terminal
from gqa_compiler.cli.commands import Json

app = typer.Typer(no_args_is_help=True, help="Show or empty the cache of built kernels.")


@app.command()
def info(as_json: Json = False) -> None:
    """Show the cache's folder and size."""
    from gqa_compiler.artifact.cache import ArtifactCache

    held = ArtifactCache().info()
    if as_json:
        terminal.write_json(asdict(held))
    else:
        size = f"{held.bytes / 2**20:.1f} of {held.max_bytes / 2**20:.0f} MiB"
        terminal.line(f"{held.folder}: {held.entries} entries, {size}.")
        if held.exports:
            terminal.line(f"ONNX exports: {held.exports}, {held.export_bytes / 2**20:.0f} MiB.")


@app.command()
def clear(as_json: Json = False) -> None:
    """Remove every entry. Artifacts and tuning records are not affected."""
    from gqa_compiler.artifact.cache import ArtifactCache

    held = ArtifactCache().clear()
    if as_json:
        terminal.write_json(asdict(held))
    else:
        exports = f" and {held.exports} ONNX exports" if held.exports else ""
        terminal.line(f"Removed {held.entries} entries{exports} from {held.folder}.")
