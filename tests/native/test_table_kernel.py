"""The scanner of CSV records, against its grammar and the csv module."""

import csv
import io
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


def test_splitting_every_short_record():
    record = re.compile(rb"%s(?:,%s)*(?=[\r\n]|\Z)" % (CELL, CELL))
    for length in range(7):
        for text in map(bytes, itertools.product(b'a,"\r\n', repeat=length)):
            match, expected = record.match(text), None
            if match:
                cells = next(csv.reader(io.StringIO(match[0].decode(), newline="")), [""])
                expected = [cell.encode() for cell in cells], 2 + match.end()
            assert _core.split_record(b"x\n" + text, 2, b",") == expected, text


def test_splitting_with_spaces_a_nul_and_a_bad_position():
    assert _core.split_record(b' "a;" ; b \n', 0, b";") == ([b"a;", b" b "], 10)
    assert _core.split_record(b"a\0b\n", 0, b",") is None
    with pytest.raises(IndexError):
        _core.split_record(b"a", 2, b",")
