"""How each conversation ends under the edited program."""

import importlib.util
from pathlib import Path

from ..sample import Sample, add, story


def load(file, name="edited_program"):
    spec = importlib.util.spec_from_file_location(name, Path(__file__).with_name(file))
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


BEFORE, AFTER, RENAMED = load("before.py"), load("after.py"), load("after.py", "renamed_program")


def edit(name, *questions, returns, at=1, module=AFTER):
    """The questions up to number `at` are in the old wording, and the others in the new."""
    options = {"name": f"edits-{name}", "at": [at], "old_root": getattr(BEFORE, name)}
    story(*questions, returns=returns, **options)(getattr(module, name))


def refused(name, question):
    old, new = getattr(BEFORE, name), getattr(AFTER, name)
    add(Sample(f"edits-{name}", new, [("hi", question)], [], old_root=old))


NAME, TOWN = ("Name?", "Ada"), ("Town?", "Bath")

edit("by_label", ("Size?", "L"), returns=("tea", "L", "edited"))
edit("by_label_with_a_twin", ("Subscribe?", "yes"), returns=(["tidied"], "yes"))
edit(
    "by_text",
    ("Any tea?", "yes"),
    ("Any jam?", "no"),
    returns=([("tea", "yes"), ("jam", "no")], "edited"),
)
edit("by_text_with_a_twin", ("Sure?", "yes"), returns=([], "yes"))
edit(
    "by_place",
    ("Hello.\n\nSize?", "L"),
    ("With milk?", "no"),
    returns=(["tea", "L", "no"], "Be brief."),
)

edit("reworded_reply", NAME, TOWN, returns=("Ada", "Bath"), at=2)
edit("reworded_reply_instruction", ("<Ask.>", "a"), ("<More.>", "b"), returns=("a", "b"), at=2)
edit("reworded_say", ("Hello.\n\nName?", "Ada"), returns=("Hello.", "Ada"))
edit("reworded_say_instruction", ("<Greet.>\n\nName?", "Ada"), returns=("<Greet.>", "Ada"))
edit("reworded_log_chat_turn", ("Hello.\n\nName?", "Ada"), returns=(None, "Ada"))
edit("reworded_set_system_prompt", NAME, returns=(None, "Ada", "Old."))
edit("reworded_append_system_prompt", NAME, returns=(None, "Ada", "Old."))
SAID = "2 left.", "Total: 2", "Some.", "2 more.", "Keyword.", "<Greet.>"
edit("reworded_in_every_form", ("\n\n".join([*SAID, "Name?"]), "Ada"), returns=(*SAID, "Ada"))
edit("reworded_twin", NAME, TOWN, returns=("Ada", "Bath", None), at=2)
edit("reworded_helper", NAME, ("Your town?", "Bath"), returns=("Ada", "Bath"))
edit("beside_what_does_not_speak", NAME, returns=("<Plan.>", "<Muse.>", True, None, "Paid.", "Ada"))
edit("in_a_renamed_module", NAME, returns=("kept", "Ada"), module=RENAMED)

refused("swapped", "Subscribe?")
refused("reworded_and_moved", "Subscribe?")
refused("under_a_new_test", "Delete?")
