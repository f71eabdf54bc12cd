from .detector.detector import Detector as Detector
from .detector.file import load_detector as load_detector
from .errors import UserError as UserError
from .federation.simulation import simulate as simulate
from .federation.strategies.base import Merged as Merged
from .federation.strategies.base import Round as Round
from .federation.strategies.base import Strategy as Strategy
from .tables.align import line_up as line_up
from .tables.download import list_datasets as list_datasets
from .tables.load import load_table as load_table
from .tables.memory import table_from as table_from
from .tables.sample import synthetic_sample as synthetic_sample
from .tables.table import Table as Table
from .tables.write import write_table as write_table
from .training.evaluate import evaluate as evaluate
from .training.evaluate import predict as predict
from .training.train import train as train
from .triage.extraction import extract as extract
from .triage.inspection import inspect as inspect
from .triage.scanning import scan as scan

__version__: str
