import math
from typing import Any, NamedTuple

import click

from updater.cli.options import category_option, connected, json_option, print_json, where_option
from updater.inference.experiments.planned import Design
from updater_client import Client

POSITIVE = click.FloatRange(0, 1e100, min_open=True)
SHARE = click.FloatRange(0, 1, min_open=True, max_open=True)


class Baseline(NamedTuple):
    """The metric as it is without the change, for each of `units`."""

    mean: float
    sd: float
    units: str = "users"


@click.command("plan")
@click.argument("stream", required=False)
@click.option("--effect", type=click.FloatRange(1e-6, 1e6), required=True, help="The least lift worth finding: 0.05.")
@click.option("--rate", type=SHARE, help="The share of users who convert.")
@click.option("--mean", type=float, help="The mean for each user, counting those with nothing.")
@click.option("--sd", type=POSITIVE, help="The standard deviation that goes with --mean.")
@click.option("--arms", type=click.IntRange(min=2), default=2, show_default=True, help="With the control.")
@click.option("--per-day", type=POSITIVE, help="New users a day, over all arms.")
@click.option("--power", type=click.FloatRange(0.5, 1, max_open=True), default=0.8, show_default=True)
@click.option("--alpha", type=click.FloatRange(0, 0.5, min_open=True, max_open=True), default=0.05, show_default=True)
@where_option
@category_option
@json_option
@connected
def command(client: Client, stream: str | None, arms: int, per_day: float | None, as_json: bool, **given: Any) -> None:
    """Say how many users and days a test needs, from your figures or from those of the live STREAM.

    \b
    updater plan --rate 0.1 --effect 0.05 --per-day 20000
    updater plan --mean 2.4 --sd 11 --effect 0.05 --arms 3
    updater plan checkout --where variant=A --effect 0.05
    """
    named = [name for name in ("rate", "mean", "sd") if given[name] is not None]
    if named not in ([[]] if stream else [["rate"], ["mean", "sd"]]):
        raise click.UsageError("give either --rate, or --mean and --sd, or the name of a live stream")
    if not all(math.isfinite(value) for value in [per_day, *given.values()] if isinstance(value, float)):
        raise click.UsageError("every figure must be a finite number")
    if stream:
        baseline = _of_stream(client, stream, given["where"], given["category"])
    else:
        baseline = _of_rate(given["rate"]) if given["rate"] else Baseline(given["mean"], given["sd"])
    if abs(baseline.mean) <= 1e-9 * baseline.sd or not baseline.sd:
        raise click.UsageError("a relative lift needs values that vary, and whose mean is not zero")

    design = Design(given["effect"], given["power"], given["alpha"] / (arms - 1))
    # With n in each arm the difference has a variance of 2 sd² / n, and information is mean² over that.
    planned = 2 * design.information * (baseline.sd / baseline.mean) ** 2
    sizes = {"planned": planned, "average": planned * design.mean_progress()}
    plan = baseline._asdict() | {name: _size(each, arms, per_day) for name, each in sizes.items()}
    if as_json:
        print_json(plan)
        return
    click.echo(
        f"To find a lift of {100 * design.effect:g}% on a mean of {baseline.mean:.4g} (sd {baseline.sd:.4g}), "
        f"with {100 * design.power:g}% power and {100 * given['alpha']:g}% risk of a false winner:"
    )
    click.echo(f"  the test ends at {_in_words(plan['planned'], baseline.units)}")
    click.echo(f"  such a lift ends it on average at {_in_words(plan['average'], baseline.units)}")


def _of_rate(rate: float, units: str = "users") -> Baseline:
    return Baseline(rate, math.sqrt(rate * (1 - rate)), units)


def _of_stream(client: Client, stream: str, where: dict[str, list[str]] | None, category: str | None) -> Baseline:
    rows = client.summary(stream, by=[], where=where)
    if not rows or rows[0]["n"] < 2:
        raise click.ClickException(f"{stream} has too little data; give --rate, or --mean and --sd")
    [row] = rows
    settings = client.request({"op": "describe"})["streams"][stream]
    match settings["family"]:
        case "bernoulli":
            return _of_rate(row["total"] / row["n"], "users" if settings["unit"] else "trials")
        case "categorical":
            if category not in row["total"]:
                raise click.UsageError(f"give --category, as one of {', '.join(row['total'])}")
            return _of_rate(row["total"][category] / row["n"], "events")
        case "poisson":
            mean = row["total"] / row["n"]
            return Baseline(mean, math.sqrt(mean * max(row["dispersion"] or 1, 1)), "units of exposure")
        case "normal" | "histogram" if "rate" in (posterior := row["posterior"] or {}):
            return Baseline(row["total"] / row["n"], math.sqrt(posterior["rate"] / posterior["shape"]), "values")
    raise click.UsageError(f"{stream} does not say how its values scatter; give --mean and --sd")


def _size(each: float, arms: int, per_day: float | None) -> dict[str, Any]:
    whole = math.ceil(each)
    return {"each_arm": whole, "total": whole * arms, "days": whole * arms / per_day if per_day else None}


def _in_words(size: dict[str, Any], units: str) -> str:
    days = "" if size["days"] is None else f", in {size['days']:,.1f} days"
    return f"{size['each_arm']:,} {units} an arm, {size['total']:,} in all{days}"
