"""Walking and editing ONNX graphs, with the graphs that If, Loop and Scan hold."""

from typing import Any, Dict, Iterable, Iterator, List, Set

from onnx import AttributeProto, GraphProto, NodeProto


def subgraphs(node: NodeProto) -> List[GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.type == AttributeProto.GRAPH]


def all_graphs(graph: GraphProto) -> Iterator[GraphProto]:
    yield graph
    for node in graph.node:
        for inner in subgraphs(node):
            yield from all_graphs(inner)


def all_nodes(graph: GraphProto) -> Iterator[NodeProto]:
    """Each node comes after those that it reads from."""
    for node in graph.node:
        for inner in subgraphs(node):
            yield from all_nodes(inner)
        yield node


def reads(node: NodeProto) -> Set[str]:
    """Its inputs, and all that its subgraphs read."""
    return set(node.input).union(*(used_in(inner) for inner in subgraphs(node))) - {""}


def used_in(graph: GraphProto) -> Set[str]:
    return {output.name for output in graph.output}.union(*(reads(node) for node in graph.node))


def readers(graph: GraphProto) -> Dict[str, List[NodeProto]]:
    found: Dict[str, List[NodeProto]] = {}
    for node in all_nodes(graph):
        for name in set(node.input):
            found.setdefault(name, []).append(node)
    return found


def writers(graph: GraphProto) -> Dict[str, NodeProto]:
    return {name: node for node in all_nodes(graph) for name in node.output}


def integer(node: NodeProto, name: str, default: int) -> int:
    return next((int(attribute.i) for attribute in node.attribute if attribute.name == name), default)


def replace(field: Any, items: Iterable[Any]) -> None:
    """Sets a repeated field, from items that may still be in it."""
    kept = list(items)
    del field[:]
    field.extend(kept)


class Names:
    """Hands out names that are not taken."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self.taken = set(taken)

    def fresh(self, wish: str) -> str:
        name, number = wish, 1
        while name in self.taken:
            name, number = f"{wish}_{number}", number + 1
        self.taken.add(name)
        return name
