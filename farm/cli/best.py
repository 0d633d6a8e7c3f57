from contextlib import redirect_stdout
from io import StringIO
from pathlib import Path
from typing import Any

import click

from farm.cli import result_files
from farm.cli.options import notify
from farm.errors import BadInput
from farm.host.files import replacing, require_writable


@click.command()
@result_files.files
@result_files.filters
@result_files.output_format("json", "triton", "table")
@click.option("--most", type=click.IntRange(1), metavar="N", help="Only the N configs that together lose least.")
@click.option("-o", "--output", type=click.Path(path_type=Path), help="A file to write, in place of standard output.")
def best(files: tuple[Path, ...], output_format: str, most: int | None, output: Path | None, **filters: Any) -> None:
    """Print each shape's best tuning config, and its gain over the provider's defaults.

    json gives a record for each winner, triton gives triton.Config lines to paste, and table gives the file that
    farm.tuned reads. A folder stands for the .parquet files under it.
    """
    if output is None:
        return _print(files, output_format, most, filters)
    if output.suffix in (".parquet", ".py", ".toml"):
        raise BadInput(f"{output} would be overwritten with the winners; name a .json or .txt file")
    require_writable(output)
    with redirect_stdout(StringIO()) as printed:
        _print(files, output_format, most, filters)
    with replacing(output) as file:
        file.write(printed.getvalue().encode())
    notify(f"Wrote {output}")


def _print(files: tuple[Path, ...], output_format: str, most: int | None, filters: dict[str, Any]) -> None:
    from farm.analysis.best import contests_of
    from farm.analysis.few_configs import with_few_configs
    from farm.analysis.winner_table import table_of
    from farm.render import best, exports
    from farm.render.screen import Screen
    from farm.results.reading import parameter_order

    opened = result_files.open_files(files, **filters)
    contests = contests_of(opened)
    contests, compromises = with_few_configs(contests, most) if most else (contests, [])
    order = parameter_order(file.table for file in opened)
    if output_format == "text":
        screen = Screen.standard_output()
        screen.print(best.text_lines(screen, contests, order))
    elif output_format == "triton":
        click.echo("\n".join(best.triton_lines(contests, order)))
    else:
        if output_format == "table":
            click.echo((table := table_of(contests, opened)).as_json())
            if not all(card.code_hashes for card in table.cards.values()):
                notify("These rows do not say what code was tuned, so farm.tuned will not notice when it changes.")
        else:
            click.echo(exports.as_json(list(best.winner_records(contests))))
        for loss in best.losses(contests, order):
            notify(loss)
    for compromise in compromises:
        click.echo(best.compromise_line(compromise, order), err=output_format != "text")
