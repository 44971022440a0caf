"""The build id of one of the host's files."""

import itertools
import os
import stat

_MOST_BYTES = 20  # BUILD_ID_SIZE_MAX


def read_build_id(path: str) -> bytes:
    """build_id_parse: from the notes of the program headers. Empty if there is none."""
    from elftools.common.exceptions import ELFError
    from elftools.elf.elffile import ELFFile
    from elftools.elf.segments import NoteSegment

    try:
        if not stat.S_ISREG(os.stat(path).st_mode):
            return b""  # merely opening a device can have effects
        with open(path, "rb") as file:
            segments = [
                one for one in ELFFile(file).iter_segments() if isinstance(one, NoteSegment)
            ]
            for note in itertools.chain(*(segment.iter_notes() for segment in segments)):
                if note["n_type"] == "NT_GNU_BUILD_ID" and note["n_descsz"] <= _MOST_BYTES:
                    return bytes.fromhex(note["n_desc"])
    except (OSError, ELFError):
        pass
    return b""
