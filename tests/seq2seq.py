"""Small encoder-decoders with tokenizers of their own kinds, and what plain transformers makes of one pair."""

import json
import warnings
from functools import cache
from itertools import islice

import numpy as np
import reference
import sentencepiece
import tiny
import torch
import transformers as t
from more_itertools import chunked

from attnwh.ingest.corpus.reading import DEMO

LAYERS, HEADS = 2, 4  # of the decoder. The encoder has more layers and fewer heads
TEXTS = [comments["text"] for comments, _ in reference.treebank(DEMO)]
_BART = {
    **{"d_model": 32, "encoder_layers": 3, "encoder_attention_heads": 2, "encoder_ffn_dim": 48, "init_std": 0.3},
    **{"decoder_layers": LAYERS, "decoder_attention_heads": HEADS, "decoder_ffn_dim": 48},
    **{"max_position_embeddings": 256, "forced_eos_token_id": None},
}
_T5 = {"d_model": 32, "num_layers": 3, "num_decoder_layers": LAYERS, "num_heads": HEADS, "d_kv": 6, "d_ff": 48}
_EXPERTS = {
    "switch_transformers": {"num_experts": 2, "num_sparse_encoder_layers": 1, "num_sparse_decoder_layers": 2},
    "nllb-moe": {"num_experts": 4, "encoder_sparse_step": 1, "decoder_sparse_step": 1},
}
LIKE_T5 = ("t5", "longt5", "switch_transformers")
SPECIALS = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
LANGUAGES = {"m2m_100": ("de", "fr"), "mbart": ("de_DE", "fr_XX")}


def _pieces(folder, name, texts):
    path = str(folder / name)
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(texts), model_prefix=path, vocab_size=200, minloglevel=2
    )
    return f"{path}.model", sentencepiece.SentencePieceProcessor(f"{path}.model").id_to_piece(list(range(200)))


def _tokenizer(family, folder):
    if family in LIKE_T5:
        return tiny.sentencepiece(t.T5Tokenizer, ["<pad>", "</s>", "<unk>"], extra_ids=0)
    if family in ("bart", "mvp", "nllb-moe", "fsmt"):
        return tiny.byte_level(t.BartTokenizer, SPECIALS)
    if family == "mbart":
        return tiny.sentencepiece(t.MBartTokenizer, SPECIALS[:4])
    (source, first), (target, second) = _pieces(folder, "a", TEXTS[::2]), _pieces(folder, "b", TEXTS[1::2])
    (vocab := folder / "pieces.json").write_text(json.dumps(tiny._numbered([*SPECIALS[:4], *first, *second])))
    with warnings.catch_warnings(action="ignore"):  # that sacremoses is recommended
        return t.MarianTokenizer(source, target, vocab) if family == "marian" else t.M2M100Tokenizer(vocab, source)


def save(family, folder, **settings):
    folder.mkdir(parents=True)
    tokenizer = _tokenizer(family, folder)
    ids = {f"{name}_token_id": getattr(tokenizer, f"{name}_token_id") for name in ("pad", "eos")}
    start = ids["pad_token_id" if family in (*LIKE_T5, "marian") else "eos_token_id"]
    size = max([*tokenizer.get_vocab().values(), *getattr(tokenizer, "lang_token_to_id", {}).values()]) + 1
    own = (_T5 if family in LIKE_T5 else _BART) | ids | {"vocab_size": size, "decoder_start_token_id": start}
    own |= _EXPERTS.get(family, {}) | settings
    if family == "fsmt":  # which has a vocabulary for each language
        own |= {"src_vocab_size": size, "tgt_vocab_size": size}
    torch.manual_seed(0)
    model = t.AutoModelForSeq2SeqLM.from_config(t.CONFIG_MAPPING[family](**own))
    for name, weight in [*model.named_parameters(), *model.named_buffers()]:
        if name.endswith(("final_logits_bias", "Attention.q.weight")):  # so that the first counts, and T5 is peaked
            weight.data.normal_(0, 0.2)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


@cache
def load(folder):
    languages = dict(zip(("src_lang", "tgt_lang"), LANGUAGES.get(folder.name, ()), strict=False))
    with warnings.catch_warnings(action="ignore"):
        tokenizer = t.AutoTokenizer.from_pretrained(folder, **languages)
    return t.AutoModelForSeq2SeqLM.from_pretrained(folder, attn_implementation="eager").eval(), tokenizer


def forced(folder, source, target):
    """The model's output, with its loss, as it is in training; and its input."""
    model, tokenizer = load(folder)
    given = tokenizer(source, text_target=target, return_tensors="pt", return_token_type_ids=False)
    with torch.no_grad():
        return model(**given, output_attentions=True), given


def sentences(folder, stack, count, prefix):
    """The demo corpus's first pairs, fed as words to a T5, as `reference.Sentence`s."""
    (_, tokenizer), found = load(folder), []
    for seq, ((comments, source), (_, target)) in enumerate(islice(chunked(reference.treebank(DEMO), 2), count)):
        output, _ = forced(folder, " ".join([prefix, *(row[1] for row in source)]), " ".join(row[1] for row in target))
        opening = [(form, "prefix") for form in tokenizer.tokenize(prefix)]
        before = [*opening, *source, ("</s>", "eos")] if stack == "cross" else []
        every, start = [*before, ("<pad>", "bos"), *target], len(before)
        sizes = [1 if len(row) == 2 else len(tokenizer.tokenize(row[1])) for row in every]
        own = torch.cat(output.cross_attentions if before else output.decoder_attentions).double().numpy()
        tokens = np.zeros((LAYERS, HEADS, sum(sizes), sum(sizes)))
        tokens[:, :, -own.shape[2] :, : own.shape[3]] = own
        seen, shares = tokens.sum(1, keepdims=True) > 0, [{i: 1} for i, size in enumerate(sizes) for _ in range(size)]
        even = seen / seen.sum(3, keepdims=True).clip(1)
        found.append(
            reference.Sentence(
                seq,
                comments["doc"],
                None,
                [row[len(row) > 2] for row in every],
                [row[1] if len(row) == 2 else None for row in every],
                [row[3] if len(row) > 2 else None for row in every],
                [row[7] if len(row) > 2 else None for row in every],
                [(int(row[6]) or None) if len(row) > 2 and not before else None for row in every],
                not before,
                reference.pool(tokens, shares, len(every)),
                reference.pool(even, shares, len(every))[:, 0],
                last=len(every) - start,
            )
        )
    return found
