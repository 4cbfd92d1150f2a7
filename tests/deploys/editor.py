"""Writes random programs and edits them, and knows all along which await is which.

That knowledge is not in the source. A program reports the line of each effect as it runs, and of
each await as it returns.
"""

import copy
import itertools
import random
from dataclasses import dataclass, field

HEADER = """\
LANDED = []
def got(value):
    LANDED.append(sys._getframe(1).f_lineno)
    return len(str(value))
def act(number):
    LANDED.append(sys._getframe(1).f_lineno)
"""


@dataclass(eq=False)
class Await:
    """A question; or with a `callee`, a call of that function."""

    id: int
    text: str
    callee: int | None = None
    data: int | None = None
    label: str = ""
    is_twin: bool = False
    home: str = "literal"  # Or "constant" or "function": where its text is written.
    meaning: int = 0  # What is done with the answer. It changes only together with the text.


@dataclass(eq=False)
class Effect:
    id: int
    number: int


@dataclass(eq=False)
class Block:
    header: str
    number: int
    body: list


@dataclass(eq=False)
class Function:
    name: str
    body: list
    local: str = "total"
    was: list = field(default_factory=list)
    parameter: str = ""


HEADERS = ["if {local} > -{n}:", "for _ in range(1 + {n} % 2):", "if {local} != -{n}:"]


