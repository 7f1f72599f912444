"""report.html: one self-contained page for a run or a study."""

import base64
import hashlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jinja2
import numpy as np
from jaxtyping import Float

from rbpasta_jax.reporting import charts, study_tables
from rbpasta_jax.reporting.rule_figure import MAX_ROWS, rule_figure
from rbpasta_jax.reporting.study_tables import SETTING_NAMES, Table, subset_name
from rbpasta_jax.results import Results
from rbpasta_jax.rules.table import has_rule
from tfds_hicodet.body import PARTS
from tfds_hicodet.vocabulary import Vocabulary

_CHANGES_SHOWN = 8
_LEAST_CHANGE = 0.005  # what rounds to zero is no change
_CLASSES_IN_FULL = 80  # beyond it, the heat map shows each of a verb's rules once

Json = Mapping[str, Any]
RuleTables = Mapping[str, Float[np.ndarray, "classes parts"]]


class Change(NamedTuple):
    name: str
    amount: float
    text: str


def run_report(results: Results, gallery: Json) -> bytes:
    metrics, unruled = results.metrics(), results.without_rules
    tables, vocabulary = {results.sources["rules"]: results.rules}, results.truth.vocabulary
    classes, history, counts = metrics["classes"], metrics["history"], metrics["pairs_trained_on"]
    columns = {
        "Default AP": [row["ap_default"] for row in classes],
        "Known Object AP": [row["ap_known_object"] for row in classes],
        "Recall": [row["recall"] for row in classes],
    }
    cells = {name: list(map(_number, values)) for name, values in columns.items()}
    pieces = {study_tables.PIECES.get(name, name): one for name, one in metrics["pieces"].items()}
    pieces["Fused"], changes = metrics, {}
    if unruled:
        pieces["Fused, rules switched off at test time"] = unruled
        pairs = zip(columns["Default AP"], unruled["classes"], strict=True)
        gains = [None if ap is None else ap - row["ap_default"] for ap, row in pairs]
        cells["Change from rules"] = ["-" if gain is None else f"{gain:+.2f}" for gain in gains]
        changes["its rules"] = _changes(classes, gains, cells["Change from rules"])
    keys = [(setting, subset) for setting in SETTING_NAMES for subset in metrics[setting]]
    labels = [f"{SETTING_NAMES[setting]} {subset_name(subset)}" for setting, subset in keys]
    rows = [[name, *(_number(one[a][b]) for a, b in keys)] for name, one in pieces.items()]
    losses = ("loss", "classes", "interactiveness", "attention", "states")
    section = {
        "tables": [Table("What each piece earns", ["Piece", *labels], rows)],
        "charts": _charts(
            {name: _curve(history, name) for name in losses},
            {subset_name(s): _curve(history, f"validation_{s}") for s in metrics["default"]},
            {"": list(zip(counts, columns["Default AP"], strict=True))},
        ),
        "changes": changes,
        "classes": _class_table(classes, counts, cells),
    }
    facts = {
        "test split": f"{metrics['test_pairs']:,} pairs in {metrics['images']:,} images",
        "steps": f"{history[-1]['step']:,}",
        **metrics["sources"],
    }
    return _render(
        is_study=False,
        synthetic=metrics["synthetic"],
        facts=facts,
        headline=[
            (SETTING_NAMES[a], subset_name(b), _number(metrics[a][b]), metrics["class_counts"][b])
            for a, b in keys
        ],
        sections=[section],
        heat_map=_heat_map(tables, vocabulary),
        gallery=gallery,
    )


def study_report(
    summary: Json, gallery: Json, gallery_run: str, tables: RuleTables, vocabulary: Vocabulary
) -> bytes:
    return _render(
        is_study=True,
        synthetic=summary["synthetic"],
        facts={"seeds": ", ".join(map(str, summary["seeds"])), "gallery from": gallery_run},
        sections=[_cut_section(summary, cut) for cut in summary["cuts"]],
        heat_map=_heat_map(tables, vocabulary),
        gallery=gallery,
    )


