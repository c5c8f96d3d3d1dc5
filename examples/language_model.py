"""A language model, from a mixture of two JSON Lines corpora that is tokenized and packed.

torchrun --nproc-per-node 2 examples/language_model.py data/corpus corpus.pt
"""

import ddp
import torch
from tokenizers import Tokenizer
from torch import nn

import feedline as fl

WEIGHTS = {"web": 0.7, "books": 0.3}  # shares of the documents, not of the tokens
LENGTH, BATCH, WIDTH = 32, 6, 16


def documents(files, tokenizer):
    rows = fl.Dataset.from_jsonl(files, columns=["text"]).filter(lambda row: row["text"] != "")
    return rows.map(lambda row: fl.text.tokenize(row["text"], tokenizer, append="<|endoftext|>"))


class LanguageModel(nn.Module):
    def __init__(self, vocabulary_size):
        super().__init__()
        self.tokens = nn.Embedding(vocabulary_size, WIDTH)
        self.positions = nn.Embedding(LENGTH, WIDTH)
        self.qkv = nn.Linear(WIDTH, 3 * WIDTH)
        self.head = nn.Linear(WIDTH, vocabulary_size)

    def forward(self, batch):
        tokens, segments = batch["tokens"], batch["segment_ids"]
        x = self.tokens(tokens) + self.positions(batch["positions"])
        # A row holds several documents. None may attend to another, or predict its first token.
        visible = torch.tril(segments[:, :, None] == segments[:, None, :])
        x = x + nn.functional.scaled_dot_product_attention(*self.qkv(x).chunk(3, -1), visible)
        logits = self.head(x[:, :-1]).transpose(1, 2)
        losses = nn.functional.cross_entropy(logits, tokens[:, 1:].long(), reduction="none")
        scored = (segments[:, 1:] == segments[:, :-1]) & (segments[:, 1:] > 0)  # 0 is padding
        return (losses * scored).mean(dim=1)


def prepare(folder):
    tokenizer = str(folder / "tokenizer.json")
    parts = [documents(folder / name, tokenizer).split([0.9, 0.1]) for name in WEIGHTS]
    # Each corpus repeats by itself, so the weights still hold when the smaller has been read.
    training = fl.Dataset.sample_from_datasets(
        [part.shuffle(1000).repeat() for part, _ in parts], list(WEIGHTS.values())
    )
    validation = fl.Dataset.sample_from_datasets([part for _, part in parts])
    return (
        LanguageModel(Tokenizer.from_file(tokenizer).compile().get_vocab_size()),
        training.pack(LENGTH).batch(BATCH),
        validation.pack(LENGTH).batch(BATCH),
    )


if __name__ == "__main__":
    ddp.main(prepare)
