"""Loading the tables of a study, each on its own."""

from collections.abc import Sequence

from apkjury.errors import require
from apkjury.progress import Progress
from apkjury.tables.load import TableLike
from apkjury.tables.table import Table
from apkjury.training.settings import Settings


def load_each(
    data: Sequence[TableLike], settings: Settings, progress: Progress
) -> dict[str, Table]:
    """Each table by its name. All are read before any work, so that a bad one fails early."""
    loaded = [settings.load(item, progress=progress) for item in data]
    tables = {" + ".join(source.name for source in table.sources): table for table in loaded}
    require(len(tables) == len(loaded), "Two of the tables have the same name.")
    return tables
