"""Work that computes in Python."""

import difflib
import json
from functools import cache, partial

from pyworkq._command.workloads import pure_python


@cache
def records():
    return [{"id": n, "name": f"name {n}", "tags": ["a", "b"], "price": n / 7} for n in range(9000)]


def compare_texts():
    first = [f"line {n % 97} of the text" for n in range(900)]
    assert 0 < difflib.SequenceMatcher(None, first, first[::-1], autojunk=False).ratio() < 1


def dump_json():
    """One call into C, which never gives the GIL up."""
    assert json.dumps(records()).endswith("}]")


@cache
def template():
    import jinja2

    return jinja2.Template("{% for r in rows %}<td>{{ r.name|upper }} {{ r.price }}{% endfor %}")


def render():
    assert template().render(rows=records()).count("<td>") == len(records())


@cache
def model():
    import pydantic

    return pydantic.create_model("Row", id=int, name=str, tags=list[str], price=float)


def validate():
    assert sum(model()(**each).id for each in records()) > 0


KINDS = {
    "pure Python": pure_python,
    "difflib": compare_texts,
    "Jinja": render,
    "pydantic": validate,
    "json.dumps": dump_json,
}


def lasting(milliseconds):
    return partial(pure_python, milliseconds)
