"""Any chat, under templates of several styles, against `apply_chat_template`. And markers in a corpus's own text."""

import json
from dataclasses import replace

import pytest
import tiny as checkpoints
import transformers
from corpora import jsonl, read
from helpers import tuples, value
from hypothesis import given, settings
from hypothesis import strategies as st

from attnwh.ingest.corpus.annotation import annotate, split_only
from attnwh.ingest.corpus.formats import chats
from attnwh.ingest.encode.encoding import encode
from attnwh.ingest.encode.settings import EncodeSettings
from attnwh.models.loading import checkpoints as loading
from attnwh.models.settings import ModelSettings
from attnwh.support import Skip

END = "<|endoftext|>"
TOOLS = "{% if tools %}TOOLS {{ tools | tojson }}\n{% endif %}"
TEMPLATES = {
    "trims": "{% for m in messages %}" + END + "{{ m.role }}: {{ (m.content + '') | trim }}\n{% endfor %}",
    "drops earlier reasoning": TOOLS
    + """{% for m in messages %}{% set text = m.content or '' %}{% set thought = m.reasoning_content or '' %}
{% if m.role == 'assistant' and '</think>' in text %}
{% set thought = text.split('</think>')[0].split('<think>')[-1] %}
{% set text = text.split('</think>')[-1].lstrip('\\n') %}
{% endif %}<|endoftext|>{{ m.role }}
{% if loop.last and thought %}<think>
{{ thought.strip('\\n') }}
</think>
{% endif %}{{ text + '' }}
{% for c in m.tool_calls %}
<call>{"name": "{{ c.function.name }}", "arguments": {{ c.function.arguments | tojson }}}</call>{% endfor %}
{% endfor %}""",
    "wraps results in a user turn": TOOLS
    + """{% for m in messages %}{% if m.role == 'tool' %}
{% if loop.first or loop.previtem.role != 'tool' %}<|endoftext|>user
{% endif %}<result>{{ m.content | tojson }}</result>
{% else %}<|endoftext|>{{ m.role }}
{% if m.content is string %}{{ m.content }}{% else %}
{% for part in m.content or [] %}{{ part.text }}{% endfor %}{% endif %}
{% for c in m.tool_calls %}<function={{ c.function.name }}>
{% for k, v in c.function.arguments | items %}<{{ k }}> {{ v }} {% endfor %}{% endfor %}
{% endif %}{% endfor %}""",
    "has no system role, and moves it": """
{% set system = messages[0].content + '' if messages[0].role == 'system' else '' %}
{% if messages[1:] | selectattr('role', 'eq', 'system') | list %}{{ raise_exception('no system role') }}{% endif %}
{% for m in messages if m.role != 'system' %}[{{ m.role }}] {% if loop.last %}{{ system }}

{% endif %}{{ m.content + '' }}<|endoftext|>{% endfor %}""",
}
WORDS = ["the", "user", "tide", "café", "🍎", '"no"', "a\\n", "4.5", "<b>", "</b>", END, "\n", " ", "  ", "\t", "中文"]
TEXT = st.lists(st.sampled_from(WORDS), max_size=5).map(" ".join)
ARGUMENTS = st.dictionaries(st.sampled_from(["port", "day"]), TEXT | st.integers(0, 9) | st.lists(TEXT, max_size=1))
CALL = (ARGUMENTS | ARGUMENTS.map(json.dumps)).map(lambda a: {"function": {"name": "tide", "arguments": a}})
PARTS = st.lists(TEXT.map(lambda text: {"type": "text", "text": text}), min_size=1, max_size=2)
THOUGHT = st.builds("<think>\n{}\n</think>\n\n{}".format, TEXT, TEXT)
MESSAGE = st.one_of(
    st.fixed_dictionaries({"role": st.sampled_from(["user", "user", "tool"]), "content": TEXT}),
    st.fixed_dictionaries({"role": st.just("user"), "content": PARTS}),
    st.fixed_dictionaries({"role": st.just("tool"), "content": st.sampled_from([["4.5"], [{"tide": 1}], {"a": None}])}),
    st.fixed_dictionaries({"role": st.just("assistant"), "content": TEXT | THOUGHT}),
    st.fixed_dictionaries(
        {"role": st.just("assistant"), "content": TEXT | st.none()},
        optional={"reasoning_content": TEXT, "tool_calls": st.lists(CALL, min_size=1, max_size=2)},
    ),
)
SYSTEM = st.lists(st.fixed_dictionaries({"role": st.just("system"), "content": TEXT}), max_size=1)
TIDE = [{"type": "function", "function": {"name": "tide", "description": "When?", "parameters": {"z": 1, "a": 2}}}]


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    found = {}
    for style, template in TEMPLATES.items():
        folder = checkpoints.save("llama", tmp_path_factory.mktemp("chat"), max_position_embeddings=4096)
        (folder / "chat_template.jinja").write_text(template)
        found[style] = loading.load(ModelSettings(folder))
    return found


