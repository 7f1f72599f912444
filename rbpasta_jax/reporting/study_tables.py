"""A study in the form of the paper's Table 2: Markdown, LaTeX and CSV, and its few-shot curve."""

import math
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from etils import epath

from rbpasta_jax.evaluation.mean_ap import SETTINGS
from rbpasta_jax.reporting import charts
from tfds_hicodet.files import write_atomically
from tfds_hicodet.spreadsheets import text_cell

CURVE = "curve.svg"
SYNTHETIC = "These figures are for SYNTHETIC drawings, and say nothing about real photographs."
SETTING_NAMES = {"default": "Default", "known_object": "Known Object"}
WHOLE_MODEL = "Whole model"
_ESTIMATE = ("mean", "low", "high")
_LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    **{character: f"{{{character}}}" for character in "[]*"},  # \\ would take them as its options
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
}

Summary = Mapping[str, Any]  # the content of study.json
Figure = Mapping[str, Any] | None


class Table(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]  # a name, then figures
    note: str = ""


def cut_name(pairs_per_verb: int) -> str:
    if not pairs_per_verb:
        return "all training pairs"
    return f"{pairs_per_verb} training pair{'s' * (pairs_per_verb > 1)} a verb"


def piece_name(piece: str) -> str:
    return piece.replace("_", " ").capitalize()


def subset_name(subset: str) -> str:
    return subset.replace("_", "-").capitalize()


def mean_text(figure: Figure) -> str:
    return f"{figure['mean']:.2f}" if figure else "-"


def interval_text(figure: Figure, sign: str = "") -> str:
    if not figure:
        return "-"
    mean, *ends = (f"{figure[key]:{sign}.2f}" for key in _ESTIMATE if figure[key] is not None)
    return f"{mean} [{', '.join(ends)}]" if ends else mean


def difference_text(figure: Figure) -> str:
    return interval_text(figure and figure["difference"], "+")


def curve_tables(summary: Summary) -> list[Table]:
    """Default Full mAP from no examples to all, and each arm's difference from the first."""
    stops, arms = _curve(summary)
    first, against, over, spread = _wording(summary)
    scope = "Default Full mAP by training pairs a verb" + ", synthetic data" * summary["synthetic"]
    means = [[name, *map(interval_text, own)] for name, own in arms.items()]
    gains = [[name, *map(difference_text, own)] for name, own in list(arms.items())[1:]]
    tables = [
        Table(f"Few-shot curve ({scope}; {over}; {spread})", [first, *stops], means),
        Table(
            f"Difference from {against} along the curve (paired; {spread})", [first, *stops], gains
        ),
    ]
    return [table for table in tables if table.rows and len(stops) > 1]


def curve_chart(summary: Summary) -> bytes:
    stops, arms = _curve(summary)
    points = {
        name: [[figure and figure[key] for key in _ESTIMATE] for figure in own]
        for name, own in arms.items()
    }
    label = "Default Full mAP" + ", synthetic data" * summary["synthetic"]
    return charts.few_shot_curve(stops, points, label)


def _curve(summary: Summary) -> tuple[list[str], dict[str, list[Any]]]:
    cuts = sorted(summary["cuts"], key=lambda cut: cut["pairs_per_verb"] or math.inf)
    stops = {str(cut["pairs_per_verb"] or "all"): cut["arms"] for cut in cuts}
    if all(untrained := [arm["untrained"] for arm in cuts[0]["arms"]]):
        stops = {"untrained": untrained, **stops}
    return list(stops), {
        arm["rules"]: [arms[place]["default"]["full"] for arms in stops.values()]
        for place, arm in enumerate(cuts[0]["arms"])
    }


def _wording(summary: Summary) -> tuple[str, str, str, str]:
    """The first column's name, what the baseline is, and what means and intervals cover."""
    seeds, has_rules = len(summary["seeds"]), summary["cuts"][0]["arms"][0]["rules"] == "none"
    return (
        "Rules" if has_rules else "Change",
        "no rules" if has_rules else "the config as it is",
        f"mean of {seeds} seeds" if seeds > 1 else "one seed",
        "95% intervals over test photographs" + (" and seeds" if seeds > 1 else " alone"),
    )


