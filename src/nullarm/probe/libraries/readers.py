"""Libraries that read a file without Python's `open`, or that serve it from a cache."""

import functools
from collections.abc import Callable
from typing import Any

from ..patching import Attach, after

_NATIVE = {
    "safetensors": ["safe_open"],
    "safetensors.torch": ["load_file"],
    "safetensors.numpy": ["load_file"],
    "pyarrow": ["memory_map"],
    "pyarrow.csv": ["read_csv", "open_csv"],
    "pyarrow.json": ["read_json"],
    "pyarrow.feather": ["read_table"],
    "pyarrow.parquet": ["read_table"],
    "pyarrow.dataset": ["dataset"],
    "sqlite3": ["connect"],
}


def table(read: Callable[[Any], None]) -> dict[str, Attach]:
    def first_argument(*args: Any, **kwargs: Any) -> None:
        paths = args[0] if args else next(iter(kwargs.values()))
        for path in paths if isinstance(paths, list) else [paths]:
            read(path)

    def functions(names: list[str], module: Any) -> None:
        for name in names:
            after(module, name, first_argument)

    def data_files(builder: Any, *args: Any, **kwargs: Any) -> None:
        for paths in (builder.config.data_files or {}).values():
            first_argument(list(paths))

    return {
        **{module: functools.partial(functions, names) for module, names in _NATIVE.items()},
        "datasets.builder": lambda module: after(module.DatasetBuilder, "__init__", data_files),
        "pyarrow.parquet.core": lambda module: after(
            module.ParquetFile, "__init__", lambda file, source, *args, **kwargs: read(source)
        ),
    }
