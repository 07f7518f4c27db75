"""Pairs of names, gathered into sets that are shorter to tell."""

from collections.abc import Iterable, Sequence

import networkx as nx


def joined_sets(names: list[str], pairs: Iterable[Sequence[str]]) -> list[list[str]]:
    """The largest sets of which every two are a pair, in the order of `names`."""
    graph = nx.empty_graph(len(names))
    graph.add_edges_from((names.index(first), names.index(second)) for first, second in pairs)
    return [[names[n] for n in found] for found in sorted(map(sorted, nx.find_cliques(graph)))]
