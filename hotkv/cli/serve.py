"""`hotkv serve` and `hotkv backup`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

Config = Annotated[Path | None, Option("--config", envvar="HOTKV_CONFIG", help="A TOML file of settings.")]
Folder = Annotated[Path | None, Option("--dir", help="Where data is kept. Default: your user data folder.")]


def serve(
    config: Config = None,
    port: Annotated[int | None, Option(help="Default: 6379.")] = None,
    bind: Annotated[str | None, Option(help="Default: 127.0.0.1. Any other address needs a password.")] = None,
    folder: Folder = None,
    memory: Annotated[bool | None, Option("--memory", help="Keep nothing on disk.")] = None,
    durability: Annotated[
        str | None, Option(help="'always' syncs cache entries and keys before the reply too.")
    ] = None,
    maxmemory: Annotated[str | None, Option(help="Such as 512MiB or 4GB. Default: half of the machine's.")] = None,
    http_port: Annotated[int | None, Option(help="Serve the dashboard, /metrics and /healthz here.")] = None,
    tls_cert: Annotated[Path | None, Option(help="A PEM certificate chain; turns TLS on.")] = None,
    tls_key: Annotated[Path | None, Option(help="Its private key.")] = None,
) -> None:
    """Run the server. Each flag is also a HOTKV_* variable and a key in the config file."""
    from functools import partial

    from hotkv.cli.process import run
    from hotkv.settings import load_settings

    run(
        partial(
            load_settings,
            config,
            port=port,
            bind=bind,
            dir=folder,
            memory=memory,
            durability=durability,
            maxmemory=maxmemory,
            http_port=http_port,
            tls_cert=tls_cert,
            tls_key=tls_key,
        )
    )


def backup(
    file: Annotated[Path, typer.Argument(help="The copy to make.")], config: Config = None, folder: Folder = None
) -> None:
    """Copy a server's data to one file, whether or not the server is running."""
    from hotkv.settings import load_settings
    from hotkv.storage.sqlite import back_up

    back_up(load_settings(config, dir=folder).dir, file)
    typer.echo(f"Backed up to {file}")
