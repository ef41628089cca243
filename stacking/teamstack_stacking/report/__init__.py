"""report.html: one file that explains a stacking run, and loads nothing from anywhere else."""

from teamstack_stacking.report.page import write_report

__all__ = ["write_report"]
