def test_six_events_share_four_counters_through_a_mount(mount):
    tree = mount("--rate", "cycles=1e9")
    events = [tree.open("cycles pid=4242") for _ in range(6)]

    tree.advance("24ms")

    assert [event.count() for event in events] == [(16_000_000, 24_000_000, 16_000_000)] * 6
    assert [event.truth for event in events] == [24_000_000] * 6
