"""The check that lets the rows of a log go straight to pandas, against its grammar."""

import itertools
import re

import pytest

from fastwrap import _core

pytestmark = pytest.mark.light

CELL = rb'(?:(?:"[^"\0]*")+|[^",\r\n\0]*)'


@pytest.mark.parametrize("width", [1, 2, 3])
def test_every_short_text(width):
    grammar = re.compile(rb"(?:(?:%s)?[\r\n])*" % b",".join([CELL] * width))
    for length in range(7):
        for text in map(bytes, itertools.product(b'\xe9,"\r\n\0', repeat=length)):
            expected = grammar.fullmatch(text) is not None
            assert _core.is_regular_table(text, b",", width, 99) == expected, text


def test_the_delimiter_and_the_longest_row():
    text = b'1,5;2\n"a\nb";c\n'
    assert _core.is_regular_table(text, b";", 2, 7)
    assert not _core.is_regular_table(text, b";", 2, 6)
    assert not _core.is_regular_table(text, b",", 2, 7)
