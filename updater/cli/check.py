from pathlib import Path

import click

from updater.cli.learned import explain_learned
from updater.cli.memory import forecast, forecast_lines
from updater.cli.options import json_option, key_options, print_json
from updater.config import load_config
from updater.sockets.access import Access


@click.command("check")
@click.argument("config", type=click.Path(path_type=Path))
@json_option
@key_options
def command(config: Path, as_json: bool, key: str | None, server_key: str | None) -> None:
    """Report every fault in CONFIG, and say what each prior means and where the memory goes.

    For a prior that is learned, the daemon that runs CONFIG is asked what it is now.
    """
    settings = load_config(config)
    Access(settings.access)
    priors = {name: stream.make_prior().explain(stream.level) for name, stream in settings.streams.items()}
    priors |= explain_learned(settings, priors, key, server_key)
    memory = forecast(settings)
    if as_json:
        monitors = {"experiments": list(settings.experiments), "alerts": list(settings.alerts)}
        print_json({"priors": priors, **monitors, "memory": memory})
        return
    for name, source in settings.inputs.items():
        click.echo(f"{name}: {source.kind} input")
    for name, stream in settings.streams.items():
        click.echo(f"{name}: {stream.family}" + (f", for each {' and '.join(stream.labels)}" if stream.labels else ""))
        for line in priors[name]:
            click.echo(f"  {line}")
    for name, test in settings.experiments.items():
        decides = f"{test.goal} {test.primary}" if test.primary else test.goal
        click.echo(f"{name}: experiment on {test.stream} by {test.arm}; {decides} is better")
        for own, metric in test.metrics.items():
            guardrail = f", which may be {100 * metric.guardrail:g}% worse" if metric.guardrail else ""
            click.echo(f"  {own}: {metric.measure} of {metric.stream}{guardrail}")
    for name, alert in settings.alerts.items():
        click.echo(f"{name}: {alert.kinds[0]} alert on {alert.stream}")
    for line in forecast_lines(memory):
        click.echo(line)
    click.echo(f"{config} is valid")
