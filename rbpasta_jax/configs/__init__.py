"""Shipped configurations: one locked default and short overrides."""
