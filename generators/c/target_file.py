"""Reads a TOML file that describes a user's own chip."""

from __future__ import annotations

import math
import tomllib
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from attrs import evolve, fields_dict

from graphrewrite.core.errors import RequestError, located, unknown
from graphrewrite.core.sizes import parse_size
from graphrewrite.core.target import TARGETS, Target
from graphrewrite.generators.c.cluster.pulp import PulpTarget
from graphrewrite.generators.c.cluster.target import ClusterTarget
from graphrewrite.generators.c.flash import Flash
from graphrewrite.generators.c.running.platforms import HOST
from graphrewrite.generators.c.target import ProcessorTarget

_LARGEST_FILE = 64 * 1024
_LARGEST_NUMBER = 2**31 - 1


def _text(setting: object) -> str:
    if not isinstance(setting, str):
        raise RequestError("it must be text in quotes")
    return setting


def _number(setting: object) -> float:
    if isinstance(setting, str):
        raise RequestError("it must be a number, with no quotes")
    if isinstance(setting, bool) or not isinstance(setting, int | float) or not 0 <= setting <= _LARGEST_NUMBER:
        raise RequestError(f"it must be a number from 0 to {_LARGEST_NUMBER}")
    return setting


def _rate(setting: object) -> float:
    if (rate := _number(setting)) < 1e-6:
        raise RequestError("it must be above 0")
    return rate


def _count(setting: object) -> int:
    if (count := _rate(setting)) != math.floor(count):
        raise RequestError("it must be a whole number")
    return int(count)


def _whole(setting: object) -> int:
    return 0 if _number(setting) == 0 else _count(setting)


def _cache(setting: object) -> int:
    return _whole(parse_size(setting) if isinstance(setting, str) else setting)


def _line(setting: object) -> int:
    if (line := _size(setting)) not in (4, 8, 16, 32, 64, 128):
        raise RequestError("it must be a power of two from 4 to 128")
    return line


def _size(setting: object) -> int:
    return _count(parse_size(setting) if isinstance(setting, str) else setting)


def _sizes(setting: object) -> int | tuple[int, ...]:
    listed = setting.split(",") if isinstance(setting, str) else setting
    return tuple(map(_size, listed)) if isinstance(listed, list) and listed else _size(setting)


_KEYS: Mapping[str, tuple[str, Callable[[object], Any]]] = {
    "name": ("name", _text),
    "blocks": ("blocks", _text),
    "ram": ("ram", _sizes),
    "flash": ("flash", _size),
    "flash_timing.wait_states": ("wait_states", _whole),
    "flash_timing.line": ("line", _line),
    "flash_timing.code_cache": ("code_cache", _cache),
    "flash_timing.data_cache": ("data_cache", _cache),
    "cluster.cores": ("cores", _count),
    "cluster.l1": ("l1", _size),
    "cluster.fork_cycles": ("fork_cycles", _number),
    "cluster.cycles_per_instruction": ("cycles_per_instruction", _rate),
    "dma.setup_cycles": ("dma_setup_cycles", _number),
    "dma.line_cycles": ("dma_line_cycles", _number),
    "dma.bytes_per_cycle": ("dma_bytes_per_cycle", _rate),
    "external.bytes_per_cycle": ("external_bytes_per_cycle", _rate),
}
"""What each key sets, and how it is checked."""
_TABLES = {key.split(".")[0] for key in _KEYS if "." in key}
_CLUSTER_TABLES = _TABLES - {"flash_timing", "external"}


def read_target_file(path: Path) -> Target:
    """A cluster if the file has any of a cluster's tables or PULP's blocks, and otherwise a single processor."""
    with located(path):
        document = _document(path)
        if not document:
            raise RequestError("it has no settings")
        settings = dict(_settings(document))
        name, ram = settings.pop("name", path.stem), settings.pop("ram", None)
        model = TARGETS.find(settings.pop("blocks", "generic"))
        if not isinstance(model, ProcessorTarget):
            raise RequestError(f"blocks: {model.name} is not a processor")
        tables = {key.lower() for key in document}
        on_cluster = isinstance(model, PulpTarget) or not tables.isdisjoint(_CLUSTER_TABLES)
        if on_cluster and not tables.isdisjoint({"flash", "flash_timing"}):
            raise RequestError("flash and flash_timing are for a single processor, and this is a cluster")
    flash = evolve(model.cpu.flash, **{key: settings.pop(key) for key in fields_dict(Flash) if key in settings})
    cpu = evolve(model.cpu.with_flash(flash), name=name)
    if not on_cluster:
        return ProcessorTarget(name, cpu, ram, settings.get("flash"), "external" in tables)
    if cpu.platform.board:  # The ports are for this computer, where microkernels fall back on their portable twins.
        cpu = evolve(cpu, platform=HOST, flash=Flash())
    kind = PulpTarget if isinstance(model, PulpTarget) else ClusterTarget
    return kind(name, cpu, ram, evolve(kind.default_chip, external_weights="external" in tables, **settings))


def _document(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size > _LARGEST_FILE:
            raise RequestError(f"it is past the limit of {_LARGEST_FILE} bytes for a target file")
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise RequestError("it is not UTF-8 text") from None
    except OSError as error:
        raise RequestError(str(error.strerror)) from None
    except (ValueError, RecursionError) as error:
        raise RequestError(f"it is not valid TOML: {error}") from None


def _settings(document: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for outer, content in document.items():
        is_table = isinstance(content, dict) and outer.lower() in _TABLES
        entries = {f"{outer}.{inner}": each for inner, each in content.items()} if is_table else {outer: content}
        for key, setting in entries.items():
            if key.lower() not in _KEYS:
                raise unknown("setting", key, _KEYS)
            field, check = _KEYS[key.lower()]
            with located(key):
                yield field, check(setting)
