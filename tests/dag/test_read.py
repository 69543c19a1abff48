import os
import random

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from overlay.dag import limits
from overlay.dag.read import SUBDAG_SEPARATOR as IN
from overlay.dag.read import Unreadable, read_workflow
from tests.dag.graphs import ME, SUB, named, parents, read

DIAMOND = "JOB A x.sub\nJOB B x.sub\nJOB C x.sub\nJOB D x.sub\nPARENT A CHILD B C\nPARENT B C CHILD D\n"
PAIR = "JOB P x.sub\nJOB Q x.sub\nPARENT P CHILD Q\n"
in_one_folder = settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=100)


def jobs(letter, count):
    names = [f"{letter}{n}" for n in range(count)]
    return "".join(f"JOB {name} x.sub\n" for name in names), " ".join(names)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + DIAMOND.replace("\n", "\r\n"),
        DIAMOND.replace("\n", "\r"),
        DIAMOND.replace(" ", " \t ").replace("\n", " \n\n  # JOB Z \\\n  ").rstrip(),
        DIAMOND.replace("JOB", "Node").replace("PARENT", "parent").replace("CHILD", "Child"),
        DIAMOND.replace(" CHILD", " \\\n# Z \\\n   CHILD").rstrip() + " \\",
        DIAMOND.replace("x.sub", '"x.sub" DIR "."'),
        f"SCRIPT PRE A /bin/false\nCONFIG none\nNEW-COMMAND {{\n{DIAMOND}SERVICE S x.sub\nPROVISIONER V x.sub\n",
        b"# caf\xe9\n" + DIAMOND.encode(),
    ],
)
def test_the_way_of_writing_makes_no_difference(tmp_path, text):
    graph = read(tmp_path, text)
    assert parents(graph) == {"A": set(), "B": {"A"}, "C": {"A"}, "D": {"B", "C"}}
    assert graph == read(tmp_path, DIAMOND)


def test_done_retries_and_the_final_node(tmp_path):
    more = "RETRY all_nodes 2\nRETRY B 5 UNLESS-EXIT 3\nDONE C\nDONE gone\nJOB N x.sub NOOP\nJOB O x.sub DONE\n"
    graph = read(tmp_path, f"{more}{DIAMOND}FINAL F x.sub\n")
    assert {name for name, node in named(graph).items() if node.done} == {"C", "N", "O"}
    assert [named(graph)[name].retries for name in "ABF"] == [2, 5, 0]
    assert parents(graph)["F"] == {"D", "N", "O"}


@pytest.mark.parametrize(("flags", "done"), [("", "B"), ("-DoRescueFrom 1", "A"), ("-AutoRescue 0", "")])
def test_the_rescue_dag_is_the_newest_unless_told_otherwise(tmp_path, flags, done):
    files = {"a.dag.rescue001": "DONE A\n", "a.dag.rescue004": "DONE B\nDONE gone\n", "a.dag.rescue005.old": "DONE C"}
    graph = read(tmp_path, DIAMOND, files, f"-Dag a.dag {flags}")
    assert "".join(node.name for node in graph if node.done) == done


def test_a_subdag_is_expanded_in_place(tmp_path):
    dag = "JOB A x.sub\nSUBDAG EXTERNAL G g.dag DIR d\nJOB Z x.sub\nPARENT A CHILD G\nPARENT G CHILD Z\n"
    files = {"d/g.dag": "SUBDAG EXTERNAL H h.dag\nFINAL F x.sub\n", "d/h.dag": PAIR, "d/x.sub": SUB}
    assert parents(read(tmp_path, dag, files)) == {
        "A": set(),
        f"G{IN}H{IN}P": {"A"},
        f"G{IN}H{IN}Q": {f"G{IN}H{IN}P"},
        f"G{IN}F": {f"G{IN}H{IN}Q"},
        "Z": {f"G{IN}F"},
    }


