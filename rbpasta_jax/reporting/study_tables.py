"""A study in the form of the paper's Table 2: Markdown, LaTeX and CSV."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from etils import epath

from rbpasta_jax.evaluation.mean_ap import SETTINGS
from tfds_hicodet.files import write_atomically
from tfds_hicodet.spreadsheets import text_cell

SYNTHETIC = "These figures are for SYNTHETIC drawings, and say nothing about real photographs."
SETTING_NAMES = {"default": "Default", "known_object": "Known Object"}
PIECES = {
    "detector": "Detector alone",
    "instance": "Instance streams",
    "parts": "Parts",
    "captions": "Captions",
}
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


def cut_name(pairs_per_verb: int) -> str:
    if not pairs_per_verb:
        return "all training pairs"
    return f"{pairs_per_verb} training pair{'s' * (pairs_per_verb > 1)} a verb"


def subset_name(subset: str) -> str:
    return subset.replace("_", "-").capitalize()


def mean_text(figure: Figure) -> str:
    return f"{figure['mean']:.2f}" if figure else "-"


def difference_text(figure: Figure) -> str:
    if not figure:
        return "-"
    mean, low, high = (figure["difference"][key] for key in ("mean", "low", "high"))
    return f"{mean:+.2f}" if low is None else f"{mean:+.2f} [{low:+.2f}, {high:+.2f}]"


def cut_tables(summary: Summary, cut: Summary) -> list[Table]:
    """The means, the differences from no rules, and what each piece earns."""
    arms, seeds = cut["arms"], len(summary["seeds"])
    baseline, *ruled = arms
    keys = [(setting, subset) for setting in SETTINGS for subset in baseline[setting]]
    header = [f"{SETTING_NAMES[setting]} {subset_name(subset)}" for setting, subset in keys]

    def figures(source: Summary) -> list[Figure]:
        return [source[setting].get(subset) for setting, subset in keys]

    def with_validation(arm: Summary) -> list[Figure]:
        return [*figures(arm), arm["validation"] and arm["validation"]["default"]["full"]]

    pieces = [(PIECES.get(name, name), piece) for name, piece in baseline["pieces"].items()]
    pieces.append(("Fused", baseline))
    for arm in ruled:
        if "parts" in arm["pieces"]:
            pieces.append((f"Parts with {arm['rules']}", arm["pieces"]["parts"]))
        pieces.append((f"Fused with {arm['rules']}", arm))
    scope = cut_name(cut["pairs_per_verb"]) + ", synthetic data" * summary["synthetic"]
    over = f"mean of {seeds} seeds" if seeds > 1 else "one seed"
    spread = f"paired over {seeds} seeds, with 95% intervals" if seeds > 1 else "one seed"
    against = "no rules" if baseline["rules"] == "none" else "the config as it is"
    first = "Rules" if baseline["rules"] == "none" else "Change"
    tables = [
        Table(
            f"mAP ({scope}; {over})",
            [first, *header, "Validation"],
            [[arm["rules"], *map(mean_text, with_validation(arm))] for arm in arms],
        ),
        Table(
            f"Difference from {against} ({scope}; {spread})",
            [first, *header, "Validation"],
            [[arm["rules"], *map(difference_text, with_validation(arm))] for arm in ruled],
        ),
        Table(
            f"What each piece earns ({scope}; {over})",
            ["Piece", *header],
            [[name, *map(mean_text, figures(piece))] for name, piece in pieces],
        ),
    ]
    return [table for table in tables if table.rows]


def as_markdown(summary: Summary) -> str:
    blocks = [SYNTHETIC] * summary["synthetic"]
    for title, header, rows in _tables(summary):
        cells = [header, *([_markdown(name), *figures] for name, *figures in rows)]
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        cells.insert(1, ["-" * widths[0], *(":".rjust(width, "-") for width in widths[1:])])
        lines = [
            " | ".join(["", name.ljust(widths[0]), *map(str.rjust, figures, widths[1:]), ""])
            for name, *figures in cells
        ]
        blocks += [f"### {title}", "\n".join(map(str.strip, lines))]
    return "\n\n".join(blocks) + "\n"


def as_latex(summary: Summary) -> str:
    lines = ["% Needs the booktabs and graphicx packages."]
    for title, header, rows in _tables(summary):
        head, *body = (" & ".join(map(_latex, row)) + r" \\" for row in (header, *rows))
        lines += [
            r"\begin{table*}",
            rf"\caption{{{_latex(title)}}}",
            rf"\resizebox{{\linewidth}}{{!}}{{\begin{{tabular}}{{l{'r' * (len(header) - 1)}}}",
            *(r"\toprule", head, r"\midrule", *body, r"\bottomrule"),
            r"\end{tabular}}",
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
            lines += [f"{start},{line}" for line in _csv_figures(arm)]
    return "\n".join(lines) + "\n"


def write_tables(folder: epath.Path, summary: Summary) -> None:
    for suffix, render in {"md": as_markdown, "tex": as_latex, "csv": as_csv}.items():
        write_atomically(folder / f"table.{suffix}", render(summary).encode())


def _tables(summary: Summary) -> list[Table]:
    return [table for cut in summary["cuts"] for table in cut_tables(summary, cut)]


def _csv_figures(arm: Summary) -> Iterator[str]:
    sources = {"test,fused": arm, "validation,fused": arm["validation"]}
    sources |= {f"test,{name}": piece for name, piece in arm["pieces"].items()}
    for label, source in sources.items():
        for setting in SETTINGS if source else ():
            for subset, figure in source[setting].items():
                if figure:
                    difference = map((figure["difference"] or {}).get, ("mean", "low", "high"))
                    numbers = (len(figure["seeds"]), figure["mean"], *difference)
                    cells = ("" if number is None else str(number) for number in numbers)
                    yield ",".join([label, setting, subset, *cells])


def _markdown(name: str) -> str:
    # An underscore inside a word is plain text already.
    return re.sub(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(name.split()))


def _latex(text: str) -> str:
    return " ".join(text.split()).translate(str.maketrans(_LATEX))
