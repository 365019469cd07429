from . import data as data
from . import evaluation as evaluation
from . import methods as methods
from . import models as models
from . import ops as ops
from .data import load as load
from .data import pack as pack
from .diagnostics import bench as bench
from .diagnostics import demo as demo
from .diagnostics import doctor as doctor
from .evaluation import compare as compare
from .evaluation import evaluate as evaluate
from .evaluation import sweep as sweep
from .features import Cache as Cache
from .gallery import Gallery as Gallery
from .gallery import enroll as enroll
from .gallery import identify as identify
from .reports.preview import preview as preview
from .runtime.errors import GaitError as GaitError
from .runtime.memory import memory_budget as memory_budget
from .runtime.ranks import distributed as distributed
from .training import Model as Model
from .training import extract as extract
from .training import train as train

__version__: str
