"""What a docstring in the Google, NumPy or Sphinx style says of a function and its parameters."""

import inspect
import re

from .._arguments import extra

_PARAMETERS = ("parameters", "other parameters")


def read_docstring(text: str | None) -> tuple[str, dict[str, str]]:
    """The description, and the description of each parameter by its name.

    The description is the prose, with any notes and warnings. What the function returns, and its
    examples, are written for a Python caller and are left out.
    """
    if not text:
        return "", {}
    with extra("tools", "A tool"):
        import griffe

    # griffe takes the plural for a list of exceptions.
    docstring = griffe.Docstring(re.sub(r"(?mi)^(warning)s:", r"\1:", inspect.cleandoc(text)))
    readings = [
        parse(docstring, warnings=False)
        for parse in (griffe.parse_google, griffe.parse_numpy, griffe.parse_sphinx)
    ]
    sections = max(readings, key=lambda found: sum(_weight(s.kind.value) for s in found))
    prose, parameters = [], dict[str, str]()
    for section in sections:
        if section.kind.value == "text":
            prose.append(section.value)
        elif section.kind.value == "admonition":
            prose.append(f"{section.title}: {section.value.contents}")
        elif section.kind.value in _PARAMETERS:
            parameters |= {item.name: " ".join(item.description.split()) for item in section.value}
    return "\n\n".join(prose).strip(), parameters


def _weight(kind: str) -> int:
    """How much a section of this kind shows that the docstring was read in its own style."""
    return 100 if kind in _PARAMETERS else int(kind != "text")
