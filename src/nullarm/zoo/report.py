"""A decomposition as terminal text and as an HTML page, from one outline."""

from collections.abc import Sequence
from pathlib import Path

from rich.console import RenderableType

from nullarm.record.places import write_file
from nullarm.report.render import terminal
from nullarm.report.render.outline import (
    Block,
    Figure,
    Outline,
    Paragraph,
    Readout,
    aside,
    bullets,
    message,
    section,
    table,
)
from nullarm.report.render.quantities import counted, number
from nullarm.report.render.spans import Line, Tone, line, name, names, prose, status
from nullarm.zoo import spectra
from nullarm.zoo.controls import PERMUTED, SHUFFLED
from nullarm.zoo.matrix import Gram
from nullarm.zoo.results import Decomposition, Structure, Test

TITLE = "Adapter zoo"
_TONES: dict[str, Tone] = {"clear": "good", "void": "bad", "reproduces": "bad", "untested": "warn"}
_TESTS = {
    "signed_separation": "Signed separation",
    "separation": "Separation",
    "bipolarity": "Bipolarity",
    "unsigned_separation": "Unsigned separation",
    "unsigned_ari": "Unsigned clustering, ARI",
    "ari": "Clustering, ARI",
    "nmi": "Clustering, NMI",
}


def text(result: Decomposition, path: Path | None = None) -> RenderableType:
    return terminal.Screen(_outline(result, []), None if path is None else str(path))


def write_page(path: Path, result: Decomposition, gram: Gram) -> None:
    from nullarm.report.render import page
    from nullarm.zoo import plots

    raw_NN = gram.cosines()
    residual_NN = spectra.residual(raw_NN)
    order = plots.clustered(raw_NN)
    views = (("Raw cosines", raw_NN), ("Residual cosines", residual_NN))
    figures = [
        Figure(
            [plots.heat_map(result, matrix_NN, order, title) for title, matrix_NN in views],
            line(
                "Rows and columns are in one order, clustered by raw cosine. A strip gives each row's factor."
            ),
        ),
        Figure(
            [plots.scree_plot(result), plots.flat_map(result, raw_NN)],
            line(
                "Variance shares of the double-centred Gram matrix, and principal components of the cosines."
            ),
        ),
    ]
    write_file(path, page.write(_outline(result, figures), stored=False).encode(), _is_page)


def _is_page(path: Path) -> bool:
    with path.open("rb") as file:
        return f"<title>{TITLE}".encode() in file.read(2048)


def _outline(result: Decomposition, figures: Sequence[Block]) -> Outline:
    signed = result.residual.signed_separation
    readout = [
        ("Adapters", f"{result.adapters:,}"),
        ("Participation ratio", number(result.participation_ratio)),
    ]
    if signed.p is not None:
        readout += [("Residual signed separation", _figure(signed.estimate)), ("p", number(signed.p, 2))]
    tone = _TONES[result.verdict] if result.nulls else "plain"
    return Outline(
        title=line(TITLE, *((": stop rule ", status(result.verdict, tone)) if result.nulls else ())),
        tone=tone,
        question=(),
        lead=[Readout(readout), *([Paragraph(_stop_rule(result))] if any(result.labels) else [])],
        caveats=section("Notes", [bullets(map(message, result.notes))]),
        sections=[
            *section("Null table" if result.nulls else "Tests", _null_table(result)),
            *section("Across seeds", _across_seeds(result)),
            *section("Geometry", figures, detail=True),
            *section("Other statistics", _descriptions(result), detail=True),
            *section("Nearest neighbours", _neighbours(result), detail=any(result.labels)),
        ],
    )


def _figure(value: float | None) -> str:
    return "unavailable" if value is None else f"{value:+.4f}"


def _cell(test: Test) -> str:
    return "unavailable" if test.p is None else f"{_figure(test.estimate)} (p = {test.p:.2g})"


