"""Reading a user's YAML: scalars stay text, and size and nesting are limited, with aliases written out."""

from typing import Any, NamedTuple, NoReturn

import yaml

from coteach.core.errors import InputError
from coteach.core.settings import MAX_LEVELS

# A class map of 5,000 classes has 15,000 values.
MAX_BYTES, MAX_VALUES = 1_000_000, 50_000


class _Extent(NamedTuple):
    characters: int
    values: int
    levels: int


class _TextLoader(yaml.SafeLoader):
    """Leaves scalars as text for the config's types to convert, so that `name: 007` is not 7."""

    def __init__(self, text: str | bytes) -> None:
        super().__init__(text)
        self._extents: dict[yaml.Node, _Extent] = {}
        self._depth = self._written = 0

    def compose_node(self, parent: yaml.Node | None, index: Any) -> Any:
        is_alias = self.check_event(yaml.AliasEvent)
        self._depth, self._written = self._depth + 1, self._written + 1
        self._check(_Extent(0, self._written, self._depth))
        node: Any = super().compose_node(parent, index)
        self._depth -= 1
        if not is_alias:
            self._extents[node] = self._check(self._measure(node))
        elif node not in self._extents:
            self._refuse("an alias is inside what it stands for")
        return node

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key in (key for key, _ in node.value if isinstance(key, yaml.ScalarNode)):
            if key.value in seen:
                raise yaml.MarkedYAMLError(problem=f"{key.value} is set twice", problem_mark=key.start_mark)
            seen.add(key.value)
        return super().construct_mapping(node, deep)

    def _measure(self, node: yaml.Node) -> _Extent:
        if isinstance(node, yaml.ScalarNode):
            return _Extent(len(node.value), 1, 1)
        children = (
            [child for pair in node.value for child in pair]
            if isinstance(node, yaml.MappingNode)
            else node.value
        )
        characters, values, levels = zip(
            _Extent(0, 0, 0), *(self._extents[child] for child in children), strict=True
        )
        return _Extent(sum(characters), 1 + sum(values), 1 + max(levels))

    def _check(self, extent: _Extent) -> _Extent:
        if extent.levels > MAX_LEVELS:
            self._refuse(f"it is nested deeper than the limit of {MAX_LEVELS} levels")
        if extent.values > MAX_VALUES or extent.characters > MAX_BYTES:
            self._refuse(
                f"with any aliases written out, it is over the limit of {MAX_VALUES:,} values "
                f"or {MAX_BYTES:,} characters"
            )
        return extent

    def _refuse(self, problem: str) -> NoReturn:
        raise yaml.YAMLError(f"{problem} (line {self.line + 1}).")


for _tag in ("bool", "float", "int", "timestamp"):
    _TextLoader.add_constructor(f"tag:yaml.org,2002:{_tag}", lambda loader, node: node.value)


def parse_yaml(text: str | bytes, what: str) -> Any:
    if len(text) > MAX_BYTES:
        raise InputError(f"{what} is larger than the limit of {MAX_BYTES:,} bytes.")
    try:
        return yaml.load(text, _TextLoader)
    except yaml.YAMLError as error:
        raise InputError(f"{what} is not valid YAML: {error}") from None
