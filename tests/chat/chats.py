"""Small templates, and a way to encode conversations and read back what is learned."""

import json

from bpe_scale import TokenDataset, Tokenizer, encode_shards

SPECIAL = ["<s>", "<|end|>", "<|system|>", "<|user|>", "<|assistant|>", "<|tool|>"]
# It builds its role tokens, trims each part, and writes tools and calls.
TEMPLATE = """\
{{ bos_token }}
{%- if tools %}<|system|>{{ tools | tojson }}<|end|>{% endif %}
{%- for m in messages %}
    {%- if m.role == 'narrator' %}{{ raise_exception('No narrators') }}{% endif %}
    {{- '<|' + m.role + '|>\\n' }}
    {%- if m.content is string %}{{ m.content | trim }}
    {%- else %}{% for part in m.content %}{{ part.text | trim }}{% endfor %}{% endif %}
    {%- for c in m.tool_calls %}{{ c.function.name }}({{ c.function.arguments | tojson }}){% endfor %}
    {{- eos_token + '\\n' }}
{%- endfor %}
{%- if add_generation_prompt %}{{ '<|assistant|>\\n' }}{% endif %}"""


def chat(*texts):
    return [{"role": ("user", "assistant")[at % 2], "content": text} for at, text in enumerate(texts)]


def write_rows(path, rows):
    rows = [{"messages": row} if isinstance(row, list) else row for row in rows]
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def encode(folder, model, rows, template=None, **options):
    """`rows` is a list, or the path of shards."""
    shards = write_rows(folder / "chats.jsonl", rows) if isinstance(rows, list) else rows
    if template is not None:
        (folder / "template.jinja").write_text(template)
        options["chat_template"] = folder / "template.jinja"
    options = {"workers": 1, "overwrite": True, "quiet": True} | options
    return encode_shards(shards, model, folder / "tokens", chat=True, **options)


def stored(folder):
    data = TokenDataset(folder / "tokens")
    return [(ids.tolist(), data.mask(index).tolist()) for index, ids in enumerate(data)]


def texts(folder, model):
    """Of each conversation: all of it, and what is learned."""
    decode = Tokenizer.load(model).decode
    return [
        (decode(ids), decode([id for id, learned in zip(ids, mask, strict=True) if learned]))
        for ids, mask in stored(folder)
    ]
