"""One reader for each layout, and the choice between them."""

from pathlib import Path

from semifed.core.errors import SemifedError, unknown
from semifed.data.catalogue import Catalogue, ReadOptions
from semifed.data.readers.in_memory import InMemory, read_in_memory
from semifed.data.readers.named import NAMED_SETS


def read_data(data: str | InMemory, options: ReadOptions) -> Catalogue:
    """The catalogue of a known name or a path. `./cifar10` is a path, and `cifar10` a name."""
    if not isinstance(data, str):
        return read_in_memory(data, options)
    if data in NAMED_SETS:
        return NAMED_SETS[data]()
    path = Path(data).expanduser().absolute()
    if not path.exists():
        if Path(data).name == data and not path.suffix:
            raise SemifedError(
                f"There is no folder '{data}' here. {unknown('data set', data, NAMED_SETS)}"
            )
        raise SemifedError(f"There is no file or folder '{path}'. Check the path.")
    from semifed.data.readers.parquet import read_parquet

    return read_parquet(path, sorted(path.rglob("*.parquet")) if path.is_dir() else [path], options)
