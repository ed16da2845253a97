"""A model of a well-known shape with random weights, to time where the real weights are not at hand.

python benchmarks/shaped.py 1b OUT --tokenizer HuggingFaceTB/SmolLM2-135M-Instruct
"""

import argparse

import torch
import transformers

FIELDS = "vocab_size hidden_size intermediate_size num_hidden_layers num_attention_heads num_key_value_heads"
SHAPES = {
    "135m": (49152, 576, 1536, 30, 9, 3),  # SmolLM2-135M
    "1b": (128256, 2048, 8192, 16, 32, 8),  # Llama 3.2 1B
    "7b": (49152, 4096, 11008, 32, 32, 32),  # Llama 2 7B, with the vocabulary that this tokenizer needs
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("shape", choices=SHAPES)
    parser.add_argument("out")
    parser.add_argument("--tokenizer", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    args = parser.parse_args()
    sizes = dict(zip(FIELDS.split(), SHAPES[args.shape], strict=True))
    config = transformers.LlamaConfig(**sizes, tie_word_embeddings=args.shape != "7b")
    torch.manual_seed(0)
    with torch.device("cuda" if torch.cuda.is_available() else "cpu"):
        transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(args.out)
    transformers.AutoTokenizer.from_pretrained(args.tokenizer).save_pretrained(args.out)
