"""Reads CSV files as people and spreadsheets save them, and writes cells that stay text."""

from tfds_hicodet.spreadsheets import Sheet, read_sheet, text_cell

__all__ = ["Sheet", "read_sheet", "text_cell"]
