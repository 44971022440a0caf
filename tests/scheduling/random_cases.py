"""Prints random cases for probe.c: `python random_cases.py rotating|still SEED COUNT`."""

import random
import sys

EVENTS = ["raw"] * 5 + ["cycles", "clock", "raw long"]
TARGETS = [[""], ["cpu=0"], ["", "cpu=0"], ["", "cpu=0", "cpu=1", "on=0", "on=1"]]
FLAG_CHANCES = {"pinned": 0.25, "exclusive": 0.08, "disabled": 0.15, "disabled enable_on_exec": 0.1}


def joined(statements):
    return "; ".join(" ".join(words.split()) for words in statements)


class Case:
    def __init__(self, rng):
        self.rng = rng
        self.unused = list("abcdefghijklmnopqrstuvwxyz")
        self.opened = []
        self.leaders = {}  # each with the options that its siblings must repeat
        self.inherit = rng.random() < 0.3
        self.targets = rng.choice(TARGETS)

    def open_new(self):
        rng = self.rng
        names = [self.unused.pop(0) for _ in range(rng.choice([1, 1, 2, 3]))]
        verb, target = rng.choice(["open", "group"]), rng.choice(self.targets)
        if self.inherit and "cpu" not in target:
            target += " inherit"
        flags = [flag for flag, chance in FLAG_CHANCES.items() if rng.random() < chance]
        self.opened += names
        self.leaders |= dict.fromkeys(names[:1] if verb == "group" else names, target)
        return f"{verb} {''.join(names)} {rng.choice(EVENTS)} {target} {' '.join(flags)}"

    def join(self):
        rng = self.rng
        name, leader = self.unused.pop(0), rng.choice(list(self.leaders))
        self.opened.append(name)
        state = "disabled" if rng.random() < 0.2 else ""
        return f"open {name} {rng.choice(EVENTS)} {self.leaders[leader]} in={leader} {state}"

    def close(self):
        name = self.rng.choice(self.opened)
        self.opened.remove(name)
        self.leaders.pop(name, None)
        return f"close {name}"

    def switch(self):
        verb, scope = self.rng.choice(["enable", "disable"]), self.rng.choice(["", "", "group"])
        return f"{verb} {self.rng.choice(self.opened)} {scope}"

    def move(self):
        return self.rng.choice(["move 0", "move 1", "move 0", "move 1", "exec"])

    def statement(self):
        steps = [self.move]
        if len(self.unused) > 3:
            steps += [self.open_new] * 4 + ([self.join] if self.leaders else [])
        if self.opened:
            steps += [self.close, self.switch, self.switch]
        return self.rng.choice(steps)()

    def rotating(self):
        """Few statements, and only quick ones: all of them must come before the first rotation."""
        statements = [self.open_new() for _ in range(self.rng.randint(4, 6))]
        statements += [self.switch() for _ in range(self.rng.randint(0, 2))]
        return joined([*statements, "rotation"])

    def still(self):
        statements = []
        for _ in range(self.rng.randint(6, 14)):
            statements.append(self.statement())
            if self.rng.random() < 0.3:
                statements.append("look")
        if self.inherit:
            statements += ["move 1", "fork", "look", "exit"]
        return joined([*statements, "look"])


if __name__ == "__main__":
    kind, seed, count = sys.argv[1:]
    for number in range(int(count)):
        case = Case(random.Random(f"{seed} {number}"))
        print(f"random_{kind}{number}: {case.rotating() if kind == 'rotating' else case.still()}")
