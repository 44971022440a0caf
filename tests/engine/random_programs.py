"""Seeded random programs, and what the real CPU does when it runs them.

Each line of a program is one instruction, tagged with what Intel's manual says that it is.
Single-stepping tells which of them run, so no expected value comes from the engine.
"""

import itertools
import random
import subprocess
from collections import Counter
from typing import NamedTuple

from perffs.run.engine.protocol import Kind

LOAD, STORE = {Kind.LOADS}, {Kind.STORES}
JUMP = {Kind.BRANCHES, Kind.TAKEN}
CONDITIONAL = {Kind.BRANCHES, Kind.CONDITIONAL}
CALL = JUMP | STORE | {Kind.CALLS}
RETURN = JUMP | LOAD | {Kind.RETURNS}
INDIRECT = {Kind.INDIRECT}

# rbx points at the data throughout, and rax is the state of a random number generator.
_PLAIN = [
    "add %rax, %rdx",
    "lea 8(%rbx,%rdx), %rsi",
    "nopw 0(%rax,%rax)",
    "xchg %rdx, %rsi",
    "bt %rdx, %rax",  # VEX passes these two through the stack
    "bts %rax, %rdx",
    "cmovs %rax, %rdx",
    "pxor %xmm1, %xmm2",
    "pause",
    "mfence",
]
_LOADS = [
    "mov 8(%rbx), %rdx",  # often dead
    "cmpb $1, 3(%rbx)",
    "movdqu 1(%rbx), %xmm0",
    "cmovz (%rbx), %rdx",
    "fldcw control(%rip)",  # VEX leaves the block after these two
    "ldmxcsr mxcsr(%rip)",
]
_STORES = ["mov %rax, 16(%rbx)", "movups %xmm0, 32(%rbx)", "setz 5(%rbx)", "fxsave 512(%rbx)"]
_BOTH = ["add %rax, (%rbx)", "lock incl 4(%rbx)", "xchg %rdx, 8(%rbx)", "lock xadd %rdx, (%rbx)"]
_STRINGS = {
    "rep movsb": LOAD | STORE,
    "rep stosq": STORE,
    "repe cmpsb": LOAD,
    "repne scasb": LOAD,
    "movsq": LOAD | STORE,
}
_CONDITIONS = [
    "o",
    "no",
    "b",
    "ae",
    "e",
    "ne",
    "be",
    "a",
    "s",
    "ns",
    "p",
    "np",
    "l",
    "ge",
    "le",
    "g",
]
_FUNCTIONS = 3

_DATA = """
.data
control: .word 0x27f  # double precision, which Valgrind warns that it does not emulate
mxcsr: .long 0x9f80  # flush to zero, likewise
.align 64
data: .zero 2048
"""


class Step(NamedTuple):
    """An instruction that ran, and the registers after it."""

    ip: int
    kinds: set[Kind]
    next_ip: int | None  # None after the last
    rax: int | None
    rcx: int | None