def cut_tables(summary: Summary, cut: Summary) -> list[Table]:
    """The means, the differences from no rules, and what each piece earns."""
    arms, fault = cut["arms"], cut["validation_fault"]
    baseline, *ruled = arms
    keys = [(setting, subset) for setting in SETTINGS for subset in baseline[setting]]
    header = [f"{SETTING_NAMES[setting]} {subset_name(subset)}" for setting, subset in keys]

    def figures(source: Summary) -> list[Figure]:
        return [source[setting].get(subset) for setting, subset in keys]

    def texts(source: Summary) -> list[str]:
        return list(map(mean_text, figures(source)))

    def with_validation(arm: Summary) -> list[Figure]:
        return figures(arm) + ([] if fault else [arm["validation"]["default"]["full"]])

    pieces = [(piece_name(name), piece) for name, piece in baseline["pieces"].items()]
    pieces.append((WHOLE_MODEL, baseline))
    for arm in ruled:
        pieces += [
            (f"{piece_name(name)} with {arm['rules']}", piece)
            for name, piece in arm["pieces"].items()
            if name in baseline["pieces"] and texts(piece) != texts(baseline["pieces"][name])
        ]
        pieces.append((f"{WHOLE_MODEL} with {arm['rules']}", arm))
    scope = cut_name(cut["pairs_per_verb"]) + ", synthetic data" * summary["synthetic"]
    first, against, over, spread = _wording(summary)
    columns = [first, *header, *["Validation"] * (not fault)]
    advice = "Choose by the Validation column, never by the test split."
    if fault:
        advice = (
            f"Validation cannot tell these runs apart, since {fault}. Keep the defaults, or "
            "cross-validate with data.validation_fold. Do not choose by the test split."
        )
    tables = [
        Table(
            f"mAP ({scope}; {over})",
            columns,
            [[arm["rules"], *map(mean_text, with_validation(arm))] for arm in arms],
            advice,
        ),
        Table(
            f"Difference from {against} ({scope}; paired; {spread})",
            columns,
            [[arm["rules"], *map(difference_text, with_validation(arm))] for arm in ruled],
        ),
        Table(
            f"What each piece earns ({scope}; {over})",
            ["Piece", *header],
            [[name, *texts(piece)] for name, piece in pieces if baseline["pieces"]],
        ),
    ]
    return [table for table in tables if table.rows]


def as_markdown(summary: Summary) -> str:
    blocks = [SYNTHETIC] * summary["synthetic"]
    for title, header, rows, note in _tables(summary):
        cells = [header, *([_markdown(name), *figures] for name, *figures in rows)]
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        cells.insert(1, ["-" * widths[0], *(":".rjust(width, "-") for width in widths[1:])])
        lines = [
            " | ".join(["", name.ljust(widths[0]), *map(str.rjust, figures, widths[1:]), ""])
            for name, *figures in cells
        ]
        blocks += [f"### {title}", "\n".join(map(str.strip, lines)), *filter(None, [note])]
    return "\n\n".join(blocks) + "\n"


def as_latex(summary: Summary) -> str:
    lines = ["% Needs the booktabs and graphicx packages."]
    for title, header, rows, note in _tables(summary):
        head, *body = (" & ".join(map(_latex, row)) + r" \\" for row in (header, *rows))
        lines += [
            r"\begin{table*}",
            rf"\caption{{{_latex(title)}}}",
            rf"\resizebox{{\linewidth}}{{!}}{{\begin{{tabular}}{{l{'r' * (len(header) - 1)}}}",
            *(r"\toprule", head, r"\midrule", *body, r"\bottomrule"),
            r"\end{tabular}}",
            *[rf"\par\smallskip{{\footnotesize {_latex(note)}}}"] * bool(note),
            r"\end{table*}",
        ]
    return "\n".join(lines) + "\n"


def as_csv(summary: Summary) -> str:
    """One unrounded figure a row."""
    lines = ["data,pairs_per_verb,rules,split,piece,setting,subset,seeds,map,difference,low,high"]
    data = "synthetic" if summary["synthetic"] else "real"
    for cut in summary["cuts"]:
        for arm in cut["arms"]:
            start = f"{data},{cut['pairs_per_verb']},{text_cell(arm['rules'])}"
            lines += [f"{start},{line}" for line in _csv_figures(arm, not cut["validation_fault"])]
    return "\n".join(lines) + "\n"


def write_tables(folder: epath.Path, summary: Summary) -> None:
    for suffix, render in {"md": as_markdown, "tex": as_latex, "csv": as_csv}.items():
        write_atomically(folder / f"table.{suffix}", render(summary).encode())
    write_atomically(folder / CURVE, curve_chart(summary))


def _tables(summary: Summary) -> list[Table]:
    by_cut = [table for cut in summary["cuts"] for table in cut_tables(summary, cut)]
    return by_cut + curve_tables(summary)


def _csv_figures(arm: Summary, validated: bool) -> Iterator[str]:
    sources = {"test,fused": arm, "test,untrained": arm["untrained"]}
    sources["validation,fused"] = validated and arm["validation"]
    sources |= {f"test,{name}": piece for name, piece in arm["pieces"].items()}
    for label, source in sources.items():
        for setting in SETTINGS if source else ():
            for subset, figure in source[setting].items():
                if figure:
                    difference = map((figure["difference"] or {}).get, _ESTIMATE)
                    numbers = (len(figure["seeds"]), figure["mean"], *difference)
                    cells = ("" if number is None else str(number) for number in numbers)
                    yield ",".join([label, setting, subset, *cells])


def _markdown(name: str) -> str:
    # An underscore inside a word is plain text already.
    return re.sub(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(name.split()))


def _latex(text: str) -> str:
    return " ".join(text.split()).translate(str.maketrans(_LATEX))
