"""Finds a model's files: in a folder, in the hub's local cache, or by downloading them."""

import logging
from pathlib import Path

from hotkv.embedding.failure import EmbedderError
from hotkv.errors import quoted
from hotkv.settings import EmbedderSettings

log = logging.getLogger(__name__)


def model_file(name: str, config: EmbedderSettings, file: str) -> Path:
    folder = Path(config.model).expanduser()
    if folder.is_dir():
        if not (folder / file).is_file():
            raise EmbedderError(name, f"has no {quoted(file)} in its folder: put it there, or correct `file`")
        return folder / file
    if folder.is_absolute() or config.model.startswith("."):
        raise EmbedderError(name, "names a folder that does not exist: correct `model` in the config file")
    return _from_hub(name, config, file)


def _from_hub(name: str, config: EmbedderSettings, file: str) -> Path:
    """A cached file is used without asking the hub, so a restart needs no network and never changes the model."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    try:
        cached = try_to_load_from_cache(config.model, file, revision=config.revision)
        if isinstance(cached, str):
            return Path(cached)
        log.info("Downloading %s of %s", file, config.model)
        return Path(hf_hub_download(config.model, file, revision=config.revision))
    except Exception as error:  # The hub, its HTTP client and the disk share no base class.
        raise EmbedderError(
            name,
            f"could not download {quoted(file)} of {quoted(config.model)} ({type(error).__name__}): "
            "check the name and the network, or fetch the model ahead as docs/embedders.md describes",
        ) from error
