"""A user's own rules, in a machine file or in faults, give a clear refusal or a sound machine."""

import contextlib
import functools
import operator
import tomllib

import tomli_w
from hypothesis import given
from hypothesis import strategies as st

from perffs.abi.releases import FEATURES, RELEASES
from perffs.errors import PerfError, StartError
from tests.abuse.test_fuzz import KEYS, attempt, trees, values, without_none
from tests.support.commands import REPO
from tests.support.machine import InProcess

SAMPLE = (REPO / "tests/machines/format1-model-rules.toml").read_text()
# Between them, these reach each of the sample's rules.
REQUESTS = [
    "cycles sample_period=1000000",
    "cycles:ppp sample_period=1000000",
    "r10 sample_freq=100",
    "r11",
    "r30 sample_period=1000000 sample_type=data_src",
    "cpu/event=0x20,filter=1/",
    "cpu/event=0x20,filter=2/",
    "box/config=1/",
    "free/one/",
    "msr/tsc/",
    "cstate_core/c6-residency/",
]


def places(data, path=()):
    for key, value in data.items() if isinstance(data, dict) else enumerate(data):
        yield (*path, key)
        if isinstance(value, dict | list):
            yield from places(value, (*path, key))


def use(box):
    box.spawn(100, cpu=0)
    for request in REQUESTS:
        with contextlib.suppress(PerfError):
            box.open(f"{request} cpu=0").ctl("period", 2_000_000)
    box.advance("9ms")
    box.kernel.check_invariants()


@given(st.sampled_from(list(places(tomllib.loads(SAMPLE)))), st.integers(0, 64) | trees)
def test_model_rules(tmp_path_factory, place, value):
    data = tomllib.loads(SAMPLE)
    *above, key = place
    functools.reduce(operator.getitem, above, data)[key] = value
    path = tmp_path_factory.mktemp("machine") / "changed.toml"
    path.write_text(tomli_w.dumps(without_none(data)))
    try:
        box = InProcess(machine=path)
    except StartError as error:
        assert str(error).startswith(f"{path}: ")
        return
    use(box)


@given(
    st.sampled_from(list(RELEASES)), st.dictionaries(st.sampled_from(list(FEATURES)), st.booleans())
)
def test_any_mixture_of_features(tmp_path_factory, release, features):
    path = tmp_path_factory.mktemp("machine") / "vendor.toml"
    path.write_text(tomli_w.dumps(tomllib.loads(SAMPLE) | {"features": features}))

    use(InProcess(machine=path, kernel=release))


names = st.sampled_from([*KEYS, "period", "enable", "callchain", "ip|tid"]) | values
comparisons = st.sampled_from(["<", "<=", "==", "=", "!=", "&", ">", "<<", "!"])
conditions = names | st.builds("{}{}{}".format, names, comparisons, names | values)
calls = st.sampled_from(["open", "read", "ioctl", "mmap", "output", "overflow", "register"])


@given(calls, st.lists(conditions, min_size=1, max_size=3))
def test_conditions_of_faults(call, when):
    box = InProcess()
    attempt(box, "faults", f"call={call} if={','.join(when)}")
    shown = box.text("faults")

    box.write("faults", shown)

    assert box.text("faults") == shown
    use(box)
