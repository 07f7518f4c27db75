"""A finite-state machine as a state diagram, as a table of transitions, and in Graphviz's language.

State 0 is the start. Lengths are in inches, so that room can be left for the text.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import networkx as nx
import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Circle, FancyArrowPatch, Patch, Rectangle
from matplotlib.path import Path

from autonomy_gym._utils.types import Array, Floats
from autonomy_gym.reporting.plotting import COLORS

Transition = tuple[int, str, str, int, float]
"""A state, an observation, the action, the next state, and the share of the steps."""

# Past these a diagram cannot be read, and gives way to the table.
MAX_STATES, MAX_ARROWS = 16, 32
# What is left out beyond these is counted.
MAX_LINES, MAX_LISTED, MAX_CHARACTERS = 4, 3, 32
MAX_COLUMNS, MAX_ROWS = 24, 200
ROWS_PER_BLOCK = 25

FONT_SIZE, CHARACTER, LINE = 9, 0.072, 0.155
RADIUS, LOOP, MARGIN = 0.22, 0.62, 0.2
INK, ARROW = "#222222", "#777777"


def to_dot(transitions: Sequence[Transition], title: str) -> str:
    lines = [
        "digraph machine {",
        f'  rankdir=LR; labelloc=t; label="{_escaped(title)}";',
        "  node [shape=circle];",
        "  start [shape=point];",
        "  start -> 0;",
    ]
    for (state, target), arrow in _arrows(transitions).items():
        rules = (f"{', '.join(shown)} / {action}" for action, shown in arrow.by_action.items())
        label = _escaped("\n".join(rules))
        lines.append(f'  {state} -> {target} [label="{label}"];')
    return "\n".join([*lines, "}", ""])


def draw_machine(transitions: Sequence[Transition], title: str) -> Figure:
    arrows = _arrows(transitions)
    n_states = 1 + max(map(max, arrows))
    if n_states <= MAX_STATES and sum(state != target for state, target in arrows) <= MAX_ARROWS:
        return _draw_diagram(arrows, n_states, title)
    return _draw_table(transitions, n_states, title)


@dataclass
class _Arrow:
    """All transitions from one state to another."""

    by_action: dict[str, list[str]]
    share: float = 0.0

    @property
    def label(self) -> str:
        lines = [
            f"{', '.join(_abridged([*map(_short, shown)], MAX_LISTED))} / {_short(action)}"
            for action, shown in self.by_action.items()
        ]
        return "\n".join(_abridged(lines, MAX_LINES))


def _arrows(transitions: Sequence[Transition]) -> dict[tuple[int, int], _Arrow]:
    arrows: dict[tuple[int, int], _Arrow] = defaultdict(lambda: _Arrow(defaultdict(list)))
    for state, observation, action, target, share in transitions:
        arrows[state, target].by_action[action].append(observation)
        arrows[state, target].share += share
    return dict(arrows)


def _escaped(text: str) -> str:
    """Graphviz reads backslashes and HTML entities even inside quotes."""
    for special, plain in (("\\", "\\\\"), ('"', '\\"'), ("&", "&amp;"), ("\n", "\\n")):
        text = text.replace(special, plain)
    return text


def _abridged(items: list[str], limit: int) -> list[str]:
    return items if len(items) <= limit + 1 else [*items[:limit], f"+{len(items) - limit} more"]


def _short(text: str) -> str:
    text = " ".join(text.split())
    return text if len(text) <= MAX_CHARACTERS else text[: MAX_CHARACTERS - 1] + "…"


def _size(text: str) -> complex:
    lines = text.split("\n")
    return complex(CHARACTER * max(map(len, lines)) + 0.08, LINE * len(lines) + 0.04)


def _canvas(corners: Array, title: str, legend: str) -> tuple[Figure, Axes]:
    """Axes in inches around these points, which are complex numbers."""
    middle = (corners.real.min() + corners.real.max()) / 2
    width = max(np.ptp(corners.real), 1.2 * _size(title).real, _size(legend).real) + 2 * MARGIN
    bottom, top = (
        corners.imag.min() - MARGIN,
        corners.imag.max() + 0.35 + _size(legend).imag + MARGIN,
    )
    figure = Figure(figsize=(width, top - bottom))
    axes = figure.add_axes((0, 0, 1, 1), xlim=(middle - width / 2, middle + width / 2))
    axes.set_ylim(bottom, top)
    axes.set_axis_off()
    _write(axes, complex(middle, top - MARGIN), title, fontsize=FONT_SIZE + 2)
    _write(axes, complex(middle, top - MARGIN - 0.15), legend, color=ARROW, va="top")
    return figure, axes


def _write(axes: Axes, place: complex, text: str, **style: Any) -> None:
    style = {"fontsize": FONT_SIZE, "color": INK, "ha": "center", "va": "center", **style}
    axes.text(place.real, place.imag, text, parse_math=False, usetex=False, **style)


def _draw_diagram(arrows: dict[tuple[int, int], _Arrow], n_states: int, title: str) -> Figure:
    labels = {pair: arrow.label for pair, arrow in arrows.items()}
    layout = min(
        (_Layout(nodes, labels) for nodes in _placements(labels, n_states)), key=_Layout.cost
    )
    figure, axes = _canvas(layout.corners(), title, "observation / action; thicker is more often")
    for state, node in enumerate(layout.nodes):
        axes.add_patch(Circle((node.real, node.imag), RADIUS, fc="#DCEEF9", ec=COLORS["a_star"]))
        _write(axes, node, str(state), fontsize=FONT_SIZE + 2)
    _draw_arrow(axes, layout.entry, 1.0, COLORS["a_star"])
    _write(axes, layout.entry_label, "start", color=COLORS["a_star"])
    most = max(arrow.share for arrow in arrows.values())
    for pair, arrow in arrows.items():
        _draw_arrow(axes, layout.curves[pair], 0.7 + 1.5 * arrow.share / most, ARROW)
        box = {"boxstyle": "round,pad=0.15", "fc": "white", "ec": "none"}
        _write(axes, layout.places[pair], labels[pair], bbox=box)
    return figure


def _draw_arrow(axes: Axes, curve: Array, width: float, color: str) -> None:
    axes.plot(curve.real[:-2], curve.imag[:-2], lw=width, color=color, zorder=1)
    tip = Path([(point.real, point.imag) for point in curve[[-5, -1]]])
    axes.add_patch(
        FancyArrowPatch(path=tip, arrowstyle="-|>", mutation_scale=13, lw=width, color=color)
    )


def _placements(labels: dict[tuple[int, int], str], n_states: int) -> list[Array]:
    """Some ways to place the states, each with its long side level and the start on the left."""
    graph = nx.Graph([pair for pair in labels if pair[0] != pair[1]])
    if n_states == 1:
        return [np.zeros(1, dtype=complex)]
    starts = [nx.circular_layout(graph), *(nx.random_layout(graph, seed=n) for n in range(6))]
    layouts = [starts[0], *(nx.kamada_kawai_layout(graph, pos=start) for start in starts)]
    widest = max(_size(label).real for (state, target), label in labels.items() if state != target)
    placements = []
    for layout, room in product(layouts, (1.0, 1.35)):
        nodes = np.array([complex(*layout[state]) for state in range(n_states)])
        nodes -= nodes.mean()
        nodes *= np.exp(-0.5j * np.angle(np.sum(nodes**2).round(3)))
        nodes *= -1 if nodes[0].real > 0 else 1
        distances = np.abs(nodes[:, None] - nodes)[np.triu_indices(n_states, 1)]
        usual = np.median([abs(nodes[state] - nodes[target]) for state, target in graph.edges])
        spacing = room * (widest + 1.1)
        placements.append(nodes * spacing / np.clip(1.3 * distances.min(), usual / 2.5, usual))
    return placements


class _Layout:
    """Curves and labels around given nodes, each put where it is least in the way."""

    def __init__(self, nodes: Array, labels: dict[tuple[int, int], str]) -> None:
        self.nodes, self._sizes = nodes, {pair: _size(label) for pair, label in labels.items()}
        self.curves: dict[tuple[int, int], Array] = {}
        self.places: dict[tuple[int, int], complex] = {}
        self._clashes = 0.0
        for state, target in (pair for pair in labels if pair[0] != pair[1]):
            bends = (0.16, 0.28) if (target, state) in labels else (0, 0.16, -0.16, 0.28, -0.28)
            arcs = [_arc(nodes[state], nodes[target], bend) for bend in bends]
            self.curves[state, target] = arc = min(arcs, key=self._hits)
            self._clashes += self._hits(arc)
        for state in (state for state, target in labels if state == target):
            way = self._free_direction(state, 1j)
            self.curves[state, state] = _loop(nodes[state], way)
            self.places[state, state] = _beyond(nodes[state], way, LOOP, self._sizes[state, state])
        way = self._free_direction(0, -1)
        self.entry = nodes[0] + way * np.linspace(RADIUS + 0.4, RADIUS, 12)
        self.entry_label = _beyond(nodes[0], way, RADIUS + 0.4, _size("start"))
        for pair in sorted(labels.keys() - self.places.keys()):
            curve = self.curves[pair]
            spots = [curve[int(t * len(curve))] for t in (0.5, 0.4, 0.6, 0.3, 0.7, 0.22, 0.78)]
            self.places[pair] = spots[np.argmin([self._covers(pair, spot) for spot in spots])]

    def corners(self) -> Array:
        boxes = [(place, self._sizes[pair] / 2) for pair, place in self.places.items()]
        boxes += [(node, RADIUS * (1 + 1j)) for node in self.nodes]
        boxes.append((self.entry_label, _size("start") / 2))
        ends = [place + sign * half for place, half in boxes for sign in (1, -1)]
        return np.concatenate([ends, *self.curves.values()])

    def cost(self) -> float:
        """What is hidden or struck through, and a little for the room that it takes."""
        covered = sum(self._covers(pair, place) for pair, place in self.places.items())
        corners = self.corners()
        return float(self._clashes + covered + 0.3 * (np.ptp(corners.real) + np.ptp(corners.imag)))

    def _hits(self, curve: Array) -> float:
        distances = np.sort(np.abs(curve[:, None] - self.nodes).min(axis=0))[2:]
        return 10.0 * np.count_nonzero(distances < RADIUS + 0.15)

    def _covers(self, pair: tuple[int, int], place: complex) -> float:
        def overlaps(others: Any, sizes: Any) -> Any:
            offsets, reach = np.asarray(others) - place, (np.asarray(sizes) + self._sizes[pair]) / 2
            return (np.abs(offsets.real) < reach.real) & (np.abs(offsets.imag) < reach.imag)

        others = [other for other in self.places if other != pair]
        places = [self.entry_label, *self.nodes, *(self.places[other] for other in others)]
        sizes = [_size("start"), *[2.6 * RADIUS * (1 + 1j)] * len(self.nodes)]
        curves = [curve for other, curve in self.curves.items() if other != pair]
        n_hidden = overlaps(places, sizes + [self._sizes[other] for other in others]).sum()
        return float(10 * n_hidden + 2 * sum(overlaps(c, 0.1 + 0.1j).any() for c in curves))

    def _free_direction(self, state: int, preferred: complex) -> complex:
        node, ways = self.nodes[state], np.exp(2j * np.pi * np.arange(16) / 16)
        taken = np.concatenate([[node + 9], np.delete(self.nodes, state), *self.curves.values()])
        room = np.abs((node + 0.8 * ways)[:, None] - taken).min(axis=1).clip(max=0.55)
        outward = node / abs(node) if abs(node) else 0
        liking = (ways * np.conj(preferred + 0.7 * outward)).real
        return complex(ways[np.argmax(room + 0.03 * liking)])


def _bezier(*points: complex) -> Array:
    t: Floats = np.linspace(0, 1, 80)[:, None]
    curve = np.array([points])
    while curve.shape[1] > 1:
        curve = (1 - t) * curve[:, :-1] + t * curve[:, 1:]
    return curve[:, 0]


def _arc(start: complex, end: complex, bend: float) -> Array:
    curve = _bezier(start, (start + end) / 2 + 1j * bend * (end - start), end)
    return np.asarray(curve[np.minimum(np.abs(curve - start), np.abs(curve - end)) > RADIUS])


def _loop(node: complex, way: complex) -> Array:
    reach, turn = 1.4 * LOOP, np.exp(0.55j)
    ends = node + way * np.array([RADIUS * turn, reach * turn, reach / turn, RADIUS / turn])
    return _bezier(*ends)


def _beyond(node: complex, way: complex, distance: float, size: complex) -> complex:
    """The middle of a box that begins at this distance."""
    side = way / max(abs(way.real), abs(way.imag))
    return (
        node + way * (distance + 0.02) + complex(side.real * size.real, side.imag * size.imag) / 2
    )


def _draw_table(transitions: Sequence[Transition], n_states: int, title: str) -> Figure:
    shares: dict[str, float] = defaultdict(float)
    for _, observation, *_, share in transitions:
        shares[observation] += share
    commonest = {name for name, _ in Counter(shares).most_common(MAX_COLUMNS)}
    columns = {name: n for n, name in enumerate(filter(commonest.__contains__, shares))}
    cells = [one for one in transitions if one[0] < MAX_ROWS and one[1] in columns]
    actions = sorted({action for _, _, action, *_ in cells})
    palette = colormaps["Set3"]
    # With few actions a color tells them apart, and with more the cell has to.
    colors = {a: palette(n) for n, a in enumerate(actions)} if len(actions) <= palette.N else {}
    texts = [str(t) if colors else f"{t} / {_short(a)}" for _, _, a, t, _ in cells]

    n_rows = min(n_states, MAX_ROWS)
    width, height = max(0.36, *(_size(text).real for text in texts)), 0.2
    block_width = width * len(columns) + 0.6
    n_blocks = int(np.clip(12 // block_width, 1, -(-n_rows // ROWS_PER_BLOCK)))
    per_block = -(-n_rows // n_blocks)
    widest = max(_size(_short(name)).real for name in columns)
    is_turned = widest > width

    def place(state: int, column: float) -> complex:
        block, row = divmod(state, per_block)
        return complex(block * block_width + (column + 0.5) * width, -(row + 0.5) * height)

    legend = (
        "Too many to draw as a diagram. Each state's row has the next state for each observation."
    )
    if n_rows < n_states or len(columns) < len(shares):
        legend += (
            f"\nShown are {n_rows} of {n_states} states and {len(columns)} of {len(shares)} "
            "observations. to_dot() has all."
        )
    key_rows = -(-len(colors) // 4)
    low = complex(-0.5, -per_block * height - 0.25 * key_rows - 0.1)
    high = complex(n_blocks * block_width - 0.5, widest if is_turned else LINE)
    figure, axes = _canvas(np.array([low, high]), title, legend)
    for state in range(n_rows):
        _write(axes, place(state, -0.5) - 0.06, str(state), ha="right", fontweight="bold")
    for state, (name, column) in product(range(0, n_rows, per_block), columns.items()):
        style = {"va": "bottom", "rotation": 90 * is_turned, "fontweight": "bold"}
        _write(axes, place(state, column) + 0.7j * height, _short(name), **style)
    for (state, observation, action, *_), text in zip(cells, texts, strict=True):
        middle = place(state, columns[observation])
        corner = (middle.real - width / 2, middle.imag - height / 2)
        axes.add_artist(Rectangle(corner, width, height, fc=colors.get(action, "#EEE"), ec="white"))
        _write(axes, middle, text, fontsize=FONT_SIZE - 1)
    if colors:
        patches = [Patch(color=color, label=f"action {_short(a)}") for a, color in colors.items()]
        key = axes.legend(
            handles=patches, loc="lower center", ncols=4, frameon=False, fontsize=FONT_SIZE
        )
        for entry in key.get_texts():
            entry.set(parse_math=False, usetex=False)
    return figure