@pytest.mark.parametrize("files", [{}, {"g.dag": ""}, {"g.dag": f"{PAIR}JOB"}, {"g.dag": f"{PAIR}INCLUDE later"}])
def test_a_subdag_that_is_still_to_be_written_is_one_node(tmp_path, files):
    graph = read(tmp_path, "JOB A x.sub\nSUBDAG EXTERNAL G g.dag\nPARENT G CHILD A\n", files)
    assert parents(graph) == {"G": set(), "A": {"G"}}
    assert (graph[0].submission, graph[0].done) == (None, False)


def test_edges_grow_with_the_text_and_not_with_its_square(tmp_path):
    (above, first), (below, second) = jobs("a", 2000), jobs("b", 2000)
    one_by_one = "".join(f"PARENT S CHILD {name}\n" for name in first.split())
    dag = f"{above}{below}SPLICE S s.dag\nPARENT {first} CHILD {second}\n{one_by_one}"
    graph = read(tmp_path, dag, {"s.dag": above})
    assert sum(len(node.parents) for node in graph) == 4 * 2000


@in_one_folder
@given(st.integers(0, 2**32))
def test_any_nest_of_files_gives_the_edges_that_it_means(tmp_path, seed):
    rng, files, expected = random.Random(seed), {}, {}

    def make(prefix, depth):
        """The text of a DAG, and its first and last nodes."""
        lines, ends, edges = [], [], set()
        for n in range(count := rng.randint(1, 5)):
            kind = rng.choice(["JOB"] * 3 + ["INCLUDE", "SPLICE", "SUBDAG EXTERNAL"] * (depth < 2))
            files[path := f"{len(files)}.dag"] = f"JOB n{n} x.sub"
            if kind in ("JOB", "INCLUDE"):
                lines.append(files[path] if kind == "JOB" else f"INCLUDE {path}")
                expected[name := f"{prefix}n{n}"] = set()
                ends.append(({name}, {name}))
            else:
                lines.append(f"{kind} n{n} {path}")
                files[path], *both = make(f"{prefix}n{n}{'+' if kind == 'SPLICE' else IN}", depth + 1)
                ends.append(both)
        for cut in rng.choices(range(1, count), k=3) if count > 1 else []:
            above, below = rng.choices(range(cut), k=3), rng.choices(range(cut, count), k=rng.randint(1, 3))
            lines.append(f"PARENT {' '.join(f'n{n}' for n in above)} CHILD {' '.join(f'n{n}' for n in below)}")
            edges |= {(a, b) for a in above for b in below}
        for a, b in edges:
            for name in ends[b][0]:
                expected[name] |= ends[a][1]
        rng.shuffle(lines)
        first = {name for n in set(range(count)) - {b for _, b in edges} for name in ends[n][0]}
        last = {name for n in set(range(count)) - {a for a, _ in edges} for name in ends[n][1]}
        return "\n".join(lines), first, last

    assert parents(read(tmp_path, make("", 0)[0], files)) == expected


@pytest.mark.parametrize(
    ("dag", "cause"),
    [
        ("", "no node"),
        (f"{DIAMOND}PARENT D CHILD A", "has a cycle"),
        ("JOB A x.sub\nPARENT A CHILD A", "has a cycle"),
        ("SUBDAG EXTERNAL G loop.dag", "has a cycle"),
        ("INCLUDE a.dag", "in a cycle"),
        ("SPLICE S a.dag", "in a cycle"),
        ("SUBDAG EXTERNAL G a.dag", "in a cycle"),
        ("INCLUDE none", "missing"),
        ("JOB A x.sub\nJOB A x.sub", "line 2 .* second time"),
        ("JOB A x.sub\n\nPARENT A \\\n CHILD B", "line 3 .* not defined"),
        ("JOB A x.sub\nPARENT A", "line 2 .* lacks"),
        ("JOB A x.sub\nSERVICE S x.sub\nPARENT S CHILD A", "line 3 .* can have none"),
        ("JOB A x.sub\nVARS A a=1", "line 2 .* variable"),
        ("JOB A x.sub\nRETRY A ²", "line 2 .* retries"),
        ("JOB A x.sub\nCONNECT A B", "line 2 .* splices"),
        ("JOB A x.sub DIR", "line 1 .* DIR"),
        ("JOB A {\nexecutable = a", "line 1 .* never closed"),
        (f"JOB {'A' * 1001} x.sub", "1,000 characters"),
    ],
)
def test_a_fault_is_refused(tmp_path, dag, cause):
    with pytest.raises(Unreadable, match=cause):
        read(tmp_path, dag, {"loop.dag": f"{PAIR}PARENT Q CHILD P"})


