"""`rbpasta rules`: shows, draws, converts, mines and compares rule tables."""

from __future__ import annotations

import argparse
import os
import pathlib
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from rbpasta_jax.rules.agreement import ACTIVE_FROM, agreement
from rbpasta_jax.rules.mining import count_active_parts, mine_table
from rbpasta_jax.rules.table import (
    BODY_PARTS,
    NAMES,
    has_rule,
    load_table,
    write_table,
    write_template,
)
from tfds_hicodet import hico
from tfds_hicodet.annotations import files_read, read_annotations
from tfds_hicodet.body import PARTS
from tfds_hicodet.errors import InputError
from tfds_hicodet.files import check_outputs, write_atomically
from tfds_hicodet.lookup import unknown_class
from tfds_hicodet.names import normalise
from tfds_hicodet.prepare import prepare, source_files

if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Sequence

    from jaxtyping import Float

    from tfds_hicodet.records import Pairs
    from tfds_hicodet.vocabulary import Vocabulary

_TABLE = f"a CSV file, or one of {', '.join(NAMES)}"


class _Data(NamedTuple):
    vocabulary: Vocabulary
    pairs: Iterable[Pairs] | None

    def training_pairs(self) -> Iterable[Pairs]:
        if self.pairs is None:
            raise InputError("this needs part-state labels. Add --dataset or --annotations.")
        return self.pairs


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", required=True)

    def add(action: Callable[[argparse.Namespace, _Data], None]) -> argparse.ArgumentParser:
        name = action.__name__.lstrip("_")
        subparser = actions.add_parser(name, help=action.__doc__, description=action.__doc__)
        subparser.set_defaults(act=action)
        source = subparser.add_mutually_exclusive_group()
        source.add_argument("--dataset", help="a dataset's folder (default: HICO-DET's classes)")
        source.add_argument("--annotations", help="or one file of training annotations")
        subparser.add_argument("--data-dir", help="where --dataset is prepared")
        return subparser

    show, figure, average, threshold, mine, compare, template = map(
        add, (_show, _figure, _average, _threshold, _mine, _compare, _template)
    )
    for subparser in (show, threshold, compare):
        subparser.add_argument("table", help=_TABLE)
    for subparser in (figure, average):
        subparser.add_argument("tables", nargs="+", help=_TABLE)
    for subparser in (show, figure):
        subparser.add_argument(
            "--class",
            dest="classes",
            action="append",
            metavar="NAME",
            help='a class ("feed cat"), verb or object; repeat it for more',
        )
    for subparser in (average, threshold, mine, template):
        subparser.add_argument("--output", required=True, help="the CSV file to write")
    figure.add_argument("--output", required=True, help="an .svg, .png or .pdf file")
    threshold.add_argument("--at", type=float, default=ACTIVE_FROM, help="default: %(default)s")
    compare.add_argument("reference", nargs="?", help="another table (default: the data's labels)")


def run(arguments: argparse.Namespace) -> None:
    options = vars(arguments)
    inputs = [BODY_PARTS, options.get("table"), *options.get("tables", ())]
    inputs += files_read(arguments.annotations) if arguments.annotations else []
    inputs += source_files(arguments.dataset) if arguments.dataset else []
    check_outputs([options.get("output")], inputs)
    if arguments.dataset:
        dataset = prepare(arguments.dataset, arguments.data_dir)
        data = _Data(dataset.vocabulary, (record.pairs for record, _ in dataset.split("train")))
    elif arguments.annotations:
        annotations = read_annotations(arguments.annotations, split="train")
        data = _Data(annotations.vocabulary, [annotations.pairs])
    else:
        data = _Data(hico.vocabulary(), None)
    arguments.act(arguments, data)


def _show(arguments: argparse.Namespace, data: _Data) -> None:
    """print the classes that have a rule, or those named"""
    table = load_table(arguments.table, data.vocabulary)
    ruled = np.flatnonzero(has_rule(table)).tolist()
    names = data.vocabulary.class_names
    shown = _named_classes(arguments.classes, data.vocabulary) or ruled
    _print_rows("class", PARTS, {" ".join(names[i]): table[i].tolist() for i in shown})
    if not arguments.classes:
        print(f"{len(ruled)} of {len(table)} classes have a rule; the others are all ones.")


