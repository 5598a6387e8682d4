"""Train a small English Stanza pipeline, so that the tests can run Stanza without downloading its models.

Usage: python tests/stanza_pipeline.py TREEBANK FOLDER
Load it with stanza.Pipeline("en", dir=FOLDER, processors="tokenize,pos,lemma,depparse", download_method=None).
"""

import json
import os
import re
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import torch
from stanza.models import lemmatizer, mwt_expander, parser, tagger, tokenizer
from stanza.utils.datasets import prepare_tokenizer_data

PACKAGE = "small"
NETWORK = (
    "--no_pretrain --no_char --no_second_optim --optim adam --lr 0.01 --num_layers 1 --hidden_dim 64"
    " --deep_biaff_hidden_dim 32 --word_emb_dim 48 --tag_emb_dim 16 --word_cutoff 1 --dropout 0.1 --word_dropout 0.1"
    " --max_steps 80 --eval_interval 80"
)
TRAINERS = {
    "tokenize": (
        tokenizer,
        "--lang en --emb_dim 16 --hidden_dim 32 --lr0 0.01 --dropout 0.05 --unit_dropout 0.05"
        " --feat_unit_dropout 0.05 --batch_size 16 --steps 250 --eval_steps 250",
    ),
    "mwt": (mwt_expander, "--lang en --dict_only"),
    "pos": (tagger, f"--lang en {NETWORK} --composite_deep_biaff_hidden_dim 8 --batch_size 25"),
    "lemma": (lemmatizer, "--dict_only"),
    "depparse": (parser, f"--lang en {NETWORK} --no_checkpoint --batch_size 400"),
}


def write_data(treebank, scratch):
    """Write the training files to `scratch`, and return the arguments that name them, by processor."""
    conllu, text, labels, mwts = (scratch / name for name in ("train.conllu", "text", "labels", "mwts.json"))
    sentences = treebank.read_text(encoding="utf-8").strip().split("\n\n")
    conllu.write_text("\n\n".join(sentences) + "\n\n", encoding="utf-8")
    # Paragraphs of ten sentences: the tokenizer learns to split sentences only from breaks inside a paragraph.
    lines = [re.search(r"^# text = (.*)", sentence, re.MULTILINE)[1] for sentence in sentences]
    text.write_text("".join(" ".join(lines[i : i + 10]) + "\n\n" for i in range(0, len(lines), 10)), encoding="utf-8")
    prepare_tokenizer_data.main(map(str, [text, conllu, "-o", labels, "-m", mwts]))

    # The trainers insist on development data; the training data will do.
    files = ["--train_file", conllu, "--eval_file", conllu]
    raw = ["--txt_file", text, "--label_file", labels, "--mwt_json_file", mwts]
    return dict.fromkeys(TRAINERS, files) | {
        "tokenize": [*raw, "--dev_txt_file", text, "--dev_label_file", labels],
        "mwt": [*files, "--gold_file", conllu],
    }


def build(treebank: Path, folder: Path) -> None:
    """Train on a CoNLL-U treebank. `folder/resources.json` exists only once the folder is complete."""
    marker = folder / "resources.json"
    marker.unlink(missing_ok=True)
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        # Torch's optimizers create a compiler cache folder, which would otherwise outlive the build.
        with TemporaryDirectory() as scratch, patch.dict(os.environ, TORCHINDUCTOR_CACHE_DIR=scratch):
            data = write_data(treebank, Path(scratch))
            for name, (trainer, options) in TRAINERS.items():
                output = ["--save_dir", folder.resolve() / "en" / name, "--save_name", f"{PACKAGE}.pt"]
                common = ["--shorthand", f"en_{PACKAGE}", "--seed", 1, "--cpu"]
                trainer.main([str(arg) for arg in (*data[name], *output, *common, *options.split())])
    finally:
        torch.set_num_threads(threads)
    english = {name: {PACKAGE: {}} for name in TRAINERS}
    english |= {"lang_name": "English", "packages": {"default": dict.fromkeys(TRAINERS, PACKAGE)}}
    marker.write_text(json.dumps({"en": english}, indent=2), encoding="utf-8")


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    build(Path(sys.argv[1]), Path(sys.argv[2]))