def _stop_rule(result: Decomposition) -> Line:
    rule = f"a residual signed separation of {result.stop:g} at p < 0.05"
    if showing := [arm for arm, found in result.nulls.items() if found.status == "reproduces"]:
        return line(
            "The claim is void: ", names(showing), f" reaches {rule}, without the cause that is claimed."
        )
    clear = [arm for arm, found in result.nulls.items() if found.status == "clear"]
    untested = [arm for arm in dict.fromkeys([SHUFFLED, PERMUTED, *result.nulls]) if arm not in clear]
    return line(
        line(f"The null arms that do not show {rule} are ", names(clear), ". ") if clear else "",
        line("Null arms that are untested, not passed: ", names(untested), ".") if untested else "",
    )


def _null_table(result: Decomposition) -> list[Block | None]:
    arms: list[Structure] = [result, *result.nulls.values()]
    head = [line("real"), *map(name, result.nulls)]
    blocks: list[Block | None] = []
    for view in ("residual", "raw") if any(result.labels) else ():
        rows = [
            [title, *(_cell(getattr(getattr(a, view), key)) for a in arms)] for key, title in _TESTS.items()
        ]
        blocks.append(
            table([f"{view.title()} view", *head], rows, range(1, len(arms) + 1), detail=view == "raw")
        )
    if not result.nulls:
        return blocks
    spectrum: list[list[str | Line]] = [
        ["Participation ratio", *(number(arm.participation_ratio) for arm in arms)],
        ["Leading ranks with real above it", "", *(str(arm.ranks_above) for arm in result.nulls.values())],
        ["Stop rule", "", *(status(arm.status, _TONES[arm.status]) for arm in result.nulls.values())],
    ]
    items = [
        f"`{arm}` reuses the real arm's adapters under other names, so it has their spectrum by construction."
        for arm, found in result.nulls.items()
        if found.reused
    ]
    items += [
        f"Unexplained in `{arm}`, among its {counted(len(list(found.p_values())), 'p-value')}: "
        f"{'; '.join(found.unexplained)}."
        for arm, found in result.nulls.items()
        if found.unexplained
    ]
    return [
        *blocks,
        table(["Whole arm", *head], spectrum, range(1, len(arms) + 1)),
        bullets(map(message, items)),
    ]


def _across_seeds(result: Decomposition) -> list[Block]:
    if not result.cross_seed:
        return []
    rows: list[list[str | Line]] = [
        [name(each.against), _figure(each.correlation), f"{each.nearest_is_twin} of {each.twins}"]
        for each in result.cross_seed
    ]
    twins = ", ".join(number(each.twin_cosine, 2) for each in result.cross_seed)
    return [
        table(
            ["Against", "Correlation with within-seed cosines", "Nearest neighbour is the twin"], rows, (1, 2)
        ),
        aside(
            f"This is a noise floor, not a null. The twins' own mean cosine ({twins}) is not comparable with "
            "cosines within a seed: independent initialisations barely overlap, whatever they learned.",
            detail=False,
        ),
    ]


def _descriptions(result: Decomposition) -> list[Block]:
    if not result.raw.per_factor:
        return []
    columns = [
        {
            "Valence: keying gap across factors": view.valence.gap,
            "Valence: correlation of keying with the leading eigenvector": view.valence.leading_correlation,
            **{
                f"Within `{factor}`, minus against the other factors": gap
                for factor, gap in view.per_factor.items()
            },
            "The median of those": view.batch_effect.factor_median,
            "Batch effect: the same for the unlabelled traits": view.batch_effect.unlabelled,
            "Correlation of same-factor with cosine": view.nuisance.before,
            "The same, with the gap in reward margins regressed out": view.nuisance.after,
        }
        for view in (result.residual, result.raw)
    ]
    rows = [[prose(title), *(line(_figure(column[title])) for column in columns)] for title in columns[0]]
    return [table(["Statistic", "Residual", "Raw"], rows, (1, 2))]


def _neighbours(result: Decomposition) -> list[Block]:
    blocks: list[Block] = []
    for group in result.groups:
        rows = []
        for own in result.names if group.analysed else group.adapters:
            cells = [line(name(other.name), f" {other.cosine:+.3f}") for other in result.neighbours[own]]
            rows.append([name(own), *cells, *[line()] * (3 - len(cells))])
        title = name(group.name) if len(result.groups) > 1 else "By raw cosine"
        blocks.append(
            table(["Adapter", "Nearest", "Second", "Third"], rows, title=title, detail=not group.analysed)
        )
    return blocks
