"""Reading the loops of a program that XLA has compiled for a GPU.

The host runs a GPU's loops. It queues those of a known length without a pause, but for any other
loop, and for a branch, it fetches the condition and so waits for all the work that it has queued.
"""

import re
from typing import NamedTuple

# The library's named scopes. The first of them that a program has is its inner loop.
_INNER_LOOPS = ("pairs", "batches", "blocks", "iterations")
_NOT_KERNELS = {
    "add-dependency", "after-all", "async-done", "bitcast", "call", "conditional", "constant",
    "copy-done", "get-tuple-element", "opt-barrier", "parameter", "tuple", "while",
}  # fmt: skip
_COMPUTATION = re.compile(r"^(ENTRY )?%(\S+) [^\n]*\{\n(.*?)^\}", re.MULTILINE | re.DOTALL)


class Loop(NamedTuple):
    """A loop or a branch. The program itself is a loop of one step."""

    name: str
    steps: int | None  # None if the host must ask
    kernels: int  # in one step, apart from those of the loops inside
    inside: list["Loop"]

    def walk(self):
        yield self
        for loop in self.inside:
            yield from loop.walk()

    def kernels_per_step(self):
        """With those of the fixed loops inside."""
        fixed = (loop.steps * loop.kernels_per_step() for loop in self.inside if loop.steps)
        return self.kernels + sum(fixed)

    def waits_per_step(self):
        """The fewest waits in one step: one for each loop or branch inside that must be asked."""
        return sum(loop.steps * loop.waits_per_step() if loop.steps else 1 for loop in self.inside)


def read(text):
    """The tree of a compiled program's loops, from its text."""
    found = _COMPUTATION.findall(text)
    computations = {name: body.splitlines() for _, name, body in found}

    def loop(name, steps, parts):
        kernels, inside = 0, []
        for line in (line for part in parts for line in computations[part]):
            operation = re.search(r" ([a-z][\w-]*)\(", line.partition(" = ")[2])[1]
            kernels += operation not in _NOT_KERNELS
            if operation == "while":
                count = re.search(r'"known_trip_count":\{"n":"(\d+)"', line)
                called = re.findall(r"(?:body|condition)=%([\w.-]+)", line)
                # The condition of a fixed loop is never run.
                inside.append(loop(_scope(line), count and int(count[1]), called[bool(count) :]))
            elif operation == "conditional":
                branches = re.search(r"_computations?=(.*?)(, metadata|$)", line)[1]
                called = [n for n in re.findall(r"%([\w.-]+)", branches) if n in computations]
                inside.append(loop("branch", None, called))
            elif operation == "call":
                inside.append(loop("", 1, re.findall(r"to_apply=%([\w.-]+)", line)))
        return Loop(name, steps, kernels, inside)

    return loop("program", 1, [name for entry, name, _ in found if entry])


def _scope(line):
    named = re.search(rf'[/(]({"|".join(_INNER_LOOPS)})\)*/while"', line)
    return named[1] if named else ""


def figures(program):
    """What the report says of a program's loops."""
    iterations = [loop for loop in program.walk() if loop.name == "iterations"]
    main = max(iterations, key=Loop.kernels_per_step, default=program)
    waiting = [loop for loop in program.walk() if loop.steps is None]
    name = next((n for n in _INNER_LOOPS if any(loop.name == n for loop in main.walk())), "program")
    inner = [loop for loop in main.walk() if loop.name == name]
    return {
        "waiting_loops": len(waiting),
        "waits_at_each": [n for n in _INNER_LOOPS[::-1] if any(loop.name == n for loop in waiting)],
        "waits_per_iteration": main.waits_per_step() + (main.steps is None),
        "most_repeats": max(loop.waits_per_step() for loop in program.walk()),
        "inner_loop": name,
        "kernels": max(loop.kernels_per_step() for loop in inner),
    }
