"""A tiny base with a tokenizer that knows the board's words, and our design trained on it."""

import transformers
from lm import tiny
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

from nullarm.executor import make_board
from nullarm.executor.compiling import train_compiler
from nullarm.executor.options import CompilerOptions, ExecutorOptions
from nullarm.executor.stored import Base
from nullarm.executor.training import train_executor

COMPILER = {
    "steps": 500,
    "batch_size": 16,
    "width": 48,
    "layers": 6,
    "lr": 8e-3,
    "rows": 1024,
    "trial_rows": 128,
}
CELL = ExecutorOptions(steps=300)


def base(folder, **changes):
    core = Tokenizer(models.BPE())
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = decoders.ByteLevel()
    texts = [row.text.lower() for row in make_board(2, 2000, 0, "train")]
    spaced = [" " + "".join(c if c.isalnum() or c == " " else f" {c} " for c in text) for text in texts]
    trainer = trainers.BpeTrainer(
        vocab_size=640, initial_alphabet=pre_tokenizers.ByteLevel.alphabet(), show_progress=False
    )
    core.train_from_iterator(spaced, trainer)
    transformers.PreTrainedTokenizerFast(tokenizer_object=core).save_pretrained(folder)
    tiny.model("gpt_neox", vocab_size=640, **changes).save_pretrained(folder)
    return folder


def compiled(base, folder):
    train_compiler(Base.named(base), folder, CompilerOptions(**COMPILER))
    return folder


def trained(compiled, folder):
    train_executor(compiled, folder, CELL)
    return folder
