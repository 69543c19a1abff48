import pytest
from hypothesis import given
from hypothesis import strategies as st

from overlay.dag import limits
from overlay.dag.files import Files
from overlay.dag.submissions import Submitter
from overlay.dag.syntax import Variable, arguments_in_ad, split_arguments
from overlay.predict.submission import describe
from tests.dag.graphs import ME, read


def submission(folder, text, more="", **job):
    return read(folder, f"JOB A x.sub\n{more}", {"x.sub": f"executable = /a\n{text}\nqueue"}, **job)[0].submission


@pytest.mark.parametrize(
    ("text", "fields"),
    [
        ("Request_CPUs=2.5\r\nrequest_memory = 2 gb\r", {"cores": 3, "memory_mb": 2048}),
        ("request_cpus = 2\n+RequestCpus = 4\nrequest_gpus = $(n:1)", {"cores": 4, "gpus": 1}),
        ("request_memory = ifThenElse(MemoryUsage > 0, MemoryUsage, 1)", {}),
        ("request_memory = 1e99*1e99*1e99*1e99*0", {}),
        ("MY.MaxRuntime = (2 * 3600)\nallowed_execute_duration = 9000", {"declared_s": 7200}),
        ("accounting_group = g.h\naccounting_group_user = bob", {"group": "g.h", "owner": "bob"}),
        ('+AccountingGroup = "g.bob"', {"group": "g"}),
        ("b = 3\na3 = 4\narguments = $(a$(b)) $(c:$(d:5)) $$(b) $(a b)", {"arguments": "4 5 $$(b) $(a b)"}),
        ("arguments @=end\n1\n2\n@end", {"arguments": "1 2"}),
        ("arguments = $ENV(HOME)\nrequest_cpus = 2", {"arguments": "$ENV(HOME)", "cores": 2}),
        ("if defined a\nlog = b\nelse\nlog = c\nendif\nrequest_cpus = 2", {"cores": 2}),
        ("queue 5\nrequest_cpus = 2", {}),
    ],
)
def test_what_a_description_says(tmp_path, text, fields):
    assert submission(tmp_path, text) == describe(**{"owner": ME, "executable": "/a"} | fields)


def test_variables_come_before_the_description_unless_appended(tmp_path):
    text, more = "a = $(a) 2\nb = 4\nc = 0\narguments = $(a) $(b) $(c)", 'VARS A A="1" b="0"\nVARS A append c="8"'
    assert submission(tmp_path, text, more).numbers == (1, 2, 4, 8)


def test_a_node_has_the_group_and_user_of_its_dagman(tmp_path):
    assert submission(tmp_path, "", group="g", user="bob") == describe(owner="bob", group="g", executable="/a")


def test_a_description_of_a_later_htcondor(tmp_path):
    graph = read(tmp_path, "NODE A @=end\nexecutable = /a\nqueue\n@end\nNODE B A")
    assert [node.submission for node in graph] == [describe(owner=ME, executable="/a")] * 2


@pytest.mark.parametrize(
    "text",
    [
        "executable =",
        "include : touch {folder}/ran |",
        "request_cpus = $INT(1 + 1)",
        "if true\nrequest_cpus = 2\nendif",
        "request_cpus = $(n)\nqueue n in 1, 2",
        "a = $(b)\nb = $(a)\narguments = $(a)",
        "a = a\n" + "a = $(a)$(a)$(a)\n" * 40 + "arguments = $(a)",
        "arguments = " + "$(a:" * 5000 + "a" + ")" * 5000,
    ],
    ids=lambda text: text[:24],
)
def test_what_cannot_be_known_gives_no_submission(tmp_path, text):
    assert submission(tmp_path, text.format(folder=tmp_path)) is None
    assert not (tmp_path / "ran").exists()


def test_past_the_limit_on_macros_the_graph_stays(tmp_path, monkeypatch):
    monkeypatch.setitem(limits.MOST, "characters from macros", 100)
    graph = read(tmp_path, "".join(f"JOB n{n} x.sub\n" for n in range(50)), {"x.sub": "executable = $(JOB)"})
    assert len(graph) == 50 and graph[0].submission and not graph[-1].submission


def test_a_submit_file_is_read_once(tmp_path, monkeypatch):
    paths, real = [], Files.read
    monkeypatch.setattr(Files, "read", lambda self, path: paths.append(path) or real(self, path))
    graph = read(tmp_path, "JOB A x.sub\nJOB B ./x.sub\nJOB C ../x.sub DIR d", {"d/other": ""})
    assert all(node.submission for node in graph)
    assert len(paths) == 2


@given(st.lists(st.text("a1 '\"\t", max_size=6), max_size=5))
def test_quoted_arguments_come_back_as_they_were(words):
    written = " ".join("'" + word.replace("'", "''").replace('"', '""') + "'" for word in words)
    assert split_arguments(arguments_in_ad(f'"{written}"')) == words


def test_nodes_that_share_a_file_have_their_own_requests(tmp_path):
    dag = "".join(f"JOB {n} x.sub\n" for n in range(1, 6)) + 'VARS 2 n="7"\nVARS 3 request_gpus="1"\nVARS 4 n="$(JOB)"'
    graph = read(tmp_path, f'{dag}\nVARS 5 n="$(JOB)"', {"x.sub": "executable = /a\nrequest_cpus = $(n:1)"})
    assert [(node.submission.cores, node.submission.gpus) for node in graph] == [(1, 0), (7, 0), (1, 1), (4, 0), (5, 0)]


def test_the_variables_of_one_node_are_not_gone_through_again_for_all_that_follow(tmp_path):
    class Counted(dict):
        passes = 0

        def __iter__(self):
            self.passes += 1
            return super().__iter__()

    (tmp_path / "x.sub").write_text("executable = /a")
    submitter, many = Submitter(ME, "", ""), Counted(unused=Variable("", False))
    assert all(submitter.submission("A", str(tmp_path), "x.sub", variables) for variables in [many, *[{}] * 50])
    assert many.passes <= 1
