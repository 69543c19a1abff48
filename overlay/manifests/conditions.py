"""Argo's `when`, as far as it can be decided at submission."""

import operator
import re

from overlay.manifests.document import Text
from overlay.manifests.values import Values

_OPERAND = r"""-?[0-9]+(?:\.[0-9]+)?|[A-Za-z][A-Za-z0-9_]*|'[^'"\\]*'|"[^'"\\]*\""""
_TERM = re.compile(rf"\s*({_OPERAND})(?:\s*([=!<>]=|[<>])\s*({_OPERAND}))?\s*(&&|\|\||\Z)")
_ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


def holds(when: Text, values: Values) -> bool:
    if not (text := values.fixed(when)):
        return True
    alternatives, at = [True], 0
    while (term := _TERM.match(text, at)) and (truth := _truth(term[1], term[2], term[3])) is not None:
        alternatives[-1] &= truth
        if not term[4]:
            return any(alternatives)
        alternatives += [True] * (term[4] == "||")
        at = term.end()
    cure = "Compare words, numbers or quoted texts, without brackets, like 'a-b' == c && 1 < 2"
    values.report.complain(when, f'"{text[:80]}" is not supported. {cure}')
    return True


def _truth(left: str, sign: str | None, right: str) -> bool | None:
    if sign is None:
        return {"true": True, "false": False}.get(left)
    one, other = _typed(left), _typed(right)
    if sign in _ORDERS:
        return _ORDERS[sign](one, other) if isinstance(one, float) and isinstance(other, float) else None
    return (type(one) is type(other) and one == other) == (sign == "==")


def _typed(operand: str) -> str | float | bool:
    if operand[0] in "'\"":
        return operand[1:-1]
    return {"true": True, "false": False}.get(operand, operand) if operand[0].isalpha() else float(operand)
