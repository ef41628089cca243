"""`teamstack duplicates`"""

from pathlib import Path
from typing import Annotated

import typer

from teamstack_cli.output import AsJson, print_table


def command(
    out: Annotated[Path | None, typer.Option(help="Folder for the files. Default: duplicates/.")] = None,
    similarity: Annotated[
        float, typer.Option(min=0.6, max=1.0, help="How alike a pair must be; 1 asks for the same grey pattern.")
    ] = 0.75,
    as_json: AsJson = False,
) -> None:
    """Find near-identical images, flipped and turned ones too, and write groups for the folds."""
    import teamstack
    from teamstack_cli.duplicates.run import find_duplicates

    competition = teamstack.load()
    print_table(find_duplicates(competition, out or competition.root / "duplicates", similarity), as_json)
