"""Any text reaches the program unchanged, as HTCondor's own parser and a real shell read the files."""

import json
import subprocess

import classad2
import htcondor2  # noqa: F401 - it gives ClassAds the function argsToList
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tests.manifests.samples import commands, files, job

TRAPS = [*"'\"\\ \t\n\r#;,=`{}é", "$(HOME)", "$$(Name)", "$ENV(HOME)", "$", "\nqueue\n", "@=end", "''", '""', "\u2028"]
ANY = st.lists(st.sampled_from(TRAPS) | st.characters(codec="utf-8", exclude_characters="\0"), max_size=6).map("".join)
# These need no script, so they try the submit file's own quoting.
PRINTABLE = st.text("'\" #;,=@(){}[]%&|<>*?!~:é😀a", max_size=8)
DUMP = """#!/bin/sh\nprintf '%s\\0' "$VALUE" "$@"\n"""


def escaped(text):
    return text.replace("$", "$$")


def test_text_stays_text(lab):
    (dump := lab.work_dir / "dump").write_text(DUMP)
    dump.chmod(0o755)
    lab.run("mkdir", "-p", "output/job")
    seen = set()

    @settings(max_examples=60)
    @given(st.lists(PRINTABLE, min_size=1, max_size=5) | st.lists(ANY, min_size=1, max_size=5))
    @example(["", "", "a\\", " "])
    @example(["", "", " ", "'", '"'])
    def check(texts):
        env = [{"name": "VALUE", "value": escaped(texts[0])}]
        made = files(json.dumps(job({"command": [str(dump)], "args": [*map(escaped, texts[1:])], "env": env})))
        for name, text in made.items():
            (lab.work_dir / name).write_bytes(text.encode())
            (lab.work_dir / name).chmod(0o644)
        lab.run("condor_submit", "-dry-run", "ad", "job.sub")
        ad = classad2.parseOne((lab.work_dir / "ad").read_text(), classad2.ParserType.Old)
        # The schedd would expand $$( ) at the match.
        assert "$" not in ad.get("Arguments", "") + ad.get("Environment", "")
        args, variables = (
            list(classad2.ExprTree(f'argsToList({name} ?: "")').eval(ad)) for name in ("Arguments", "Environment")
        )
        variables = dict(variable.split("=", 1) for variable in variables)
        done = subprocess.run([ad["Cmd"], *args], env=variables, cwd=lab.work_dir, capture_output=True, check=True)
        assert done.stdout.decode().split("\0")[:-1] == texts
        seen.add(commands(made["job.sub"])["executable"])

    check()
    assert seen == {str(dump), "/bin/sh"}


def test_variables_are_expanded_as_the_kubelet_does(tmp_path):
    env = {"A": "1", "B": "$(A)$(C)", "C": "$$(A)", "VALUE": "$(B)"}
    args = {
        "$(C)": "$(A)",
        "$$(A)": "$(A)",
        "$$$(A)": "$1",
        "$(NO)": "$(NO)",
        "$(A$$": "$(A$",
        "$A$": "$A$",
        "$()": "$()",
    }
    container = {
        "command": ["sh", "dump"],
        "args": list(args),
        "env": [{"name": k, "value": v} for k, v in env.items()],
    }
    (tmp_path / "dump").write_text(DUMP)
    done = subprocess.run(["sh", "-c", files(job(container))["job.sh"]], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.split("\0")[:-1] == ["1$(C)", *args.values()]
