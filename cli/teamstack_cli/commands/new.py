"""`teamstack new`."""

from typing import Annotated

import typer


def command(
    name: Annotated[str, typer.Argument(help="The new member's name, such as your own.")],
    plain: Annotated[bool, typer.Option("--plain", help="Ordinary PyTorch, with none of the shared blocks.")] = False,
    source: Annotated[
        str | None, typer.Option("--from", metavar="MEMBER", help="Copy this member or example instead.")
    ] = None,
) -> None:
    """Start a new member, on the shared blocks or plain."""
    from teamstack.competition import load
    from teamstack.errors import UsageError, shown
    from teamstack.files import write_text
    from teamstack.models import check_name, visible
    from teamstack.settings import write_yaml
    from teamstack_cli.members import MEMBER_FILE, Member, trainable_folders
    from teamstack_cli.setup.workspace import copy_member, examples

    if plain and source:
        raise UsageError("give --plain or --from, not both.")
    members = load().root / "members"
    target = members / check_name(name)
    if any(path.name != "predictions" for path in visible(target)):
        raise UsageError(f"{shown(target)} already exists. Choose another name.")
    choices = {name: member.folder for name, member in examples().items()}
    if source:
        choices |= {folder.name: folder for folder in trainable_folders(members)}
    source = source or ("plain" if plain else "starter")
    if source not in choices:
        raise UsageError(f"there is no member {source!r} to copy. There are: {', '.join(sorted(choices))}.")

    copy_member(choices[source], target)
    if config := Member.at(target).config.model_dump(exclude_defaults=True, exclude={"presets"}):
        write_yaml(target / MEMBER_FILE, config)
    else:
        (target / MEMBER_FILE).unlink(missing_ok=True)
    readme = (
        f"# {name}\n\nStarted from `{source}`. The recipe is `train.py`, and each file in `models/` is one model.\n"
    )
    write_text(target / "README.md", f"{readme}\n```sh\nteamstack train {name}\n```\n")
    print(f"Made {shown(target)}. Edit its train.py and models/, then run `teamstack train {name}`.")
