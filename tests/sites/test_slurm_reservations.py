import pytest

from overlay.sites.energy import split_rapl
from overlay.sites.slurm_reservations import downtimes, reservations
from overlay.sites.slurm_terms import hosts

MEMBERS = "member|cpu*|n[01-04]\nmember|gpu|g1\n"


def row(name, start, end, nodes, flags="SPEC_NODES", more=""):
    return (
        f"ReservationName={name} StartTime={start} EndTime={end} Duration=01:00:00 Nodes={nodes} NodeCnt=1 CoreCnt=8"
        f" Features=(null) PartitionName=(null) Flags={flags} {more} TRES=cpu=8 Users=root State=INACTIVE\n"
    )


RACKS = row("left", 100, 300, "n[01-02]", "MAINT") + row("right", 200, 400, "n[03-04]")


@pytest.mark.parametrize(
    ("listing", "options", "nodes", "expected"),
    [
        ("No reservations in the system\n", {}, 1, []),
        (RACKS, {}, 1, [(200, 300)]),
        (RACKS, {}, 3, [(100, 400)]),
        (RACKS, {"partition": "gpu"}, 1, []),
        (RACKS, {"partition": "cpu,gpu"}, 1, []),
        (RACKS, {"partition": "unknown"}, 1, []),
        (RACKS, {"exclude": "n[03-04]"}, 1, [(100, 300)]),
        (RACKS, {"reservation": "right"}, 1, []),
        (RACKS + row("all", 250, 260, "n[01-04],g1", "MAINT"), {"reservation": "right"}, 1, [(250, 260)]),
        (row("licences", 1, 2, "(null)"), {}, 1, []),
        (row("some cores", 1, 2, "g1", more="NodeName=g1 CoreIDs=0-3"), {"partition": "gpu"}, 1, []),
        (row("ours", 1, 2, "g1", "MAGNETIC"), {"partition": "gpu"}, 1, []),
        (row("a course", 1, 2, "g1"), {"partition": "gpu"}, 1, [(1, 2)]),
    ],
)
def test_a_downtime_is_when_too_few_of_a_shapes_nodes_are_unreserved(listing, options, nodes, expected):
    found = downtimes(list(reservations(listing)), MEMBERS, options, nodes)
    assert [(each.starts_at, each.ends_at) for each in found] == expected


def test_lists_of_nodes():
    assert hosts("a,r[1-2]n[09-10,3]") == {"a", "r1n09", "r1n10", "r1n3", "r2n09", "r2n10", "r2n3"}
    assert hosts("n[1-999999999]") == hosts("a[1-999]b[1-999]") == hosts("") == set()
    assert hosts("n[1-9]" + "a" * 300) == hosts("n" + "[1]" * 300) == hosts("n[1-99999]," * 3) == set()


def test_a_drones_energy_needs_a_report_from_each_node():
    line = "drone: RAPL measured 50 J on 1 of 2 nodes\n"
    assert [split_rapl(line * count)[0] for count in (1, 2, 3)] == [None, 100, None]
