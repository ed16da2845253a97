"""Fine-tuning without losing what the model already does well."""

from nullarm.protect.attaching import attach
from nullarm.protect.evaluation import Comparison, evaluate
from nullarm.protect.masks import Scores
from nullarm.protect.options import Options
from nullarm.protect.scoring import score
from nullarm.protect.training import Trained, train

__all__ = ["Comparison", "Options", "Scores", "Trained", "attach", "evaluate", "score", "train"]
