"""The limits that keep any settings file cheap to read. Its size alone does not."""

import re

MAX_FILE_BYTES = 1_000_000
MAX_ITEMS = 20_000
MAX_DEPTH = 32
TOO_MANY = f"the file has more than {MAX_ITEMS:,} keys and values"
TOO_DEEP = f"the settings are nested too deeply, over {MAX_DEPTH} levels"
_MAX_WORD = 500

# A string's closing quote is optional, so that no text is scanned twice.
_TOKEN = re.compile(
    r'''
      \#.*
    | (?P<string> """ (?: [^"\\]++ | \\[\s\S] | "(?!"") )*+ "{0,5}
                | '{3} (?: [^']++ | '(?!'') )*+ '{0,5}
                | " (?: [^"\\\n]++ | \\. )*+ "?
                | ' [^'\n]*+ '? )
    | (?P<word> [^\s"'\#.,:=\[\]{}]+ )
    | (?P<dot> \. )
    | (?P<open> [\[{] )
    | (?P<close> [\]}] )
    ''',
    re.VERBOSE,
)


def check_punctuated_text(text: str) -> None:
    """Apply the limits to TOML or JSON, whose parsers cannot be stopped half-way.

    tomllib's time and memory grow with the square of a dotted key's length.
    """
    items = brackets = dots = 0
    previous = None
    for token in _TOKEN.finditer(text):
        kind = token.lastgroup
        if kind == "dot":
            dots += 1
        elif kind == "close":
            brackets -= 1
        elif kind is not None:
            items += 1
            brackets += kind == "open"
            dots = dots if previous == "dot" else 0
        previous = kind

        if items > MAX_ITEMS:
            problem = TOO_MANY
        elif max(brackets, dots) > MAX_DEPTH:
            problem = TOO_DEEP
        elif kind == "word" and len(token[0]) > _MAX_WORD:
            problem = f"a number or key is longer than {_MAX_WORD} characters"
        else:
            continue
        line = text.count("\n", 0, token.start()) + 1
        raise ValueError(f"line {line}: {problem}")
