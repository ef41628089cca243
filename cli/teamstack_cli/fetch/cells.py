"""Strangers' text in a table that people open as a spreadsheet."""


def as_text(cell: str) -> str:
    """A spreadsheet would run an id or a URL that starts like a formula."""
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell
