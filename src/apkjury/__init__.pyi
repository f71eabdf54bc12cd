from .errors import UserError as UserError
from .tables.table import Table as Table

__version__: str
