"""The recipes in the docs run as they are written."""

import re
from pathlib import Path

import duckdb
import pytest

from made_up import case, write

PAGE = Path(__file__).parents[2] / "docs" / "recipes.md"


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE.read_text(), re.DOTALL)


@pytest.fixture(autouse=True)
def nightly(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("nightly").mkdir()
    for night, us in enumerate([10.0, 10.0, 15.0], 1):
        run = {"run_id": f"run{night}", "started_at": night * 86_400_000_000}
        rows = [case("a", us, **run), case("b", 12.0, **run), case("c", "oom", params={f"p{night}": 1}, **run)]
        write(Path(f"nightly/{night}.parquet"), rows)


def test_pandas():
    names = {}
    exec("\n".join(blocks("python")), names)
    assert names["history"].shape == (3, 2)
    assert (names["worst"].index[0][0], names["worst"].iloc[0]) == (case("a")["case_id"], pytest.approx(1.5))


def test_duckdb():
    database = duckdb.connect()
    _, fastest, slower = (database.execute(query).fetchall() for query in blocks("sql"))
    assert [row[-2:] for row in fastest] == [("b", pytest.approx(12))]
    assert [(row[0], row[2], row[-1]) for row in slower] == [("nightly/3.parquet", "a", pytest.approx(1.5))]
