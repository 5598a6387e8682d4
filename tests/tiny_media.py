"""Small checkpoints with random weights that read images or sound, and files for them, made without the network."""

import numpy as np
import soundfile
import tiny
import torch
import transformers as t
from PIL import Image

from attnwh.models.media.loading import _without_video

SIZES = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 48}
VISION = SIZES | {"image_size": 32, "patch_size": 8}
SQUARE = {"height": 32, "width": 32}
CROPPING = {"size": {"shortest_edge": 36}, "crop_size": SQUARE}
LABELS = {0: "cat", 1: "dog", 2: "tabby, tabby cat"}
IMAGE_ENCODERS = ("vit", "dinov2", "clip", "siglip")
VISION_LANGUAGE = ("llava", "idefics3", "qwen2-vl", "gemma3")
RATE, WINDOW = 16_000, 2  # Whisper's window, in seconds
LANGUAGES = ["<|en|>", "<|zh|>", "<|de|>"]


def _chat_template(picture, start=""):
    """Like LLaVA's, it prints nothing for a content that is not a list of parts."""
    return start + (
        "{% for m in messages %}{{ m.role }}:\n{% for part in m.content %}"
        "{% if part.type == 'image' %}" + picture + "{% elif part.type == 'text' %}{{ part.text }}{% endif %}"
        "{% endfor %}<|endoftext|>{% endfor %}{% if add_generation_prompt %}assistant:{% endif %}"
    )


def _tokenizer(*specials, **named):
    tokenizer = tiny.byte_level(t.GPT2Tokenizer, ["<|endoftext|>", "<s>", "<pad>", *specials, *named.values()])
    tokenizer.add_special_tokens(
        {"bos_token": "<s>", "pad_token": "<pad>", "extra_special_tokens": [*specials, *named.values()]}
    )
    tokenizer._set_model_specific_special_tokens(named)
    return tokenizer


def _text(tokenizer, **more):
    ids = {"bos_token_id": 1, "eos_token_id": 0, "pad_token_id": 2, "vocab_size": len(tokenizer)}
    return SIZES | ids | {"num_key_value_heads": 2, "max_position_embeddings": 512} | more


def _vit():
    config = t.ViTConfig(**VISION, id2label=LABELS)
    return t.ViTForImageClassification, config, t.ViTImageProcessorPil(size=SQUARE)


def _dinov2():
    sizes = {name: size for name, size in VISION.items() if name != "intermediate_size"}
    config = t.Dinov2WithRegistersConfig(**sizes, num_register_tokens=3)
    return t.Dinov2WithRegistersModel, config, t.BitImageProcessorPil(**CROPPING)


def _clip():
    return t.CLIPModel, t.CLIPConfig(text_config=SIZES, vision_config=VISION), t.CLIPImageProcessorPil(**CROPPING)


def _siglip():
    return (
        t.SiglipModel,
        t.SiglipConfig(text_config=SIZES, vision_config=VISION),
        t.SiglipImageProcessorPil(size=SQUARE),
    )


def _llava():
    """Its processor pads a picture to a square, and its tokenizer adds a start token that its template lacks."""
    tokenizer = _tokenizer(image_token="<image>")
    tokenizer.add_bos_token = True
    config = t.LlavaConfig(
        vision_config=t.CLIPVisionConfig(**VISION),
        text_config=t.LlamaConfig(**_text(tokenizer)),
        image_token_id=tokenizer.image_token_id,
    )
    images = t.LlavaImageProcessorPil(size={"shortest_edge": 32}, crop_size=SQUARE, do_pad=True)
    options = {"patch_size": 8, "vision_feature_select_strategy": "default", "num_additional_image_tokens": 1}
    processor = t.LlavaProcessor(images, tokenizer, chat_template=_chat_template("<image>"), **options)
    return t.LlavaForConditionalGeneration, config, processor


def _idefics3():
    tiles = [f"<row_{row}_col_{column}>" for row in range(1, 7) for column in range(1, 7)]
    tokenizer = _tokenizer("<image>", "<fake_token_around_image>", "<end_of_utterance>", "<global-img>", *tiles)
    config = t.Idefics3Config(
        vision_config=VISION,
        text_config=_text(tokenizer, model_type="llama"),
        image_token_id=tokenizer.convert_tokens_to_ids("<image>"),
        scale_factor=2,
        pad_token_id=2,
    )
    images = t.Idefics3ImageProcessorPil(size={"longest_edge": 64}, max_image_size={"longest_edge": 32})
    processor = t.Idefics3Processor(images, tokenizer, image_seq_len=4, chat_template=_chat_template("<image>", "<s>"))
    return t.Idefics3ForConditionalGeneration, config, processor


def _qwen2_vl():
    names = {"vision_start": "<|vision_start|>", "vision_end": "<|vision_end|>"}
    names |= {"image": "<|image_pad|>", "video": "<|video_pad|>"}
    tokenizer = _tokenizer(*names.values())
    rope = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [2, 1, 1]}
    config = t.Qwen2VLConfig(
        vision_config={"depth": 2, "embed_dim": 32, "hidden_size": 32, "num_heads": 4, "patch_size": 4},
        text_config=_text(tokenizer, rope_parameters=rope),
        **{f"{name}_token_id": tokenizer.convert_tokens_to_ids(form) for name, form in names.items()},
    )
    images = t.Qwen2VLImageProcessorPil(patch_size=4, size={"shortest_edge": 16 * 16, "longest_edge": 48 * 48})
    template = _chat_template("<|vision_start|><|image_pad|><|vision_end|>")
    processor = _without_video(t.Qwen2VLProcessor)(images, tokenizer, chat_template=template)
    return t.Qwen2VLForConditionalGeneration, config, processor


