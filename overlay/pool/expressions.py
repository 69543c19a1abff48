"""ClassAd expressions as text, for what the bindings cannot do with them."""

import re
from itertools import pairwise

_STRING = r'"(?:\\.|[^"\\])*"'
_TOKEN = re.compile(rf"{_STRING}|'(?:\\.|[^'\\])*'|=\?=|&&|\|\||[?()\[\]{{}}]")
_NAME = re.compile(r"\b(?!(?:true|false|undefined|error|is|isnt)\b)[a-z_][\w.]*+(?!\()", re.IGNORECASE)


def clauses(expression: str) -> list[str]:
    """The parts of an expression that must all be true."""
    operator, parts = _split(expression)
    return [clause for part in parts for clause in clauses(part)] if operator == "&&" else [f" {operator} ".join(parts)]


def balanced(expression: str) -> str:
    """The same, with each chain of `&&` or `||` grouped into a shallow tree."""
    operator, parts = _split(expression)
    if not operator:
        return parts[0]
    parts = [balanced(part) for part in parts]
    while len(parts) > 1:
        parts = [f" {operator} ".join(f"({part})" for part in parts[at : at + 8]) for at in range(0, len(parts), 8)]
    return parts[0]


def names(expression: str) -> list[str]:
    """Whatever looks like a reference to an attribute, with its scope."""
    return _NAME.findall(re.sub(_STRING, "", expression))


def _split(expression: str) -> tuple[str, list[str]]:
    """The outermost operator, if that is `&&` or `||`, and its operands."""
    expression = expression.strip()
    depth, wrapped = 0, expression.startswith("(")
    cuts: dict[str, list[int]] = {"?": [], "||": [], "&&": []}  # the loosest first
    for token in _TOKEN.finditer(expression):
        if token[0] in "([{":
            depth += 1
        elif token[0] in ")]}":
            depth -= 1
            wrapped = wrapped and (depth > 0 or token.end() == len(expression))
        elif depth == 0 and token[0] in cuts:
            cuts[token[0]].append(token.start())
    if wrapped:
        return _split(expression[1:-1])
    operator = next((operator for operator, found in cuts.items() if found), "?")
    if operator == "?":
        return "", [expression]
    return operator, [expression[a + 2 : b].strip() for a, b in pairwise([-2, *cuts[operator], len(expression)])]