def encoded(model, messages, tools=None, **options):
    record = chats.from_messages("chat", {"messages": json.loads(json.dumps(messages)), "tools": tools}, ["messages"])
    (record,) = annotate([record], split_only)
    return encode(record, model, EncodeSettings(**options))


def spelt(model, item):
    """Each word with the text of its tokens, or None."""
    cells = list(zip(item.alignment.token, item.alignment.position, strict=True))
    for row in (row for row in item.words if not row["special"]):
        own = [item.alignment.token_ids[token] for token, position in cells if position == row["idx"]]
        yield row, model.tokenizer.original.decode(own) if own else None


@pytest.mark.parametrize("style", TEMPLATES)
@settings(max_examples=150)
@given(system=SYSTEM, rest=st.lists(MESSAGE, min_size=1, max_size=5), tools=st.sampled_from([None, TIDE]))
def test_the_ids_are_the_templates(models, style, system, rest, tools):
    model, messages = models[style], system + rest
    try:
        expected = model.tokenizer.original.apply_chat_template(messages, tools=tools)["input_ids"]
    except Exception:
        return
    try:
        item = encoded(model, messages, tools, markers=True, no_bos=True)
    except Skip:  # which is right only if the template leaves out every word
        assert not any(str(message["content"] or "").strip() for message in messages)
        return
    assert item.alignment.token_ids == expected
    for row, text in spelt(model, item):
        assert text is None or row["form"] in text or row["form"] in text.replace("\\\\", "\\")
        if text is None and row["form"] in ("café", "user", "the"):  # only what this template leaves out may be missing
            message = messages[row["turn"]]
            assert {"reasoning_content", "tool_calls"} & message.keys() or "</think>" in str(message["content"])
    if END not in json.dumps(messages):
        assert encoded(model, messages, tools).alignment.token_ids == expected


def test_the_words_of_reasoning_calls_and_results(models):
    call = {"function": {"name": "tide", "arguments": {"port": "Brest"}}}
    messages = [
        {"role": "system", "content": "Be brief"},
        {"role": "user", "content": "When"},
        {"role": "assistant", "content": "<think>\nwait and ask\n</think>\n\nwait", "tool_calls": [call]},
        {"role": "tool", "content": 'at "six"\nsharp'},
        {"role": "assistant", "reasoning_content": "so six", "content": "Six"},
    ]

    def seen(style):
        item = encoded(models[style], messages)
        rows = sorted((row for row in item.words if row["idx"] is not None and row.get("word")), key=lambda r: r["idx"])
        return " ".join(row["form"] for row in rows if row["form"].isalpha()), item

    words, item = seen("drops earlier reasoning")
    assert words == "Be brief When wait tide port Brest at six sharp so six Six"
    assert [row["idx"] is None for row in item.words if row["form"] == "wait"] == [True, False]
    assert [
        (span.name, item.record.text[span.start : span.end])
        for span in item.record.spans
        if span.name not in item.record.roles
    ] == [
        ("reasoning", "<think>\nwait and ask\n</think>"),
        ("tool call", "tide\nport\nBrest"),
        ("tool result", 'at "six"\nsharp'),
        ("reasoning", "so six"),
    ]
    assert (
        seen("wraps results in a user turn")[0]
        == "Be brief When think wait and ask think wait tide port Brest at six sharp Six"
    )
    assert seen("has no system role, and moves it")[0] == "When think wait and ask think wait at six sharp Be brief Six"
    with pytest.raises(Skip, match="the chat template refuses it: no system role"):
        encoded(models["has no system role, and moves it"], messages[::-1])


