"""What the methods share: loading, corpora, packing, token log-probabilities and one training loop."""

from nullarm.lm.checkpoint import Checkpoint
from nullarm.lm.config import Config
from nullarm.lm.corpus import Row, Source, read
from nullarm.lm.encoding import Encoding, digest, encode, render
from nullarm.lm.loading import Compute, load, save
from nullarm.lm.loop import Progress, Training, backward_nll, draw, fit
from nullarm.lm.model import LanguageModel
from nullarm.lm.packing import IGNORED, Example

__all__ = [
    "IGNORED",
    "Checkpoint",
    "Compute",
    "Config",
    "Encoding",
    "Example",
    "LanguageModel",
    "Progress",
    "Row",
    "Source",
    "Training",
    "backward_nll",
    "digest",
    "draw",
    "encode",
    "fit",
    "load",
    "read",
    "render",
    "save",
]
