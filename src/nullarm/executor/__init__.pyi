from .board import make_board as make_board
from .evaluation import evaluate as evaluate
from .packet import Packet as Packet
from .rows import Row as Row
from .rows import read_board as read_board
from .rows import write_board as write_board
from .tracing import trace as trace
from .training import train as train
