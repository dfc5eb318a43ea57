import math
from collections.abc import Callable
from typing import Any

import click

from updater.cli.options import category_option, connected, json_option, print_json, span_options, where_option
from updater_client import Client


@click.command("ask")
@click.argument("stream")
@click.argument("question", type=click.Choice(["probability", "predict", "density", "expect", "sample"]))
@click.argument("argument", required=False)
@click.option("--below", type=float)
@click.option("--above", type=float)
@click.option("--seed", type=click.IntRange(min=0))
@where_option
@span_options
@category_option
@json_option
@connected
def command(client: Client, stream: str, question: str, argument: str | None, as_json: bool, **given: Any) -> None:
    """Ask a question of STREAM's posterior, pooling the keys that --where picks.

    \b
    updater ask checkout probability --below 0.5 --where variant=A
    updater ask checkout predict 10
    updater ask checkout density
    updater ask checkout expect "1 / (1 + x)"
    updater ask checkout sample 1000 --seed 1
    """
    picks = {name: given[name] for name in ("where", "category", "since", "until")}
    match question:
        case "probability":
            answer = client.probability(stream, given["below"], given["above"], **picks)
        case "predict":
            size = click.FLOAT(argument or 1)
            answer = client.predict(stream, int(size) if size.is_integer() and abs(size) < 2**53 else size, **picks)
        case "sample":
            answer = client.sample(stream, click.INT(argument or 1), given["seed"], **picks)
        case "density":
            answer = client.density(stream, **picks)
        case _:
            answer = client.expect(stream, _function(argument or "x"), **picks)
    if as_json:
        print_json(answer)
    elif isinstance(answer, dict) and "x" in answer:
        click.echo("\n".join(f"{x}\t{height}" for x, height in zip(answer["x"], answer["density"], strict=True)))
    elif isinstance(answer, dict):
        click.echo("\n".join(f"{name}\t{value}" for name, value in answer.items()))
    else:
        click.echo("\n".join(map(str, answer if isinstance(answer, list) else [answer])))


def _function(expression: str) -> Callable[[Any], Any]:
    """The caller's own Python, run in the caller's own process. The daemon never sees it."""

    def function(x: Any) -> Any:
        try:
            return float(eval(expression, vars(math) | {"x": x}))
        except Exception as error:
            raise click.UsageError(f"cannot work out {expression!r} at x = {x}: {error}") from None

    return function
