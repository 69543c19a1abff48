"""The reader against the real DAGMan. The pool has no machine, so each node without parents stays in the queue."""

import re

import classad2

from overlay.dag.read import SUBDAG_SEPARATOR, read_workflow
from overlay.lab.waiting import wait_for
from overlay.pool import ads
from overlay.pool.submissions import submission_of
from tests.dag.graphs import named, parents, write

SUB = """\
executable = run
a = file
b = file
arguments = $(a) $(b) $(c) $(JOB) $(RETRY) $(nope:7) x$(nope)y out.$(Cluster)
arguments = $(Arguments)   \\"1e3\\" \\
   $(DOLLAR)
request_memory = 1.5G
queue
"""
MAIN = """\
DOT a.dot
VARS ALL_NODES c="all$(JOB)" +MaxRuntime="600"
job A x.sub
JOB a x.sub dir link
VARS A a="lost" c="q\\\\\\"r"
VARS a APPEND a="won" request_cpus = "3" accounting_group="other"
VARS a PREPEND b="lost"
VARS a APPEND b="lost again"
SPLICE S s.dag DIR s
SPLICE P s/pins.dag
SPLICE Q s/pins.dag
CONNECT P Q
JOB Inline {
  executable = /bin//sleep
  w = lost
  arguments = "1   'a' $(w)"
  request_memory = 2 * 1024
  request_gpus = 1
  allowed_execute_duration = 60*5
  accounting_group_user = bob
}
VARS Inline w="5"
SUBMIT-DESCRIPTION D {
  executable = ./run
  requestmemory = 100K
}
JOB Described D DIR d
JOB Remote {
  executable = run
  transfer_executable = false
  +RequestMemory = 55
}
JOB Noop x.sub NOOP
JOB Y \\
   x.sub
JOB Z x.sub
Parent S A Child Y Z Q
SUBDAG EXTERNAL Sub sub.dag DIR d
RETRY ALL_NODES 2
FINAL F x.sub
INCLUDE s/included.dag
"""
FILES = {
    "a.dag": MAIN,
    "a.dag.rescue001": "DONE A\n",
    "a.dag.rescue003": "DONE S+Rescued\n",
    "d/sub.dag": "JOB B x.sub\n",
    "s/s.dag": "JOB B x.sub\nJOB C x.sub DIR in\nJOB Rescued x.sub\nSPLICE U u.dag DIR in\nPARENT B CHILD C\n",
    "s/in/u.dag": 'JOB B x.sub\nVARS ALL_NODES c="inner"\n',
    "s/pins.dag": "JOB A x.sub\nJOB B x.sub\nPARENT A CHILD B\nPIN_IN A 1\nPIN_OUT B 1\n",
    "s/included.dag": "JOB I x.sub\n",
    "m 1/m.dag": "CONFIG config\nJOB A x.sub\nJOB Rescued x.sub\nSUBDAG EXTERNAL G d/g.dag\n",
    "m 1/config": "DAGMAN_USE_DIRECT_SUBMIT = false\n",
    "m 1/m.dag_multi.rescue001": "DONE 0.Rescued\n",
    "m 1/d/g.dag": "JOB G x.sub\n",
    "m.dag": "JOB A quoted.sub\nSPLICE S s.dag\n",
    "s.dag": 'JOB B x.sub\nVARS B accounting_group_user="bob"\n',
    "quoted.sub": """executable = run\narguments = "1 'a b'  ""q"" '' 'it''s' x'y'z"\nnice_user = true\nqueue\n""",
}


def test_names_edges_and_submissions_are_as_dagman_has_them(lab):
    write(lab.work_dir, FILES)
    for folder in ".", "d", "s", "s/in", "m 1", "m 1/d":
        write(lab.work_dir / folder, {"x.sub": SUB, "run": "#!/bin/sh\n"})
    (lab.work_dir / "link").symlink_to("s/in")
    for path in lab.work_dir.rglob("*"):
        if path.is_dir():
            path.chmod(0o777)
    lab.run("condor_submit_dag", "-append", "accounting_group = physics", "a.dag")
    lab.run("condor_submit_dag", "-usedagdir", "m 1/m.dag", "m.dag")

    def queue():
        return {ad["ClusterId"]: ad for ad in classad2.parseAds(lab.run("condor_q", "-allusers", "-long"))}

    def ready(graph):
        return {name for name, above in parents(graph).items() if not above and not named(graph)[name].done}

    def submitted(top):
        jobs, found = queue(), {}
        for ad in jobs.values():
            names, above = [], ad
            while "DAGManJobId" in above:
                names.insert(0, above["DAGNodeName"])
                above = jobs[above["DAGManJobId"]]
            if above["ClusterId"] == top and ad["JobUniverse"] != 7:
                found[SUBDAG_SEPARATOR.join(names)] = submission_of(ad)
        return found

    graphs = {
        cluster: read_workflow(
            iwd=ad["Iwd"],
            arguments=ad["Arguments"],
            owner=ad["Owner"],
            group=ads.text(ad, "AcctGroup"),
            user=ads.text(ad, "AcctGroupUser"),
        )
        for cluster, ad in sorted(queue().items())
        if "DAGManJobId" not in ad
    }
    single, several = graphs.values()
    assert {"a", "S+U+B", "I", f"Sub{SUBDAG_SEPARATOR}B"} < ready(single)
    assert ready(several) == {"0.A", f"0.G{SUBDAG_SEPARATOR}G", "1.A", "1.S+1.B"}
    for cluster, graph in graphs.items():
        expected = {name: named(graph)[name].submission for name in ready(graph)}
        wait_for(lambda top=cluster, nodes=expected: submitted(top).keys() >= nodes.keys(), "the ready nodes")
        assert submitted(cluster) == expected

    edges = re.findall(r'"(.*)" -> "(.*)"', (lab.work_dir / "a.dot").read_text())
    through_joins = {(a, d) for a, b in edges for c, d in edges if b == c and b.startswith("_condor_join")}
    theirs = {edge for edge in {*edges, *through_joins} if "_condor_join" not in str(edge)}
    assert theirs == {(parent, name) for name, above in parents(single).items() for parent in above if name != "F"}
