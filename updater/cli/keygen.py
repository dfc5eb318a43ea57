import os
import secrets
from pathlib import Path

import click
import zmq


@click.command("keygen")
@click.argument("name", default="updater")
@click.option("--token", is_flag=True, help="Write NAME.token, for HTTP, instead.")
def command(name: str, token: bool) -> None:
    """Write a CURVE key pair: NAME.key, which is secret, and NAME.pub, which the other side needs."""
    public, secret = (key.decode() for key in zmq.curve_keypair())
    files = {f"{name}.key": (f"secret {secret}", 0o600), f"{name}.pub": (f"public {public}", 0o644)}
    files = {f"{name}.token": (secrets.token_urlsafe(32), 0o600)} if token else files
    if path := next(filter(os.path.lexists, files), None):
        raise click.ClickException(f"{path} exists already, and is left as it is; choose another name")
    try:
        Path(name).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        for path, (text, mode) in files.items():
            with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "w") as file:
                print(text, file=file)
    except OSError as error:
        raise click.ClickException(f"cannot write {error.filename}: {error.strerror}") from None
    click.echo(f"wrote {' and '.join(files)}")
