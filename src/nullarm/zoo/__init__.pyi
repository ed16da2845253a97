from .controls import build_nulls as build_nulls
from .controls import check_nulls as check_nulls
from .decomposition import decompose as decompose
from .geometry import gram as gram
from .matrix import Gram as Gram
from .options import Options as Options
from .results import Decomposition as Decomposition
from .training import train as train