def _cut_section(summary: Json, cut: Json) -> Json:
    arms = {arm["rules"]: arm for arm in cut["arms"]}
    classes, counts = cut["arms"][0]["classes"], cut["pairs_trained_on"]
    cells, changes, points = {}, {}, {}
    for position, (name, arm) in enumerate(arms.items()):
        figures = [row["ap_default"] for row in arm["classes"]]
        points[name] = [(n, ap and ap["mean"]) for n, ap in zip(counts, figures, strict=True)]
        if not position:
            cells[f"Default AP with {name}"] = list(map(study_tables.mean_text, figures))
            continue
        cells[f"Change with {name}"] = texts = list(map(study_tables.difference_text, figures))
        gains = [ap and ap["difference"]["mean"] for ap in figures]
        changes[name] = _changes(classes, gains, texts)
    return {
        "title": study_tables.cut_name(cut["pairs_per_verb"]).capitalize(),
        "tables": study_tables.cut_tables(summary, cut),
        "charts": _charts(
            {name: _curve(arm["history"], "classes") for name, arm in arms.items()},
            {name: _curve(arm["history"], "validation_full") for name, arm in arms.items()},
            points,
            loss="class loss",
            note=", first seed",
        ),
        "changes": changes,
        "classes": _class_table(classes, counts, cells),
    }


def _curve(history: Sequence[Json], key: str) -> list[tuple[float, Any]]:
    return [(entry["step"], entry.get(key)) for entry in history]


def _charts(
    losses: charts.Series,
    validation: charts.Series,
    precision: charts.Series,
    *,
    loss: str = "loss",
    note: str = "",
) -> dict[str, bytes]:
    """By title. A chart with nothing to show is left out."""

    def measured(series: charts.Series) -> charts.Series:
        kept = {name: [p for p in points if p[1] is not None] for name, points in series.items()}
        return {name: points for name, points in kept.items() if points}

    drawn = {}
    if series := measured(losses):
        drawn[f"Training {loss}{note}"] = charts.curves(series, loss)
    if series := measured(validation):
        drawn[f"Validation mAP{note}"] = charts.curves(series, "Default mAP")
    if series := measured(precision):
        drawn["AP against training count"] = charts.ap_by_training_count(series)
    return drawn


def _changes(classes: Sequence[Json], gains: Sequence[float | None], texts: list[str]) -> Json:
    named = zip(map(_class_name, classes), gains, texts, strict=True)
    changes = [Change(name, gain, text) for name, gain, text in named if gain is not None]
    changes.sort(key=lambda change: -abs(change.amount))
    sides = {
        side: [change for change in changes if sign * change.amount >= _LEAST_CHANGE]
        for side, sign in {"Helped": 1, "Hurt": -1}.items()
    }
    return {
        "measured": len(changes),
        "largest": max((abs(change.amount) for change in changes), default=0),
        "sides": {side: (len(some), some[:_CHANGES_SHOWN]) for side, some in sides.items()},
    }


def _class_table(
    classes: Sequence[Json], counts: Sequence[float], cells: Mapping[str, list[str]]
) -> Table:
    rows = [
        [_class_name(row), "yes" if row["rare"] else "", f"{count:g}", str(row["test_pairs"]), *own]
        for row, count, *own in zip(classes, np.round(counts, 1), *cells.values(), strict=True)
    ]
    return Table("Every class", ["Class", "Rare", "Training pairs", "Test pairs", *cells], rows)


def _class_name(row: Json) -> str:
    return f"{row['verb']} {row['object']}".replace("_", " ")


def _number(value: float | None) -> str:
    return "-" if value is None else f"{value:.2f}"


def _heat_map(tables: RuleTables, vocabulary: Vocabulary) -> Json | None:
    tables = {name: table for name, table in tables.items() if has_rule(table).any()}
    if not tables:
        return None
    rows = np.hstack(list(tables.values()))
    ruled = classes = np.flatnonzero(has_rule(rows))
    if len(ruled) > _CLASSES_IN_FULL:
        keys = np.column_stack([np.array(vocabulary.classes)[:, 0], rows])[ruled]
        classes = ruled[np.unique(keys, axis=0, return_index=True)[1]][: MAX_ROWS // len(tables)]
    svg = rule_figure(tables, vocabulary, classes=classes.tolist())
    return {"svg": svg, "shown": len(classes), "ruled": len(ruled), "classes": len(rows)}


def _render(**context: Any) -> bytes:
    loader = jinja2.PackageLoader("rbpasta_jax.reporting")
    pages = jinja2.Environment(
        loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True
    )
    pages.filters["base64"] = lambda data: base64.b64encode(data).decode()
    script = loader.get_source(pages, "sort.js")[0]
    page = pages.get_template("report.html").render(
        script=script,
        script_hash=hashlib.sha256(script.encode()).digest(),
        parts=PARTS,
        synthetic_note=study_tables.SYNTHETIC,
        **context,
    )
    return page.encode(errors="backslashreplace")
