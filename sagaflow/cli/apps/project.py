"""The init command."""

from importlib.resources import files
from pathlib import Path

import click

from sagaflow.cli.common.exits import tell


@click.command(short_help="Write a small working project.")
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
def init(folder: Path) -> None:
    """Write a saga, its participant and their tests into DIR. It overwrites nothing.

    \b
    Example:
      sagaflow init shop
    """
    import shlex

    sources = files("sagaflow.cli.apps").joinpath("template").iterdir()
    targets = {folder / source.name.removesuffix(".txt").removeprefix("dot"): source for source in sources}
    if taken := sorted(target.name for target in targets if target.exists()):
        raise click.UsageError(f"{folder} already has {', '.join(taken)}. Choose a new or empty folder.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for target, source in targets.items():
            target.write_bytes(source.read_bytes())
    except OSError as error:
        raise click.UsageError(f"Cannot write to {folder}: {error.strerror}. Choose another folder.") from None
    tell(f"Wrote the project. Next:\n  cd {shlex.quote(str(folder))}\n  sagaflow dev shop:app --reload")
