"""JSON objects, one at a time, so that a long list of them is never in memory at once."""

import json
import re
from collections.abc import Iterator
from typing import Any

from overlay.files.text import Text

_BETWEEN = re.compile(r"[\s,\[\]]*")
_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
# Numbers stay text, to be checked as every other cell is.
_DECODER = json.JSONDecoder(
    object_pairs_hook=lambda pairs: {key.lower(): value for key, value in pairs},
    parse_int=str,
    parse_float=str,
    parse_constant=str,
)


def objects(text: Text) -> Iterator[dict[str, Any]]:
    """The objects of a file, bare or in lists, with their keys in lower case."""
    content, start, end, open_lists = text.content, 0, 0, 0
    text.line = 1
    while between := _BETWEEN.match(content, end):
        open_lists += between[0].count("[") - between[0].count("]")
        text.line += content.count("\n", start, between.end())
        if (start := between.end()) == len(content):
            break
        if content[start] != "{":
            raise ValueError('a JSON object should begin here, with "{". Remove what is not JSON')
        try:
            found, end = _DECODER.raw_decode(content, start)
            if _SURROGATE.search(content, start, end):  # which may be one of a pair
                json.dumps(found, ensure_ascii=False).encode()
        except UnicodeEncodeError:
            raise ValueError("a \\u escape gives half a character. Write the character itself") from None
        except json.JSONDecodeError as error:
            text.line = error.lineno
            raise ValueError(f"this is not JSON ({error.msg}: column {error.colno}). Export it again") from None
        except RecursionError:
            raise ValueError("the JSON is nested hundreds of levels deep. Check that it is the right file") from None
        yield found
    if open_lists:
        raise ValueError("the JSON's square brackets do not pair up, as when a file is cut short. Export it again")
    text.line = 0
