"""Small checkpoints with random weights, one per family, built without the network."""

import re
import string
from collections import Counter

import torch
import transformers as t
from tokenizers.pre_tokenizers import ByteLevel

from attnwh.ingest.corpus.reading import DEMO

LAYERS, HEADS, WIDTH, MAX_TOKENS = 3, 4, 32, 128
LETTERS = string.ascii_letters + string.digits + string.punctuation + "éê"
_TEXT = " ".join(re.findall(r"# text = (.*)", DEMO.read_text(encoding="utf-8")))
COMMON_WORDS = [word for word, _ in Counter(re.findall("[A-Za-z]{2,}", _TEXT)).most_common(150)]
_ENDINGS = ["ing", "er", "ed", "es", "th", "on", "an", "in", "re", "st", "'t", "'s", '."', "n't"]


def _numbered(tokens):
    return {token: id for id, token in enumerate(dict.fromkeys(tokens))}


def wordpiece(cls=t.BertTokenizer, **settings):
    pieces = [*LETTERS, *COMMON_WORDS, *(f"##{piece}" for piece in [*LETTERS, *_ENDINGS])]
    vocab = _numbered(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *pieces])
    return cls(vocab=vocab, **{"do_lower_case": False} | settings)


def byte_level(cls, specials):
    words = [*_ENDINGS, *(f"Ġ{word}" for word in COMMON_WORDS)]
    merges = list(dict.fromkeys((word[:n], word[n]) for word in words for n in range(1, len(word))))
    return cls(vocab=_numbered([*specials, *sorted(ByteLevel.alphabet()), *map("".join, merges)]), merges=merges)


def sentencepiece(cls, specials, **settings):
    pieces = dict.fromkeys(["▁", *LETTERS, *_ENDINGS, *(f"▁{word}" for word in COMMON_WORDS)])
    return cls(vocab=[*((token, 0.0) for token in specials), *((piece, -3.0) for piece in pieces)], **settings)


_BERT = {"hidden_size": WIDTH, "num_hidden_layers": LAYERS, "num_attention_heads": HEADS, "intermediate_size": 48}
_ROBERTA = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
_XLNET = ["<unk>", "<s>", "</s>", "<cls>", "<sep>", "<pad>", "<mask>", "<eod>", "<eop>"]
_GPT = {"bos_token_id": 0, "eos_token_id": 0}
CHAT_TEMPLATE = (
    "{% for m in messages %}<|endoftext|>{{ m.role }}: {{ m.content | trim }}\n{% endfor %}"
    "{% if add_generation_prompt %}<|endoftext|>assistant:{% endif %}"
)
FAMILIES = {
    "bert": (wordpiece, t.BertConfig, _BERT | {"max_position_embeddings": MAX_TOKENS}),
    "distilbert": (
        lambda: wordpiece(t.DistilBertTokenizer),
        t.DistilBertConfig,
        {"dim": WIDTH, "n_layers": LAYERS, "n_heads": HEADS, "hidden_dim": 48, "max_position_embeddings": MAX_TOKENS},
    ),
    "roberta": (
        lambda: byte_level(t.RobertaTokenizer, _ROBERTA),
        t.RobertaConfig,
        _BERT | {"max_position_embeddings": MAX_TOKENS + 2, "type_vocab_size": 1},
    ),
    "xlm-roberta": (
        lambda: sentencepiece(t.XLMRobertaTokenizer, _ROBERTA),
        t.XLMRobertaConfig,
        _BERT | {"max_position_embeddings": MAX_TOKENS + 2, "type_vocab_size": 1},
    ),
    "xlnet": (
        lambda: sentencepiece(t.XLNetTokenizer, _XLNET),
        t.XLNetConfig,
        {"d_model": WIDTH, "n_layer": LAYERS, "n_head": HEADS, "d_inner": 48, "d_head": WIDTH // HEADS},
    ),
    "gpt2": (
        lambda: byte_level(t.GPT2Tokenizer, ["<|endoftext|>"]),
        t.GPT2Config,
        _GPT | {"n_embd": WIDTH, "n_layer": LAYERS, "n_head": HEADS, "n_positions": MAX_TOKENS},
    ),
    "llama": (
        lambda: byte_level(t.GPT2Tokenizer, ["<|endoftext|>"]),
        t.LlamaConfig,
        _BERT | _GPT | {"num_key_value_heads": 2, "max_position_embeddings": 2 * MAX_TOKENS},
    ),
    "t5": (
        lambda: sentencepiece(t.T5Tokenizer, ["<pad>", "</s>", "<unk>"], extra_ids=0),
        t.T5Config,
        {"d_model": WIDTH, "num_layers": LAYERS, "num_heads": HEADS, "d_kv": 6, "d_ff": 48},
    ),
    "generic": (wordpiece, t.AlbertConfig, _BERT | {"embedding_size": 16, "max_position_embeddings": MAX_TOKENS}),
}


def save(family, folder, auto=None, seed=0, **changes):
    """Weights are large enough for attention to be peaked, so that a wrong cell shows."""
    make_tokenizer, config_class, settings = FAMILIES[family]
    tokenizer = make_tokenizer()
    if "id2label" in changes:  # given as pairs, which a cache can hash
        changes["id2label"] = dict(changes["id2label"])
    config = config_class(**settings | {"vocab_size": len(tokenizer), "initializer_range": 0.25} | changes)
    torch.manual_seed(seed)
    auto = auto or (t.AutoModelForCausalLM if family in ("gpt2", "llama") else t.AutoModel)
    auto.from_config(config).save_pretrained(folder)
    if family == "llama":
        tokenizer.chat_template = CHAT_TEMPLATE
    tokenizer.save_pretrained(folder)
    return folder
