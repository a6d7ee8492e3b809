"""The server as a process: its loop, signals and log."""

import asyncio
import gc
import logging
import signal
import sys
from collections.abc import Callable
from contextlib import AsyncExitStack

from hotkv.errors import HotKVError
from hotkv.server import machine
from hotkv.server.garbage import Collector
from hotkv.server.server import Server
from hotkv.settings import Settings
from hotkv.version import __version__

log = logging.getLogger("hotkv")


def run(read_settings: Callable[[], Settings]) -> None:
    settings = read_settings()
    handler = logging.StreamHandler(sys.stdout)
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    machine.tune_process()
    if sys.platform == "win32":
        asyncio.run(_serve(settings, read_settings))
    else:
        import uvloop

        uvloop.run(_serve(settings, read_settings))


async def _serve(settings: Settings, read_settings: Callable[[], Settings]) -> None:
    server = Server(settings)
    # Loading makes millions of objects and no garbage.
    gc.disable()
    await server.start()
    server.engine.warm_up(server.clock.wall_ms())
    Collector()
    async with AsyncExitStack() as running:
        running.push_async_callback(server.stop)
        _handle_signals(server, read_settings)
        if settings.http_port is not None:
            from hotkv.web import serving

            http_port = await running.enter_async_context(serving(server))
            scheme = "https" if settings.tls_cert else "http"
            log.info("The dashboard is at %s://%s:%d/", scheme, settings.bind, http_port)
        log.info("Data is %s", "in memory only" if settings.memory else f"in {server.store.database}")
        log.info("HotKV %s is ready on %s:%d", __version__, settings.bind, server.port)
        await server.stopping.wait()
    log.info("Stopped")


def _handle_signals(server: Server, read_settings: Callable[[], Settings]) -> None:
    def reload_users() -> None:
        try:
            server.reload_users(read_settings())
        except HotKVError as error:
            log.error("Users stay as they were: %s", error)
        else:
            log.info("Users reloaded")

    if sys.platform != "win32":
        loop = asyncio.get_running_loop()
        loop.add_signal_handler(signal.SIGTERM, server.stopping.set)
        loop.add_signal_handler(signal.SIGINT, server.stopping.set)
        loop.add_signal_handler(signal.SIGHUP, reload_users)
