"""Carry a person's comments over to a new version of their project file."""

from __future__ import annotations

import bisect
import re
from collections import defaultdict

from ruamel.yaml import YAML
from ruamel.yaml.tokens import ScalarToken

from foresift.project.document import Where, parse_document

_COMMENT = re.compile(r"(?<!\S)#.*")


def with_comments(new: str, old: str) -> str:
    """Put each comment of `old` above the key that it stood beside or above, or above its nearest parent in `new`.

    Both are valid YAML whose lines end in `\\n`, and `new` is in block style.
    Comments whose top key has gone come last.
    """
    keys = {line: where for where, line in reversed(_key_lines(old).items())}
    starts, lines, above = sorted(keys), _key_lines(new), defaultdict(list)
    for number, comment, is_alone in _comments(old):
        place = bisect.bisect_right(starts, number) - (not is_alone)
        where = keys[starts[place]] if 0 <= place < len(starts) else ()
        while where and where not in lines:
            where = where[:-1]
        above[lines.get(where)].append(comment)
    written = []
    for number, line in enumerate(new.removesuffix("\n").split("\n"), 1):
        indent = line[: len(line) - len(line.lstrip())]
        written += [*(indent + comment for comment in above[number]), line]
    return "".join(f"{line}\n" for line in (*written, *above[None]))


def _key_lines(text: str) -> dict[Where, int]:
    return parse_document(text, "the project")[1].lines


def _comments(text: str) -> list[tuple[int, str, bool]]:
    """Each comment with its line's number, and whether it has that line to itself. A `#` in a value is none."""
    masked = list(text)
    for token in YAML(typ="safe", pure=True).scan(text.replace("\N{NO-BREAK SPACE}", " ")):
        if isinstance(token, ScalarToken):
            for place in range(token.start_mark.index, token.end_mark.index):
                masked[place] = "x" if text[place] == "#" else text[place]
    found = (_COMMENT.search(line) for line in "".join(masked).split("\n"))
    return [
        (number, match[0].rstrip(), not match.string[: match.start()].strip())
        for number, match in enumerate(found, 1)
        if match
    ]
