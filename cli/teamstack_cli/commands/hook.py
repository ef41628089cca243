"""`teamstack hook`."""


def command() -> None:
    """Install the git hook that validates predictions before each commit."""
    from teamstack.competition import load
    from teamstack.errors import shown
    from teamstack_cli.setup.git import install_hook

    print(f"Installed {shown(install_hook(load().root))}. `git commit --no-verify` skips it.")