def _figure(arguments: argparse.Namespace, data: _Data) -> None:
    """draw one or more tables as a heat map"""
    from rbpasta_jax.reporting.rule_figure import FORMATS, rule_figure

    image_format = pathlib.PurePath(arguments.output).suffix[1:].lower()
    if image_format not in FORMATS:
        raise InputError(f"cannot draw {arguments.output}. End it in .{', .'.join(FORMATS)}.")
    titles = [os.path.basename(name) for name in arguments.tables]
    titles = titles if len(set(titles)) == len(titles) else arguments.tables
    tables = [load_table(name, data.vocabulary) for name in arguments.tables]
    image = rule_figure(
        dict(zip(titles, tables, strict=True)),
        data.vocabulary,
        classes=_named_classes(arguments.classes, data.vocabulary) or None,
        image_format=image_format,
    )
    write_atomically(arguments.output, image)
    print(f"Wrote {arguments.output}")


def _average(arguments: argparse.Namespace, data: _Data) -> None:
    """write the mean of several people's tables"""
    tables = [load_table(name, data.vocabulary) for name in arguments.tables]
    # Rounded, so that a mean of exactly one half is not left just below the threshold.
    _save(arguments, np.asarray(np.mean(tables, axis=0, dtype=np.float64)).round(7), data)


def _threshold(arguments: argparse.Namespace, data: _Data) -> None:
    """write a Boolean table: 1 where the weight reaches the threshold"""
    if not 0 < arguments.at <= 1:
        raise InputError(f"--at is {arguments.at:g}. Give a number above 0 and at most 1.")
    _save(arguments, load_table(arguments.table, data.vocabulary) >= np.float32(arguments.at), data)


def _mine(arguments: argparse.Namespace, data: _Data) -> None:
    """write a table from the training split's part states"""
    _save(arguments, mine_table(data.training_pairs(), data.vocabulary).round(3), data)


def _compare(arguments: argparse.Namespace, data: _Data) -> None:
    """print a table's agreement with another, or with the training split's part states"""
    table = load_table(arguments.table, data.vocabulary)
    if arguments.reference:
        reference = load_table(arguments.reference, data.vocabulary)
        usable, where = has_rule(reference), "a rule in both tables"
        print(f"{(table != reference).any(axis=1).sum()} of {len(table)} classes differ.")
    else:
        active, labelled = count_active_parts(data.training_pairs(), data.vocabulary)
        reference = active / np.maximum(labelled, 1)[:, None]
        usable, where = labelled > 0, "a rule and part-state labels"
    shared = usable & has_rule(table)
    print(f"{shared.sum()} classes have {where}.")
    if shared.any():
        table, reference = table[shared], reference[shared]
        rows = {"all": agreement(table, reference)}
        rows |= {part: agreement(table[:, i], reference[:, i]) for i, part in enumerate(PARTS)}
        _print_rows("part", rows["all"]._fields, dict(rows))


def _template(arguments: argparse.Namespace, data: _Data) -> None:
    """write a blank table to fill in with a spreadsheet"""
    if os.path.isfile(arguments.output) and os.path.getsize(arguments.output):
        raise InputError(f"{arguments.output} exists and may be filled in. Choose another name.")
    write_template(arguments.output, data.vocabulary)
    print(f"Wrote {arguments.output}. Fill in each verb's * row, then any object that differs.")


def _save(
    arguments: argparse.Namespace, table: Float[np.ndarray, "classes parts"], data: _Data
) -> None:
    write_table(arguments.output, table, data.vocabulary)
    print(f"Wrote {arguments.output}: {has_rule(table).sum()} of {len(table)} classes have a rule.")


def _named_classes(names: Sequence[str] | None, vocabulary: Vocabulary) -> list[int]:
    chosen = []
    for name in map(normalise, names or ()):
        matches = [
            index
            for index, (verb, thing) in enumerate(vocabulary.class_names)
            if name in (f"{verb}_{thing}", verb, thing)
        ]
        if not matches:
            verb, _, thing = name.partition("_")
            raise InputError(unknown_class((verb, thing), vocabulary.class_names))
        chosen += matches
    return chosen


def _print_rows(
    corner: str, columns: Sequence[str], rows: dict[str, Sequence[float | None]]
) -> None:
    lines = [[corner, *columns]]
    for label, values in rows.items():
        lines.append([label, *("-" if value is None else f"{value:.2f}" for value in values)])
    first, *widths = (max(map(len, column)) for column in zip(*lines, strict=True))
    for label, *cells in lines:
        print(label.ljust(first), *map(str.rjust, cells, widths), sep="  ")