class Program:
    def __init__(self, seed):
        self.random, self.count = random.Random(seed), 0
        self.functions = [Function(name, []) for name in ("main", "form", "step")]
        for depth, function in enumerate(self.functions):
            function.body = self.statements(depth, 2)

    def fresh(self):
        self.count += 1
        return self.count

    def statements(self, function, depth):
        return [self.statement(function, depth) for _ in range(self.random.randint(1, 3))]

    def statement(self, function, depth):
        if depth and self.random.random() < 0.35:
            body = self.statements(function, depth - 1)
            return Block(self.random.choice(HEADERS), self.fresh(), body)
        if self.random.random() < 0.35:
            return Effect(self.fresh(), self.fresh())
        is_twin, id = self.random.random() < 0.3, self.fresh()
        callee = function + 1 if function < 2 and self.random.random() < 0.4 else None
        label = f"l{id}" * (self.random.random() < 0.15)
        home = self.random.choice(["literal", "literal", *["constant", "function"] * (not is_twin)])
        return Await(id, "Sure?" if is_twin else f"Q{id}?", callee, None, label, is_twin, home)

    def source(self):
        """The text, and the id of the statement on each of its lines that has one."""
        lines = [(line, None) for line in HEADER.splitlines()]
        for _, _, node in self.places():
            if isinstance(node, Await) and node.home == "constant":
                lines.append((f"TEXT_{node.id} = {node.text!r}", None))
            elif isinstance(node, Await) and node.home == "function":
                lines.append((f"def text_{node.id}(): return {node.text!r}", None))
        for function in self.functions:
            parameter = f", {function.parameter}=0" * bool(function.parameter)
            lines += [
                (f"@autograms_function(was={function.was})", None),
                (f"async def {function.name}(text='', label=''{parameter}):", None),
                (f"    {function.local} = 0", None),
                *self.lines(function, function.body, "    "),
                (f"    return {function.local} + {function.parameter or 0}", None),
            ]
        text = "".join(f"{line}\n" for line, _ in lines)
        return text, {number: id for number, (_, id) in enumerate(lines, 1) if id}

    def lines(self, function, body, indent):
        yield f"{indent}pass", None
        for node in body:
            if isinstance(node, Block):
                yield indent + node.header.format(local=function.local, n=node.number), None
                yield from self.lines(function, node.body, indent + "    ")
                continue
            if isinstance(node, Effect):
                yield f"{indent}act({node.number})", node.id
                continue
            callee = self.functions[node.callee].name if node.callee else "reply"
            rest = f", data={node.data}" * bool(node.data and not node.callee)
            rest += f", label={node.label!r}" * bool(node.label)
            texts = {"constant": f"TEXT_{node.id}", "function": f"text_{node.id}()"}
            call = f"{callee}({texts.get(node.home, repr(node.text))}{rest})"
            use = f" * {node.meaning}" * bool(node.meaning)
            yield f"{indent}{function.local} += got(await {call}){use}", node.id

    def trace(self, body=None):
        """The ids of the statements that a whole run reports, in order."""
        for node in self.functions[0].body if body is None else body:
            if isinstance(node, Block):
                for _ in range(1 + node.number % 2 if "for" in node.header else 1):
                    yield from self.trace(node.body)
                continue
            if getattr(node, "callee", None):
                yield from self.trace(self.functions[node.callee].body)
            yield node.id

    def places(self):
        """Each statement, with its function's number and the list that it is in."""
        todo = [(number, function.body) for number, function in enumerate(self.functions)]
        for number, body in todo:
            for node in body:
                yield number, body, node
                todo += [(number, node.body)] if isinstance(node, Block) else []

    def edited(self):
        """A copy with one edit that may move or change awaits, and some that leave them be.

        More of the first kind could add up to a rewording, which no reader could tell from one.
        """
        new = copy.deepcopy(self)
        bold = [new.insert, new.delete, new.reword, new.wrap, new.unwrap, new.move, new.repeat]
        bold += [new.move, new.swap, new.transfer, new.move_and_reword, new.repurpose]
        mild = [new.renumber, new.add_data, new.rename_local, new.rename, new.add_parameter]
        mild += [new.renumber, new.relabel]
        edits = new.random.sample(bold, 1) + new.random.sample(mild, new.random.randint(0, 2))
        for edit in edits:
            if places := list(new.places()):
                edit(*new.random.choice(places))
        return new

    def insert(self, function, body, node):
        body.insert(body.index(node), self.statement(function, 1))

    def delete(self, function, body, node):
        body.remove(node)

    def reword(self, function, body, node):
        if isinstance(node, Await):
            node.text = f"Q{self.fresh()}?"
        elif isinstance(node, Effect):
            node.number = self.fresh()

    def repurpose(self, function, body, node):
        if isinstance(node, Await) and not node.callee and not node.label:
            node.text, node.meaning = f"Q{self.fresh()}?", self.fresh()

    def wrap(self, function, body, node):
        body[body.index(node)] = Block(self.random.choice(HEADERS), self.fresh(), [node])

    def unwrap(self, function, body, node):
        if isinstance(node, Block):
            body[body.index(node) : body.index(node) + 1] = node.body

    def move(self, function, body, node):
        if not getattr(node, "is_twin", False):  # Twins that swap are the same program.
            body.remove(node)
            bodies = [b for f, b, _ in self.places() if f == function]
            target = self.random.choice(bodies or [self.functions[function].body])
            target.insert(self.random.randint(0, len(target)), node)

    def move_and_reword(self, function, body, node):
        if isinstance(node, Effect):
            self.move(function, body, node)
            self.reword(function, body, node)

    def swap(self, function, body, node):
        others = [(b, x) for f, b, x in self.places() if f == function and not isinstance(x, Block)]
        if others and not isinstance(node, Block):
            other_body, other = self.random.choice(others)
            if not (getattr(node, "is_twin", False) and getattr(other, "is_twin", False)):
                here, there = body.index(node), other_body.index(other)
                body[here], other_body[there] = other, node

    def transfer(self, function, body, node):
        """Move an effect to any function."""
        if isinstance(node, Effect):
            target = self.random.choice([b for _, b, _ in self.places()])
            body.remove(node)
            target.insert(self.random.randint(0, len(target)), node)

    def repeat(self, function, body, node):
        if isinstance(node, Await):
            target = self.random.choice([b for f, b, _ in self.places() if f == function])
            twin = Await(self.fresh(), node.text, node.callee, node.data, is_twin=True)
            target.insert(self.random.randint(0, len(target)), twin)

    def renumber(self, function, body, node):
        for _, _, block in itertools.islice(self.places(), self.random.randint(1, 9)):
            if isinstance(block, Block):
                block.number += 2 * self.fresh()  # A loop keeps its length.

    def add_data(self, function, body, node):
        if isinstance(node, Await):
            node.data = self.fresh()

    def relabel(self, function, body, node):
        if isinstance(node, Await):
            node.label = self.random.choice(["", f"l{self.fresh()}"])

    def rename_local(self, function, body, node):
        self.functions[function].local = "score"

    def rename(self, function, body, node):
        renamed = self.functions[function]
        renamed.was += [renamed.name] * (self.random.random() < 0.7)
        renamed.name += "_2"

    def add_parameter(self, function, body, node):
        self.functions[function].parameter = "bonus"
