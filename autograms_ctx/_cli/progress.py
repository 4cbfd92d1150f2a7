"""Progress on standard error: one line that is rewritten on a terminal, and ten elsewhere."""

import sys


def show_progress(verb: str, done: int, total: int) -> None:
    if sys.stderr.isatty():
        print(f"\r{verb} {done} of {total}", end="\n" * (done == total), file=sys.stderr)
    elif done == total or done % max(total // 10, 1) == 0:
        print(f"{verb} {done} of {total}", file=sys.stderr)