def test_what_a_template_does_not_take_is_given_plainly(models):
    model = models["trims"]
    parts = [{"role": "user", "content": [{"type": "text", "text": "Is it"}, {"type": "text", "text": "late?"}]}]
    ids = encoded(model, [*parts, {"role": "assistant", "content": None}]).alignment.token_ids
    assert model.tokenizer.original.decode(ids) == f"{END}user: Is it\nlate?\n{END}assistant: \n"


def test_a_chat_with_moved_and_dropped_words_is_stored_whole(warehouse, models, capfd):
    messages = [{"role": r, "content": c} for r, c in [("system", "Be brief"), ("user", "Hi"), ("user", "there")]]
    messages[1]["reasoning_content"] = "never seen"
    model = models["has no system role, and moves it"]
    done = warehouse.ingest(model.name, corpus=jsonl("c.jsonl", {"messages": messages}), annotator="none", run="r")
    query = "SELECT form, role FROM words WHERE word > 0 ORDER BY idx, word"
    assert [form for form, _ in tuples(warehouse, query)] == ["Hi", "Be", "brief", "there", "never", "seen"]
    assert "2 words of the chats have no idx" in str(done)
    assert (
        value(warehouse, "SELECT min(attention) FROM span_attention WHERE src_span = 'system' AND dst_span = 'user'")
        > 0
    )
    assert warehouse.verify().runs == 1


@pytest.mark.parametrize(
    ("family", "text", "alike"),
    [
        ("bert", "The keys [MASK] here.", "The keys [MASK] here."),
        ("bert", "[CLS] The keys [SEP] here. [SEP]", "The keys [SEP] here."),
        ("roberta", "<s>The keys<mask> here.</s>", "The keys<mask> here."),
        ("gpt2", f"{END}The keys{END}\n{END}here.", f"{END}The keys{END}\n{END}here."),
    ],
)
def test_markers_are_the_models_tokens_and_none_is_doubled(tiny, family, text, alike):
    model, tokenizer = (
        loading.load(ModelSettings(tiny(family))),
        transformers.AutoTokenizer.from_pretrained(tiny(family)),
    )
    (record,) = read(jsonl("c.jsonl", {"text": text}))
    item = encode(replace(record), model, EncodeSettings(markers=True))
    assert item.alignment.token_ids == tokenizer(alike)["input_ids"]
    assert [(row["form"], own.strip()) for row, own in spelt(model, item) if own] == [
        (w, w) for w in ("The", "keys", "here", ".")
    ]


def test_a_note_names_markers(cli, tiny, warehouse):
    arguments = (
        "ingest",
        "--model",
        tiny("bert"),
        "--annotator",
        "none",
        "--corpus",
        jsonl("c.jsonl", {"text": "a [MASK] b"}),
    )
    assert "[MASK] or another of the model's special tokens is in 1 sequence" in cli(*arguments).err
    assert "--markers" not in cli(*arguments, "--markers", "--run", "marked").err
    query = "SELECT run, list(special ORDER BY idx) FILTER (special IS NOT NULL) FROM words GROUP BY run ORDER BY run"
    assert tuples(warehouse, query) == [("bert", ["cls", "sep"]), ("marked", ["cls", "mask", "sep"])]
    row = {"text": "a [MASK] b", "spans": [{"name": "gap", "text": "[MASK]"}]}
    options = {"corpus": [row], "annotator": "none", "markers": True, "run": "gap"}
    warehouse.ingest(tiny("bert"), from_span="gap", **options)
    query = "SELECT max(abs(attention - weight)) FROM span_attention JOIN attention USING (run, layer, head)"
    assert value(warehouse, f"{query} WHERE dst = 2") < 1e-3
    assert "cuts [MASK] apart" in cli(*arguments, "--markers", "--feed", "words", "--run", "fed").err
