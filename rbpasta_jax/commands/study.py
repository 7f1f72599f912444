"""`rbpasta study`: compares rule sets, or any other options, over several seeds."""

import argparse
import pathlib
import re

from rbpasta_jax.configuration import load_config
from rbpasta_jax.settings import Settings
from tfds_hicodet.errors import InputError

MAX_SEEDS = 1000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--config", default="demo", help="a file or a shipped name (default: demo)")
    parser.add_argument("--workdir", help="for the runs and tables (default: runs/CONFIG-study)")
    parser.add_argument(
        "--rules",
        nargs="+",
        metavar="RULE_SET",
        help="TABLE, TABLE:gate or TABLE:shuffled, each compared with none (default: the authors'"
        " two tables for the paper's recipe, or else the config's table in those three ways)",
    )
    parser.add_argument(
        "--compare",
        nargs="+",
        metavar="OPTIONS",
        help="'KEY=VALUE KEY=VALUE', each compared with the config as it is, in place of rule sets",
    )
    parser.add_argument("--seeds", type=int, default=5, help="from config.seed on (default: 5)")
    parser.add_argument(
        "--pairs-per-verb",
        type=int,
        nargs="+",
        metavar="N",
        help="repeat the study with training cut to N pairs a verb; 0 is all of them",
    )
    parser.epilog = "Any option of configs/default.py can be set as --config.KEY=VALUE."
    parser.set_defaults(overrides=[])


def run(arguments: argparse.Namespace) -> None:
    config = load_config(arguments.config, arguments.overrides)
    workdir = arguments.workdir or f"runs/{pathlib.Path(arguments.config).stem}-study"
    cuts = arguments.pairs_per_verb
    if not 1 <= arguments.seeds <= MAX_SEEDS:
        raise InputError(f"--seeds cannot be {arguments.seeds}. Give 1 to {MAX_SEEDS}.")
    if cuts and min(cuts) < 0:
        raise InputError(f"--pairs-per-verb cannot be {min(cuts)}. Give 0 for all pairs, or more.")
    if arguments.compare and arguments.rules:
        raise InputError("give --rules or --compare. To compare a table, use rules.table=FILE.")
    arms = {"as configured": Settings.of(config)}
    for name in arguments.compare or ():
        options = [f"--config.{option}" for option in re.split(r"\s+(?=[\w.]+=)", name.strip())]
        if cuts and any(option.startswith("--config.data.pairs_per_verb") for option in options):
            raise InputError(f"--pairs-per-verb would undo {name!r}. Give one of the two.")
        arms[name] = Settings.of(load_config(arguments.config, [*arguments.overrides, *options]))
    # Imported only now, so that a mistyped option is reported at once.
    from rbpasta_jax import cluster, study
    from rbpasta_jax.reporting.study_tables import as_markdown
    from rbpasta_jax.run import start

    start(config)
    if not arguments.compare:
        arms = study.rule_arms(Settings.of(config), arguments.rules)
    summary = study.run_study(arms, workdir, arguments.seeds, cuts)
    if cluster.is_writer():
        print(f"\n{as_markdown(summary)}\nThe tables, curve.svg and report.html are in {workdir}.")