@pytest.mark.parametrize("what", [what for what in limits.MOST if "macros" not in what])
def test_files_that_multiply_each_other_meet_each_limit(tmp_path, monkeypatch, what):
    monkeypatch.setitem(limits.MOST, what, 500)
    files = {f"{n}.dag": f"SPLICE A {n + 1}.dag\nSPLICE B {n + 1}.dag\nPARENT A CHILD B\n" for n in range(18)}
    with pytest.raises(Unreadable, match=f"more than 500 {what}"):
        read(tmp_path, "SUBDAG EXTERNAL G 0.dag", files | {"18.dag": PAIR})


def test_a_long_chain_needs_no_recursion(tmp_path):
    chain = "".join(f"PARENT a{n + 1} CHILD a{n}\n" for n in range(4999))
    assert read(tmp_path, jobs("a", 5000)[0] + chain)[-1].name == "a0"


def test_a_huge_file_is_refused_unread(tmp_path):
    (tmp_path / "huge").touch()
    os.truncate(tmp_path / "huge", 2**40)
    with pytest.raises(Unreadable, match="32 MiB"):
        read(tmp_path, "INCLUDE huge")


@pytest.mark.parametrize("name", ["fifo", "link", "loop", ".", "nul\0"])
def test_only_regular_files_are_read(tmp_path, name):
    os.mkfifo(tmp_path / "fifo")
    (tmp_path / "link").symlink_to("fifo")
    (tmp_path / "loop").symlink_to("loop")
    with pytest.raises(Unreadable, match="not a regular file"):
        read(tmp_path, f"INCLUDE {name}")
    graph = read(tmp_path, f"JOB A {name}\nSUBDAG EXTERNAL G {name}")
    assert [node.submission for node in graph] == [None, None]


@pytest.mark.parametrize("stranger", ["daemon", "no such account"])
def test_what_the_owner_could_not_read_is_as_good_as_missing(open_path, stranger):
    def outcome(path, owner=stranger):
        try:
            return parents(read(open_path, f"INCLUDE {path}", owner=owner))
        except Unreadable as refusal:
            return str(refusal)

    read(open_path, PAIR, {"open": PAIR, "private": PAIR, "closed/open": PAIR})
    (open_path / "private").chmod(0o640)
    (open_path / "closed").chmod(0o750)
    (open_path / "link").symlink_to("closed/open")
    assert outcome("open") == {"P": set(), "Q": {"P"}} != outcome("missing")
    for path in "private", "closed/open", "link":
        assert outcome(path) == outcome("missing")
        assert outcome(path, ME) == outcome("open")
    (open_path / "x.sub").chmod(0o600)
    assert [node.submission for node in read(open_path, PAIR, owner=stranger)] == [None, None]


@pytest.mark.parametrize(("iwd", "arguments"), [("/", ""), ("/", "-f -Lockfile a"), ("", "-Dag a.dag")])
def test_a_job_that_names_no_dag_file(iwd, arguments):
    with pytest.raises(Unreadable, match="names no DAG file"):
        read_workflow(iwd=iwd, arguments=arguments, owner=ME)
