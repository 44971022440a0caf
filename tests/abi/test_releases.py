"""What each release knows, against the counts in that release's uapi header."""

import pytest

from perffs.abi.attr import BIT_FIELDS
from perffs.abi.releases import RELEASES


@pytest.mark.parametrize(
    ("name", "attr_size", "flags", "sample_type", "read_format", "branch_sample_type"),
    [
        ("4.18", 112, 29, 20, 4, 17),
        ("5.10", 120, 34, 22, 4, 18),
        ("6.1", 128, 38, 25, 5, 19),
        ("6.12", 136, 38, 25, 5, 20),
    ],
)
def test_a_release_knows_the_first_so_many_bits(
    name, attr_size, flags, sample_type, read_format, branch_sample_type
):
    release = RELEASES[name]
    unknown_flags = {bit for bit, (shift, _) in BIT_FIELDS.items() if flags <= shift < 38}

    assert release.attr_size == attr_size
    assert BIT_FIELDS.keys() & set(release.lacks("attr")) == unknown_flags
    assert release.known_bits("sample_type") == 2**sample_type - 1
    assert release.known_bits("read_format") == 2**read_format - 1
    assert release.known_bits("branch_sample_type") == 2**branch_sample_type - 1


def test_a_misspelled_feature_is_not_taken_for_a_missing_one():
    with pytest.raises(KeyError):
        RELEASES["6.12"].has("attr.sigtarp")