class Program:
    def __init__(self, seed, rounds):
        self._random = random.Random(seed)
        self._lines = []
        self._kinds = []
        self._labels = (f"label{number}" for number in itertools.count())

        self._lines.append(".globl _start\n_start:")
        self._emit("lea data(%rip), %rbx")
        self._emit(f"mov ${seed + 1}, %eax")
        self._emit("xor %ecx, %ecx")
        self._emit(f"mov ${rounds}, %r12d")
        self._lines.append("again:")
        self._pieces(20, callees=range(_FUNCTIONS))
        self._emit("dec %r12d")
        self._emit("jnz again", CONDITIONAL)
        self._emit("mov $60, %eax")
        self._emit("xor %edi, %edi")
        self._emit("syscall")
        for number in range(_FUNCTIONS):
            self._lines.append(f"function{number}:")
            self._pieces(2, callees=range(number))
            self._emit(self._random.choice(["ret", "rep ret"]), RETURN)

    def _emit(self, text, kinds=frozenset()):
        self._lines.append(f"at{len(self._kinds)}: {text}")
        self._kinds.append({Kind.INSTRUCTIONS, *kinds})

    def _pieces(self, count, callees):
        makers = [self._simple] * 3 + [self._skip] * 3
        makers += [self._string, self._loop, self._jump, self._call, self._system_call, self._long]
        for _ in range(count):
            self._random.choice(makers)(callees)

    def _simple(self, callees):
        choices = [(_PLAIN, set()), (_LOADS, LOAD), (_STORES, STORE), (_BOTH, LOAD | STORE)]
        for _ in range(self._random.randint(1, 4)):
            texts, kinds = self._random.choice(choices)
            self._emit(self._random.choice(texts), kinds)

    def _long(self, callees):
        """Sometimes more than VEX puts in one block."""
        for _ in range(self._random.choice([2, 2, 70])):
            self._emit("inc %rdx")

    def _skip(self, callees):
        """Two conditions in a row are an && that VEX would like to fuse."""
        end = next(self._labels)
        self._emit("imul $1103515245, %eax, %eax")
        self._emit("add $12345, %eax")
        for _ in range(self._random.randint(1, 2)):
            self._emit(f"cmp ${self._random.getrandbits(31)}, %eax")
            width = self._random.choice(["", "{disp32} "])
            self._emit(f"{width}j{self._random.choice(_CONDITIONS)} {end}", CONDITIONAL)
        self._simple(callees)
        self._lines.append(f"{end}:")

    def _string(self, callees):
        self._emit("lea 64(%rbx), %rdi")
        self._emit("mov %rbx, %rsi")
        self._emit(f"mov ${self._random.choice([0, 1, 9])}, %ecx")
        self._emit(*self._random.choice(list(_STRINGS.items())))

    def _loop(self, callees):
        top, end = next(self._labels), next(self._labels)
        self._emit(f"mov ${self._random.randrange(4)}, %ecx")
        self._emit(f"jrcxz {end}", CONDITIONAL)
        self._lines.append(f"{top}:")
        self._emit("test $1, %cl")
        self._emit(f"{self._random.choice(['loop', 'loope', 'loopne'])} {top}", CONDITIONAL)
        self._lines.append(f"{end}:")

    def _transfer(self, mnemonic, target, kinds):
        way = self._random.choice(["direct", "register", "memory"])
        if way == "direct":
            self._emit(f"{mnemonic} {target}", kinds)
            return
        self._emit(f"lea {target}(%rip), %r9")
        if way == "register":
            self._emit(f"notrack {mnemonic} *%r9", kinds | INDIRECT)
        else:
            self._emit("mov %r9, 1024(%rbx)", STORE)
            self._emit(f"{mnemonic} *1024(%rbx)", kinds | INDIRECT | LOAD)

    def _jump(self, callees):
        target = next(self._labels)
        self._transfer("jmp", target, JUMP)
        self._emit("ud2")
        self._lines.append(f"{target}:")

    def _call(self, callees):
        if callees:
            self._transfer("call", f"function{self._random.choice(callees)}", CALL)

    def _system_call(self, callees):
        self._emit("push %rax", STORE)
        self._emit("mov $102, %eax")  # getuid
        self._emit("syscall")
        self._emit("pop %rax", LOAD)

    def build(self, path):
        source = "\n".join([*self._lines, _DATA])
        command = ["gcc", "-nostdlib", "-static", "-x", "assembler", "-", "-o", path]
        subprocess.run(command, input=source, text=True, check=True)
        symbols = subprocess.check_output(["nm", path], text=True).split()
        places = dict(zip(symbols[2::3], symbols[::3], strict=True))
        self._addresses = [int(places[f"at{n}"], 16) for n in range(len(self._kinds))]
        self.path = str(path)
        return self

    def single_step(self, stepper):
        printed = subprocess.check_output([stepper, self.path], text=True).splitlines()
        states = [tuple(map(int, line.split())) for line in printed]
        # Only a rep comes twice in a row. Its first state is the one before it.
        states = [next(group) for _, group in itertools.groupby(states, lambda state: state[0])]
        kinds_at = dict(zip(self._addresses, self._kinds, strict=True))
        following = dict(itertools.pairwise(self._addresses))
        steps = []
        for (ip, _, _), after in zip(states, [*states[1:], (None, None, None)], strict=True):
            kinds = set(kinds_at[ip])
            if Kind.CONDITIONAL in kinds:
                taken = after[0] != following[ip]
                kinds |= {Kind.TAKEN, Kind.CONDITIONAL_TAKEN} if taken else {Kind.NOT_TAKEN}
            steps.append(Step(ip, kinds, *after))
        return steps


def totals(steps):
    return Counter(kind for step in steps for kind in step.kinds)
