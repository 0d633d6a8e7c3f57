"""The renderer under every text table."""

import click

from farm.render.screen import Screen
from farm.render.table import Column, Table

NARROW = Screen(10, has_colour=False)


def test_wide_and_combining_characters_keep_the_columns_straight():
    table = Table([Column("name", ["行列", "e\u0301", "abc"], is_left_aligned=True), Column("形", ["1", "幅", "333"])])
    assert table.lines(NARROW) == ["name   形", "行列    1", "e\u0301      幅", "abc   333"]
    assert table.width == 9


def test_a_listing_has_one_whole_line_for_each_row_and_nothing_that_a_terminal_obeys():
    rows = [("run-1", "two\nlines", 7), ("run-2", "\x1b[2J far too long", "")]
    assert Table.of_rows(("run", "na\tme", "pid"), rows).lines(NARROW) == [
        "run    na me              pid",
        "run-1  two lines          7",
        "run-2   [2J far too long",
    ]


def test_a_heading_may_have_several_lines_and_spans_the_asides():
    table = Table([Column("k", ["1", "2"]), Column(["long", "name"], ["5.0", "10.0"], asides=["±10%", "±1%"])])
    assert table.lines(NARROW) == ["        long", "k       name", "1   5.0 ±10%", "2  10.0  ±1%"]


def test_colour_goes_to_single_cells_and_moves_nothing():
    table = Table([Column("k", ["1", "2"]), Column("verdict", ["same", "bad"], ["", "bad"], is_left_aligned=True)])
    coloured = table.lines(Screen(10, has_colour=True))
    assert coloured[1:] == ["1  same", f"2  {click.style('bad', fg='red')}"]
    assert list(map(click.unstyle, coloured)) == table.lines(NARROW)