def _gemma3():
    tokenizer = _tokenizer(image_token="<image_soft_token>", boi_token="<start_of_image>", eoi_token="<end_of_image>")
    layers = {"layer_types": ["sliding_attention", "full_attention"], "sliding_window": 12, "head_dim": 8}
    config = t.Gemma3Config(
        vision_config=VISION | {"image_size": 64, "vision_use_head": False},
        text_config=_text(tokenizer, **layers, query_pre_attn_scalar=2),
        mm_tokens_per_image=16,
        image_token_id=tokenizer.image_token_id,
        boi_token_id=tokenizer.boi_token_id,
        eoi_token_id=tokenizer.eoi_token_id,
    )
    images = t.Gemma3ImageProcessorPil(size={"height": 64, "width": 64})
    template = _chat_template("<start_of_image>", "<s>")
    return t.Gemma3ForConditionalGeneration, config, t.Gemma3Processor(images, tokenizer, template, image_seq_length=16)


def _whisper():
    markers = ["<|startoftranscript|>", *LANGUAGES, "<|translate|>", "<|transcribe|>", "<|notimestamps|>"]
    tokenizer = tiny.byte_level(t.WhisperTokenizer, ["<|endoftext|>", *markers])
    tokenizer.add_special_tokens({"extra_special_tokens": markers})
    stack = {"layers": 2, "attention_heads": 4, "ffn_dim": 48}
    config = t.WhisperConfig(
        **{f"{side}_{name}": size for side in ("encoder", "decoder") for name, size in stack.items()},
        **dict.fromkeys(("pad_token_id", "bos_token_id", "eos_token_id"), 0),
        vocab_size=len(tokenizer),
        d_model=32,
        num_mel_bins=20,
        max_source_positions=50 * WINDOW,
        max_target_positions=64,
        decoder_start_token_id=1,
        begin_suppress_tokens=None,
    )
    extractor = t.WhisperFeatureExtractor(feature_size=20, chunk_length=WINDOW)
    return t.WhisperForConditionalGeneration, config, t.WhisperProcessor(extractor, tokenizer)


def _wav2vec2(masks_padding=False):
    """Its frames are 20 ms apart. The base model normalises over the whole clip, and so is changed by padding."""
    norms = {"feat_extract_norm": "layer", "do_stable_layer_norm": True} if masks_padding else {}
    positions = {"num_conv_pos_embeddings": 8, "num_conv_pos_embedding_groups": 2}
    config = t.Wav2Vec2Config(**SIZES, **norms, **positions, conv_dim=[8] * 7, id2label=LABELS)
    model_class = t.Wav2Vec2ForSequenceClassification if masks_padding else t.Wav2Vec2ForCTC
    return model_class, config, t.Wav2Vec2FeatureExtractor(return_attention_mask=masks_padding)


FAMILIES = {
    "vit": _vit,
    "dinov2": _dinov2,
    "clip": _clip,
    "siglip": _siglip,
    "llava": _llava,
    "idefics3": _idefics3,
    "qwen2-vl": _qwen2_vl,
    "gemma3": _gemma3,
    "whisper": _whisper,
    "wav2vec2": _wav2vec2,
    "wav2vec2-masked": lambda: _wav2vec2(masks_padding=True),
}


def build(family, seed=0):
    """Return a model with eager attention, and its processor. Weights are large enough for attention to be peaked."""
    model_class, config, processor = FAMILIES[family]()
    torch.manual_seed(seed)
    model = model_class._from_config(config, attn_implementation="eager").eval()
    with torch.no_grad():
        for weight in model.parameters():
            if weight.ndim > 1:
                weight.normal_(0, 0.25 if weight.ndim < 4 else 0.05)
    return model, processor


def save(family, folder, seed=0):
    for part in build(family, seed):
        part.save_pretrained(folder)
    return folder


def picture(width, height, seed=0):
    """A picture of smooth, random colours."""
    coarse = np.random.default_rng(seed).integers(0, 256, (5, 6, 3), np.uint8)
    return Image.fromarray(coarse).resize((width, height), Image.Resampling.BICUBIC)


def sound(seconds, rate=RATE, seed=0):
    """Some tones below 3 kHz that swell and fade. They are the same at every rate."""
    rng, time = np.random.default_rng(seed), np.arange(round(seconds * rate)) / rate
    tones = [
        np.sin(2 * np.pi * pitch * time) * np.sin(np.pi * swell * time) ** 2
        for pitch, swell in zip(rng.uniform(150, 3000, 8), rng.uniform(1, 6, 8), strict=True)
    ]
    return (np.mean(tones, axis=0) * np.minimum(1, 20 * (seconds - time))).astype(np.float32)


def write_sound(path, seconds, words=(), seed=0):
    """Write a clip and, if it has `words` as (start, end, form), a TextGrid in the short layout beside it."""
    soundfile.write(path, sound(seconds, seed=seed), RATE, "FLOAT" if path.suffix == ".wav" else None)
    if words:
        lines = ['File type = "ooTextFile"', 'Object class = "TextGrid"', "", 0, seconds, "<exists>", 1]
        lines += ['"IntervalTier"', '"words"', 0, seconds, len(words)]
        lines += [item for start, end, form in words for item in (start, end, f'"{form}"')]
        path.with_suffix(".TextGrid").write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    return path
