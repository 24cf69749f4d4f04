"""Reads a TOML, YAML or JSON settings file into nested mappings."""

import io
import json
import re
import tomllib
from pathlib import Path

from pyworkq._named.settings_limits import MAX_FILE_BYTES, check_punctuated_text

# Text pasted from a web page has these where its reader saw a space, or nothing.
_ODD_SPACES = str.maketrans("\xa0\u2002\u2003\u2007\u2009\u202f\u3000", " " * 7, "\u200b\ufeff")


def read_settings_file(path: Path) -> object:
    """Return the file's content. A `ValueError` says what is wrong; the caller names the file."""
    parse = {
        ".toml": _parse_toml,
        ".yaml": _parse_yaml,
        ".yml": _parse_yaml,
        ".json": _parse_json,
    }.get(path.suffix.lower())
    if parse is None:
        raise ValueError("the name must end in .toml, .yaml, .yml or .json")
    with path.open("rb") as file:
        content = file.read(MAX_FILE_BYTES + 1)
    if len(content) > MAX_FILE_BYTES:
        raise ValueError("the file is over the limit of 1 MB")
    try:
        text = io.TextIOWrapper(io.BytesIO(content), "utf-8-sig").read()
    except UnicodeDecodeError as error:
        line = len(error.object[: error.end].splitlines())
        raise ValueError(f"line {line}: not UTF-8; save the file as UTF-8") from None
    return parse(text.translate(_ODD_SPACES))


def _parse_toml(text: str) -> object:
    check_punctuated_text(text)
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        # tomllib gives a duplicate's position but not its key, so quote the line.
        lines = text.rstrip().split("\n")
        problem, _, position = str(error).rpartition(" (at ")
        found = re.match(r"line (\d+)", position)
        line = min(int(found[1]), len(lines)) if found else len(lines)
        kind = "duplicate key" if re.search("overwrite|twice", problem) else "not valid TOML"
        raise ValueError(
            f"line {line}: {kind}: {problem[:200]}: {lines[line - 1].strip()[:80]!r}"
        ) from None


def _parse_yaml(text: str) -> object:
    try:
        from pyworkq._named.settings_yaml import parse_yaml
    except ImportError as error:
        raise ImportError("YAML settings need PyYAML: pip install 'pyworkq[yaml]'") from error
    return parse_yaml(text)


def _parse_json(text: str) -> object:
    check_punctuated_text(text)
    try:
        return json.loads(text, object_pairs_hook=_without_duplicates)
    except json.JSONDecodeError as error:
        # A comma too few or too many is only noticed at the next token.
        before, line, problem = text[: error.pos].rstrip(), error.lineno, error.msg
        if before.endswith(",") and text.startswith(("}", "]"), error.pos):
            line, problem = before.count("\n") + 1, "a comma after the last item"
        elif "delimiter" in problem:
            line = before.count("\n") + 1
        found = text.split("\n")[line - 1].strip()[:80]
        raise ValueError(f"line {line}: not valid JSON: {problem}: {found!r}") from None


def _without_duplicates(pairs: list[tuple[str, object]]) -> dict[str, object]:
    mapping: dict[str, object] = {}
    for key, value in pairs:
        if key in mapping:
            raise ValueError(f"duplicate key {key[:200]!r}")
        mapping[key] = value
    return mapping
