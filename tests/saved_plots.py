"""Reads the plots that `farm report` saves as SVG, and those that it packs into its page."""

import base64
import gzip
import json
import re


def texts(svg):
    return [line.text or "" for text in svg.iterfind(".//{*}text") for line in (list(text) or [text])]


def paths_of(svg, kind, rival=0):
    """The outlines of a rival's marks of one of Vega's kinds: line, area, rect or symbol."""
    groups = [group for group in svg.iterfind(".//{*}g") if f"rival-{rival}" in group.get("class", "").split()]
    marks = (one for group in groups for one in group.iterfind(".//{*}g") if f"mark-{kind}" in one.get("class", ""))
    return [path.get("d") for one in marks for path in one if path.get("d")]


def lines_of(svg):
    """The first rival's unbroken stretches, as lists of places."""
    stretches = (stretch for path in paths_of(svg, "line") for stretch in path.replace("Z", "").split("M")[1:])
    return [[tuple(map(float, place.split(","))) for place in stretch.split("L")] for stretch in stretches]


def charts_in(page):
    return [json.loads(gzip.decompress(base64.b64decode(one))) for one in re.findall(r'data-chart="(\S+)"', page)]


def tips_in(page):
    return [line for chart in charts_in(page) for _, _, lines in chart["tips"] for line in lines]
