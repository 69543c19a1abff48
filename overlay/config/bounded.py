"""Reading YAML within limits of size and nesting, which hold before anything follows an alias."""

import re
from typing import NoReturn

import yaml
from yaml import Node, ScalarNode

MOST_BYTES = 1_000_000
MOST_VALUES = 200_000  # with aliases expanded
MOST_DEPTH = 40  # likewise
TOO_DEEP = f"nested more than {MOST_DEPTH} deep. Check the indentation and brackets"


class Refusal(Exception):
    """A message and its line, for what is valid YAML or no text at all."""


class BoundedLoader(yaml.BaseLoader):
    """Leaves every scalar as text."""

    takes_surrogates = False

    def __init__(self, stream: bytes | str) -> None:
        super().__init__(stream)
        self._depth = self._deepest = self._values = 0
        self._measures: dict[Node, tuple[int, int]] = {}  # of finished nodes: their values and levels

    def fetch_more_tokens(self) -> None:
        try:
            super().fetch_more_tokens()
        except (ValueError, OverflowError):  # from PyYAML's chr() and int()
            self._refuse("an escape or directive is out of range. Remove it", self.line)
        if self.flow_level > MOST_DEPTH:
            self._refuse(TOO_DEEP, self.line)

    def compose_node(self, parent: Node | None, index: Node | int | None) -> Node:
        event = self.peek_event()  # type: ignore[no-untyped-call]
        line, before, deepest = event.start_mark.line, self._values, self._deepest
        if self._depth == MOST_DEPTH:
            self._refuse(TOO_DEEP, line)
        if not self.takes_surrogates and re.search("[\ud800-\udfff]", getattr(event, "value", "")):
            self._refuse("a \\u escape gives half a character. Write the character itself", line)
        self._deepest = self._depth = self._depth + 1
        node = super().compose_node(parent, index)
        self._depth -= 1
        if not isinstance(event, yaml.AliasEvent):
            self._values += 1 + (len(node.value) // 100 if isinstance(node, ScalarNode) else 0)
            self._measures[node] = self._values - before, self._deepest - self._depth
        elif node in self._measures:
            self._values += self._measures[node][0]
        else:
            self._refuse("this would never end. Does an alias refer to itself?", line)
        self._deepest = max(deepest, self._depth + self._measures[node][1])
        if self._deepest > MOST_DEPTH:
            self._refuse(f"nested more than {MOST_DEPTH} deep once aliases are expanded. Use fewer aliases", line)
        if self._values > MOST_VALUES:
            self._refuse(f"more than {MOST_VALUES:,} values once aliases are expanded. Use fewer aliases", line)
        return node

    def _refuse(self, message: str, lines_before: int) -> NoReturn:
        raise Refusal(message, lines_before + 1) from None
