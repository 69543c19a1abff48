"""How a task's command is started: by the submit file alone if that can carry its text, and otherwise by a script.

A submit file cannot hold a line break, HTCondor expands `$` at submission and again at the match, and Apptainer puts
variables and an entrypoint's arguments through a shell. A script in single quotes is safe from all three, but it needs
/bin/sh in the image.
"""

import posixpath
import re
import shlex
from dataclasses import dataclass, field

from overlay.manifests.run import MARK, NUMBER, Task

# HTCondor or Apptainer would replace these, or act on them outside the container.
TAKEN_VARIABLES = re.compile(
    r"(HOME|PATH|PWD|PS1|LANG|TERM|TZ|TMP|TEMP|TMPDIR)$|LD_|APPTAINER|SINGULARITY|_CONDOR|.*THREADS"
)
LONGEST_PLAIN = 4000


@dataclass
class Launch:
    commands: dict[str, str]  # of the submit file
    script: str = ""
    inputs: list[str] = field(default_factory=list)  # as TASK/FILE


def launch(task: Task, number: str) -> Launch:
    """`number` is the submit file's macro for the job's number."""
    if not _is_plain(task):
        script, inputs = _script(task)
        return Launch({"executable": "/bin/sh", "arguments": f'"{task.name}.sh {number}"'}, script, inputs)
    commands = {}
    if task.command:
        # Or HTCondor would look for the program in the scratch folder, and not on the image's PATH.
        commands = {"executable": task.command[0], "+PreserveRelativeExecutable": "true"}
    lists = {
        "arguments": [_quoted(word) for word in task.command[1:] + task.args],
        "environment": [f"{name}={_quoted(value)}" for name, value in task.env.items()],
    }
    return Launch(
        commands | {key: f'"{" ".join(words)}"'.replace(NUMBER, number) for key, words in lists.items() if words}
    )


def _is_plain(task: Task) -> bool:
    evaluated = "".join([*task.env.values(), *([] if task.command else task.args)])
    text = "".join([*task.command, *task.args, evaluated]).replace(NUMBER, "0")
    return (
        not (task.working_dir or task.source or task.outputs or task.inputs or task.archives)
        and not any(map(TAKEN_VARIABLES.match, task.env))
        and (not task.command or bool(re.fullmatch(r"[\w/][\w./+-]*", task.command[0], re.ASCII)))
        and len(text) <= LONGEST_PLAIN
        and text.isprintable()
        and not re.search(r"[$`\\]", text)
        and '"' not in evaluated
    )


def _quoted(word: str) -> str:
    """In the syntax of `arguments` and `environment`."""
    if re.fullmatch(r"[\w./:=+,@%-]+", word.replace(NUMBER, "0"), re.ASCII):
        return word
    return "'" + word.replace("'", "''").replace('"', '""') + "'"


def _script(task: Task) -> tuple[str, list[str]]:
    variables = {NUMBER.strip(MARK): "1"}

    def word(text: str) -> str:
        parts = text.split(MARK)
        for name in parts[1::2]:
            variables.setdefault(name, f"overlay_{len(variables)}")
        words = (f'"${{{variables[part]}}}"' if n % 2 else shlex.quote(part) for n, part in enumerate(parts) if part)
        return "".join(words) or "''"

    work, args = [], [word(text) for text in task.command + task.args]
    for given in task.inputs:
        path = word(given.path)
        work.append(f"mkdir -p {word(posixpath.dirname(given.path))}")
        if given.archive:
            work += ["mkdir .unpacked", f"tar -xf ./{posixpath.basename(given.archive)} -C .unpacked"]
            work += [f'mv ".unpacked/$(ls -A .unpacked)" {path}', "rmdir .unpacked"]
        else:
            work.append(f"printf %s {word(given.content)} >{path}")
        if given.mode is not None:
            work.append(f"chmod {given.mode:o} {path}")
    if task.source:
        work += [f'printf %s {word(task.source)} >"$overlay_home/script"', 'chmod +x "$overlay_home/script"']
        args.append('"$overlay_home/script"')
    if task.working_dir:
        folder = word(task.working_dir if task.working_dir.startswith(("/", MARK)) else f"/{task.working_dir}")
        work += [f"[ -d {folder} ] || mkdir -p -- {folder}", f"cd -- {folder}"]
    start = [f"export {name}={word(value)}" for name, value in task.env.items()]
    if not task.command:
        # Apptainer keeps the image's ENTRYPOINT and CMD in this script.
        start.append("export SINGULARITY_NO_EVAL=1")
        args.insert(0, "/.singularity.d/runscript")
    start.append(f"exec {' '.join(args)}")
    if task.outputs or task.archives:
        start = ["(", *start, ")"]
    for output in task.outputs:
        path, file = word(output.path), f'"$overlay_home/{output.file}"'
        copy = f"cat <{path} >{file}"
        if output.default is not None:
            copy = f"if [ -e {path} ]; then {copy}; else printf '%s\\n' {word(output.default)} >{file}; fi"
        start.append(copy)
    for file, whole in task.archives.items():
        folder, name = posixpath.split(whole)
        start.append(f'tar -cf "$overlay_home/{file}" -C {word(folder or ".")} {word(f"./{name}")}')

    inputs = list(variables)[1:]
    head = ["#!/bin/sh", "set -e", "overlay_home=$PWD"]
    for name in inputs:
        # Argo takes off one final line break, and $( ) would take off all.
        variable = variables[name]
        head += [f"{variable}=$(cat {name.partition('/')[2]} && echo .)", f"{variable}=${{{variable}%.}}"]
        head.append(f"{variable}=${{{variable}%'\n'}}")
    archives = {given.archive for given in task.inputs if given.archive}
    return "\n".join([*head, *work, *start, ""]), [*inputs, *sorted(archives)]
