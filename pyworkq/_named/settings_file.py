"""Reads a TOML, YAML or JSON settings file into nested mappings."""

import json
import re
import tomllib
from pathlib import Path

_MAX_CHARACTERS = 100_000  # Every parser reads this much quickly, whatever it holds.
# Text pasted from a web page has these where its reader saw a space, or nothing.
_ODD_SPACES = str.maketrans("\xa0\u2002\u2003\u2007\u2009\u202f\u3000", " " * 7, "\u200b\ufeff")
# tomllib's time and memory grow with the square of the number of parts in a dotted key.
_LONG_DOTTED_KEY = re.compile(r"""(\.[ \t]*+([\w-]++|"(\\.|[^"\\\n])*+"|'[^'\n]*+')[ \t]*+){32}""")


def read_settings_file(path: Path) -> object:
    """Return the file's content. A `ValueError` says what is wrong; the caller names the file."""
    parsers = {
        ".toml": _parse_toml,
        ".yaml": _parse_yaml,
        ".yml": _parse_yaml,
        ".json": _parse_json,
    }
    if (parse := parsers.get(path.suffix.lower())) is None:
        raise ValueError("the name must end in .toml, .yaml, .yml or .json")
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(_MAX_CHARACTERS + 1)
        if len(text) > _MAX_CHARACTERS:
            raise ValueError(f"the file is over the limit of {_MAX_CHARACTERS:,} characters")
        return parse(text.translate(_ODD_SPACES))
    except UnicodeDecodeError as error:
        line = len(error.object[: error.end].splitlines())
        raise ValueError(f"line {line}: not UTF-8; save the file as UTF-8") from None
    except RecursionError:
        raise ValueError("the settings are nested too deeply") from None


def _parse_toml(text: str) -> object:
    if _LONG_DOTTED_KEY.search(text):
        raise ValueError("the settings are nested too deeply: a key has over 32 parts")
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        # tomllib gives a duplicate's position but not its key, so quote the line.
        found = re.search(r"at line (\d+), column \d+\)$", str(error))
        line = text.split("\n")[int(found[1]) - 1] if found else text.rstrip().split("\n")[-1]
        raise ValueError(f"not valid TOML: {error!s:.200}: {line.strip()!r:.80}") from None


def _parse_yaml(text: str) -> object:
    try:
        from pyworkq._named.settings_yaml import parse_yaml
    except ImportError as error:
        raise ImportError("YAML settings need PyYAML: pip install 'pyworkq[yaml]'") from error
    return parse_yaml(text, _MAX_CHARACTERS)


def _parse_json(text: str) -> object:
    try:
        return json.loads(text, object_pairs_hook=_without_duplicates)
    except json.JSONDecodeError as error:
        near = text[max(error.pos - 30, 0) : error.pos + 30]
        raise ValueError(f"not valid JSON: {error}, near {near!r}") from None


def _without_duplicates(pairs: list[tuple[str, object]]) -> dict[str, object]:
    mapping: dict[str, object] = {}
    for key, value in pairs:
        if key in mapping:
            raise ValueError(f"duplicate key {key!r:.200}")
        mapping[key] = value
    return mapping
