"""How each kind of field of a record is laid out, and what it looks like in JSON.

A form is the one place that knows its field's bytes. To add a field with a new layout, write its
form here and name it in `record_types`.
"""

import struct
from typing import Any, ClassVar, NamedTuple

from perffs.abi import branches, readformat
from perffs.errors import invalid, quoted, unknown
from perffs.text import encode


class Shape(NamedTuple):
    """What the variable fields need to know of the event's attr."""

    order: str  # the `struct` module's sign for the byte order
    read_format: int
    user_registers: int
    interrupt_registers: int
    hw_index: bool  # a branch stack has one

    def pack_words(self, words: list[int]) -> bytes:
        return struct.pack(f"{self.order}{len(words)}Q", *words)


class Cursor:
    """Reads the fields of one record in turn."""

    def __init__(self, data: bytes, order: str) -> None:
        self.data, self.order, self.at = data, order, 0

    def take(self, codes: str) -> tuple[Any, ...]:
        values = struct.unpack_from(self.order + codes, self.data, self.at)
        self.at += struct.calcsize(self.order + codes)
        return values

    def word(self) -> int:
        return int(self.take("Q")[0])

    def words(self, count: int) -> list[int]:
        return list(self.take(f"{count}Q"))

    def rest(self) -> bytes:
        return self.data[self.at :]


def _padded(data: bytes, before: int = 0) -> bytes:
    """Padded to end on a multiple of 8, if it starts `before` bytes past one."""
    return data + bytes(-(before + len(data)) % 8)


class Form:
    """Values are those of JSON. Bytes are hex text, and None packs as an empty field."""

    json_type: ClassVar[type]

    def pack(self, shape: Shape, value: Any) -> bytes:
        raise NotImplementedError

    def take(self, shape: Shape, cursor: Cursor) -> Any:
        raise NotImplementedError

    def count(self, value: Any) -> int:
        """What a field such as `nr` says of this value."""
        return len(value)

    def check(self, name: str, value: Any) -> Any:
        """Return a user's value, or refuse it."""
        if not isinstance(value, self.json_type):
            raise invalid(f"{name} must be a {self.json_type.__name__}")
        return value


class Number(Form):
    def __init__(self, code: str) -> None:
        self.code = code
        self.bits = 8 * struct.calcsize(code)

    def pack(self, shape: Shape, value: Any) -> bytes:
        return struct.pack(shape.order + self.code, value or 0)

    def take(self, shape: Shape, cursor: Cursor) -> Any:
        return cursor.take(self.code)[0]

    def check(self, name: str, value: Any) -> int:
        if type(value) is not int or not 0 <= value < 2**self.bits:
            wanted = f"an unsigned {self.bits}-bit number"
            raise invalid(f"{name} must be {wanted}, not {quoted(str(value))}")
        return value


U16, U32, U64 = Number("H"), Number("I"), Number("Q")


class String(Form):
    """Text that ends in a NUL. It is always the last field of its record."""

    json_type = str

    def pack(self, shape: Shape, value: Any) -> bytes:
        return _padded(encode(value or "") + b"\0")

    def take(self, shape: Shape, cursor: Cursor) -> Any:
        return cursor.rest().partition(b"\0")[0].decode(errors="replace")


class Callchain(Form):
    """struct perf_callchain_entry: a count, then addresses."""

    json_type = list

    def pack(self, shape: Shape, value: Any) -> bytes:
        addresses = value or ()
        return shape.pack_words([len(addresses), *addresses])

    def take(self, shape: Shape, cursor: Cursor) -> Any:
        return cursor.words(cursor.word())


class BranchEntries(Form):
    """struct perf_branch_stack: a count, perhaps `hw_idx`, then three words for each branch."""

    json_type = dict
    _WIDTHS: ClassVar = {"from": 64, "to": 64, **branches.FLAG_WIDTHS}

    def pack(self, shape: Shape, value: Any) -> bytes:
        stack = value or {}
        entries = stack.get("entries", ())
        words = [len(entries)]
        if shape.hw_index:
            words.append(stack.get("hw_idx", branches.NO_HW_INDEX))
        for entry in entries:
            words += (entry["from"], entry["to"], branches.pack_flags(entry, shape.order))
        return shape.pack_words(words)

    def take(self, shape: Shape, cursor: Cursor) -> Any:
        count = cursor.word()
        index = {"hw_idx": cursor.word()} if shape.hw_index else {}
        triples = [cursor.words(3) for _ in range(count)]
        entries = [
            {"from": source, "to": target, **branches.unpack_flags(flags, shape.order)}
            for source, target, flags in triples
        ]
        return {"nr": count, **index, "entries": entries}

    def check(self, name: str, value: Any) -> Any:
        keys = ("nr", "hw_idx", "entries")
        for key in super().check(name, value).keys() - set(keys):
            raise unknown(f"field of {name}:", key, keys)
        entries = value.get("entries", [])
        if not isinstance(entries, list) or not all(isinstance(one, dict) for one in entries):
            raise invalid(f"the entries of {name} must be a list of objects")
        for entry in entries:
            self._check_entry(entry)
        return value

    def _check_entry(self, entry: dict[str, Any]) -> None:
        if not {"from", "to"} <= entry.keys():
            raise invalid("a branch needs from and to")
        for key, number in entry.items():
            if key not in self._WIDTHS:
                raise unknown("field of a branch:", key, self._WIDTHS)
            if type(number) is not int or not 0 <= number < 1 << self._WIDTHS[key]:
                raise invalid(f"a branch's {key} is an unsigned {self._WIDTHS[key]}-bit number")


