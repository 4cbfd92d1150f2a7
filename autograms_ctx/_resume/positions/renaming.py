"""Spells today's syntax as it was before some functions were renamed."""

import ast
from collections.abc import Collection

from typing_extensions import override

from .spelling import Speller

Renames = tuple[tuple[str, str], ...]  # Each of today's names, with the one to spell in its place.


class RenamingSpeller(Speller):
    """With no `renames`, it spells just what a `Speller` does."""

    def __init__(
        self, speakers: Collection[str], renames: Renames, ignored: Collection[str] = ()
    ) -> None:
        super().__init__(speakers, ignored)
        self._earlier = dict(renames)

    @override
    def _spell_node(self, node: ast.AST, helper: str | None) -> str:
        if isinstance(node, ast.Name) and node.id in self._earlier:
            node = ast.Name(self._earlier[node.id], node.ctx)
        elif isinstance(node, ast.Attribute) and node.attr in self._earlier:
            node = ast.Attribute(node.value, self._earlier[node.attr], node.ctx)
        return super()._spell_node(node, helper)
