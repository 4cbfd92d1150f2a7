"""An extension of griffe, by which the API pages show signatures as a user can write them.

Private aliases and constants are spelled out, and the library's classes go by their public names.
"""

import ast
import re
from typing import Any

import griffe

from autograms_ctx._public import PUBLIC_MODULES, is_ours

LONGEST_DEFAULT = 40


class PublicSignatures(griffe.Extension):
    def on_package(self, *, pkg: griffe.Module, **_: Any) -> None:
        self.modules = pkg.modules_collection
        self.scope = griffe.Module("public")  # Where the names in a signature are looked up.
        public = {}
        for module in map(self.modules.get_member, PUBLIC_MODULES):
            for name in map(str, module.exports):
                if name not in self.scope.members:
                    self.scope.set_member(name, griffe.Alias(name, f"{module.path}.{name}"))
                    public[definition(module[name]).path] = definition(module[name])
        self.public = public
        members = set(public.values())
        for cls in (item for item in public.values() if item.is_class):
            add_constructor(cls)
            show_readables_as_attributes(cls)
            members.update(map(definition, cls.all_members.values()))
        for member in members:
            if member.name == "__init__" or not member.name.startswith("_"):
                self.rewrite(member)

    def rewrite(self, member: Any) -> None:
        if member.is_attribute:
            member.annotation = self.parsed(member.annotation)
        elif member.is_function:
            for function in (member, *(member.overloads or ())):
                function.returns = self.parsed(function.returns)
                if decorated(function, "contextmanager"):
                    function.returns = self.parsed(
                        str(function.returns).replace("Iterator", "ContextManager")
                    )
                for parameter in function.parameters:
                    parameter.annotation = self.parsed(parameter.annotation)
                    if re.match(r"_\w+\(", str(parameter.default)):  # A private function makes it.
                        parameter.default = "..."
                    parameter.default = self.parsed(parameter.default)
                    if len(str(parameter.default)) > LONGEST_DEFAULT:
                        parameter.default = "..."

    def parsed(self, expression: Any) -> Any:
        if expression is None:
            return None
        node = ast.parse(self.spelled(expression), mode="eval").body
        return griffe.get_expression(node, self.scope, parse_strings=False)

    def spelled(self, expression: Any) -> str:
        if isinstance(expression, str):
            return expression
        return "".join(map(self.word, expression.iterate(flat=True)))

    def word(self, name: Any) -> str:
        if isinstance(name, str) or not is_ours(name.canonical_path):
            return str(name)
        found = definition(self.modules.get_member(name.canonical_path))
        if found.path in self.public:
            return found.name
        if found.is_class:  # A private protocol, of something to call.
            return "Callable"
        is_variable = str(found.value).startswith(("TypeVar(", "ParamSpec("))
        return found.name if is_variable else self.spelled(found.value)


def definition(member: Any) -> Any:
    return member.final_target if member.is_alias else member


def decorated(function: griffe.Function, name: str) -> bool:
    return any(str(decorator.value).endswith(name) for decorator in function.decorators)


def add_constructor(cls: griffe.Class) -> None:
    """The signature of a class is that of its `__init__`, which a named tuple lacks."""
    if "__new__" in cls.members:
        parameters = cls["__new__"].parameters
    elif "NamedTuple" in map(str, cls.bases):
        kind = griffe.ParameterKind.positional_or_keyword
        parameters = griffe.Parameters(
            griffe.Parameter("self", kind=kind),
            *(
                griffe.Parameter(name, annotation=field.annotation, kind=kind, default=field.value)
                for name, field in cls.attributes.items()
            ),
        )
    else:
        return
    cls.set_member("__init__", griffe.Function("__init__", parameters=parameters))


def show_readables_as_attributes(cls: griffe.Class) -> None:
    """`Autogram` has a kind of property of its own, which would show as a method."""
    for name, function in list(cls.members.items()):
        if function.is_function and decorated(function, "_Readable"):
            attribute = griffe.Attribute(
                name,
                annotation=function.returns,
                docstring=function.docstring,
                lineno=function.lineno,
            )
            attribute.labels.add("property")
            cls.set_member(name, attribute)