class ReadValues(Form):
    """struct read_format, as perf_output_read writes it."""

    json_type = dict

    def pack(self, shape: Shape, value: Any) -> bytes:
        return shape.pack_words(readformat.to_words(shape.read_format, value or {}))

    def take(self, shape: Shape, cursor: Cursor) -> Any:
        return readformat.from_words(shape.read_format, cursor.word)


class NamespaceLinks(Form):
    """A count, then a struct perf_ns_link_info for each namespace."""

    json_type = list

    def pack(self, shape: Shape, value: Any) -> bytes:
        links = value or ()
        words = [link[key] for link in links for key in ("dev", "inode")]
        return shape.pack_words([len(links), *words])

    def take(self, shape: Shape, cursor: Cursor) -> Any:
        count = cursor.word()
        return [{"dev": cursor.word(), "inode": cursor.word()} for _ in range(count)]


class RegisterDump(Form):
    """An ABI number, then the registers of the attr's mask. There are none after an ABI of 0."""

    json_type = dict

    def __init__(self, *, user: bool) -> None:
        self._user = user

    def _registers(self, shape: Shape) -> int:
        return shape.user_registers if self._user else shape.interrupt_registers

    def pack(self, shape: Shape, value: Any) -> bytes:
        if not value or not value["abi"]:
            return bytes(8)
        codes = f"{shape.order}Q{self._registers(shape)}Q"
        return struct.pack(codes, value["abi"], *value["regs"])

    def take(self, shape: Shape, cursor: Cursor) -> Any:
        abi = cursor.word()
        return {"abi": abi, "regs": cursor.words(self._registers(shape)) if abi else []}


class StackDump(Form):
    """perf_output_sample_ustack: a size and, unless that is 0, the bytes and how many are real."""

    json_type = dict

    def pack(self, shape: Shape, value: Any) -> bytes:
        data = _padded(bytes.fromhex(value["data"])) if value else b""
        if not data:
            return bytes(8)
        return shape.pack_words([len(data)]) + data + shape.pack_words([value["dyn_size"]])

    def take(self, shape: Shape, cursor: Cursor) -> Any:
        size = cursor.word()
        data, used = cursor.take(f"{size}sQ") if size else (b"", 0)
        return {"size": size, "data": data.hex(), "dyn_size": used}


class BuildId(Form):
    """A length, three reserved bytes, and room for 20."""

    json_type = str
    _CODES = "B3x20s"

    def pack(self, shape: Shape, value: Any) -> bytes:
        data = bytes.fromhex(value or "")
        return struct.pack(self._CODES, len(data), data)

    def take(self, shape: Shape, cursor: Cursor) -> Any:
        size, data = cursor.take(self._CODES)
        return data[:size].hex()

    def count(self, value: Any) -> int:
        return len(value) // 2

    def check(self, name: str, value: Any) -> Any:
        if len(super().check(name, value)) > 2 * 20:
            raise invalid("a build_id has at most 20 bytes")
        return value


class RawData(Form):
    """A 32-bit size, then that many bytes. The size includes the padding."""

    json_type = str

    def pack(self, shape: Shape, value: Any) -> bytes:
        data = _padded(bytes.fromhex(value or ""), before=4)
        return U32.pack(shape, len(data)) + data

    def take(self, shape: Shape, cursor: Cursor) -> Any:
        size = U32.take(shape, cursor)
        return cursor.take(f"{size}s")[0].hex()


class AuxData(Form):
    """A 64-bit size, then that many of an AUX area's latest bytes."""

    json_type = str

    def pack(self, shape: Shape, value: Any) -> bytes:
        data = _padded(bytes.fromhex(value or ""))
        return U64.pack(shape, len(data)) + data

    def take(self, shape: Shape, cursor: Cursor) -> Any:
        return cursor.take(f"{cursor.word()}s")[0].hex()


class Remainder(Form):
    """All the bytes up to the trailer."""

    json_type = str

    def pack(self, shape: Shape, value: Any) -> bytes:
        return _padded(bytes.fromhex(value or ""))

    def take(self, shape: Shape, cursor: Cursor) -> Any:
        return cursor.rest().hex()
