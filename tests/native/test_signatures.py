"""Signatures as C text."""

import pytest

from pyworkq import native


@pytest.mark.parametrize(
    ("text", "meaning"),
    [
        ("void()", "void (void)"),
        (" int ( void ) ", "int (void)"),
        ("double cos(double x);", "double (double)"),
        ("float (*f)(const float)", "float (float)"),
        ("unsigned (unsigned n, long long int)", "unsigned (unsigned, long long int)"),
        ("size_t (double const *restrict x)", "size_t (const double *)"),
        ("void (double *const x, const int y[])", "void (double *, const int *)"),
        ("char *(const char **, char *const *)", "char * (const char **, const char **)"),
        ("void (struct point *p, FILE *)", "void (struct point *, FILE *)"),
        ("void (int, int (*compare)(int, int), int)", "void (int, void *, int)"),
    ],
)
def test_c_text_is_read(libm, text, meaning):
    assert native(libm.cos, text).signature == meaning


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "not a signature"),
        ("double", "not a signature"),
        ("double (double", "not a signature"),
        ("double (double,)", "cannot read"),
        ("double (double &)", "cannot read"),
        ("double (const)", "cannot read"),
        ("double (int, void)", "void parameter"),
        ("double (int double)", "unsupported"),
        ("double (signed unsigned)", "unsupported"),
        ("double (real)", "'real' is not a known type"),
        ("long double (double)", "passed by value"),
        ("double (long double x)", "passed by value"),
        ("double (double complex)", "passed by value"),
        ("double (complex double)", "passed by value"),
        ("double (unsigned __int128)", "passed by value"),
        ("double (struct point)", "passed by value"),
        ("int (const char *, ...)", "variadic"),
        (f"void ({', '.join(['int'] * 17)})", "at most 16 arguments"),
        ("void (" + " " * 5000 + ")", "at most 4096 characters"),
    ],
    ids=lambda value: value[:30],
)
def test_what_cannot_be_called_is_refused(libm, text, message):
    with pytest.raises(ValueError, match=message):
        native(libm.cos, text)


def test_python_objects_need_the_gil(libm):
    with pytest.raises(TypeError, match="needs the GIL"):
        native(libm.cos, "PyObject *(double)")


def test_a_signature_is_text(libm):
    with pytest.raises(TypeError, match="signature must be a str"):
        native(libm.cos, b"double (double)")
