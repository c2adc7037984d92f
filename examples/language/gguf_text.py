"""Builds a tokenizer from the vocabulary in a GGUF file."""

from gguf import TokenType
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, processors
from tokenizers import pre_tokenizers as splitters

from .model import Keys
from .text import Text

KEY = "tokenizer.ggml."
# Llama 3 cuts text into words by this pattern with runs of up to 3 digits, and Qwen2 with 1.
WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,%d}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
LLAMA_3, QWEN_2 = ("llama-bpe", "llama3", "llama-v3"), ("qwen2", "deepseek-r1-qwen")
# A file often names only one of the tokens with which its model ends a text or a turn.
ENDINGS = "<|endoftext|>", "<|im_end|>", "<|end_of_text|>", "<|eot_id|>", "<|eom_id|>", "</s>"
SPACE = "\N{LOWER ONE EIGHTH BLOCK}"  # as SentencePiece writes it


def items(keys: Keys, name: str, kind: type, count: int | None = None) -> list:
    found = keys.get(KEY + name, list)
    if any(type(x) is not kind for x in found):
        keys.refuse(KEY + name, f"its items must have the type {kind.__name__}")
    if count not in (None, len(found)):
        keys.refuse(KEY + name, f"it must have an item for each of the {count} tokens")
    return found


def token_number(keys: Keys, name: str, count: int) -> int | None:
    number = keys.values.get(key := f"{KEY}{name}_token_id")
    if number is not None and not (type(number) is int and 0 <= number < count):
        keys.refuse(key, f"there are {count} tokens")
    return number


def byte_level(keys: Keys, numbers: dict[str, int]) -> Tokenizer:
    """GPT-2's kind. The file only names the rule that cuts text into words."""
    keys.get(KEY + "pre", str)
    rule = keys.choice(KEY + "pre", "gpt-2", "smollm", *LLAMA_3, *QWEN_2)
    keys.choice(KEY + "add_space_prefix", False)
    merges = [tuple(x.split(" ")) for x in items(keys, "merges", str)]
    for pair in merges:
        if len(pair) != 2 or any(x not in numbers for x in (*pair, "".join(pair))):
            keys.refuse(KEY + "merges", f"{' '.join(pair)!r} does not join two tokens into a third")
    tokenizer = Tokenizer(models.BPE(numbers, merges, ignore_merges=rule in LLAMA_3))
    if keys.get(KEY + "normalizer.nfc", bool, rule in QWEN_2):
        tokenizer.normalizer = normalizers.NFC()
    if rule in ("gpt-2", "smollm"):
        steps = [splitters.Digits(individual_digits=True)] if rule == "smollm" else []
        steps.append(splitters.ByteLevel(add_prefix_space=False))
    else:
        steps = [
            splitters.Split(Regex(WORDS % (3 if rule in LLAMA_3 else 1)), "isolated"),
            splitters.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    tokenizer.pre_tokenizer, tokenizer.decoder = splitters.Sequence(steps), decoders.ByteLevel()
    return tokenizer


def sentence_piece(keys: Keys, numbers: dict[str, int], count: int) -> Tokenizer:
    """Llama 2's kind. Any two tokens that spell a third may merge, the best score first."""
    keys.choice(KEY + "remove_extra_whitespaces", False)
    keys.choice(KEY + "normalizer.nfc", False)
    scores = items(keys, "scores", float, count)
    merges = [
        (token[:i], token[i:])
        for token in sorted(numbers, key=lambda token: -scores[numbers[token]])
        for i in range(1, len(token))
        if token[:i] in numbers and token[i:] in numbers
    ]
    tokenizer = Tokenizer(models.BPE(numbers, merges, byte_fallback=True))
    there = [normalizers.Replace(" ", SPACE)]
    back = [decoders.Replace(SPACE, " "), decoders.ByteFallback(), decoders.Fuse()]
    if keys.get(KEY + "add_space_prefix", bool, True):
        there.append(normalizers.Prepend(SPACE))
        back.append(decoders.Strip(" ", left=1))
    tokenizer.normalizer, tokenizer.decoder = normalizers.Sequence(there), decoders.Sequence(back)
    return tokenizer


def read_text(keys: Keys) -> Text:
    tokens = items(keys, "tokens", str)
    count, numbers = len(tokens), {token: i for i, token in enumerate(tokens)}
    for name in ("add_eos_token", "normalizer.lowercase", "normalizer.strip_accents"):
        keys.choice(KEY + name, False)
    keys.choice(KEY + "suppress_tokens", [])
    keys.get(KEY + "model", str)
    is_byte_level = keys.choice(KEY + "model", "gpt2", "llama") == "gpt2"
    tokenizer = byte_level(keys, numbers) if is_byte_level else sentence_piece(keys, numbers, count)

    whole = [
        AddedToken(token, normalized=False, special=kind != TokenType.USER_DEFINED)
        for token, kind in zip(tokens, items(keys, "token_type", int, count), strict=True)
        if kind in (TokenType.CONTROL, TokenType.UNKNOWN, TokenType.USER_DEFINED)
    ]
    tokenizer.add_tokens(whole)
    start, *stops = (token_number(keys, name, count) for name in ("bos", "eos", "eot", "eom"))
    stops = [x for x in stops if x is not None]
    stops += [numbers[x.content] for x in whole if x.special and x.content in ENDINGS]
    by_default = not is_byte_level or keys.values[KEY + "pre"] in LLAMA_3
    if keys.get(KEY + "add_bos_token", bool, by_default):
        if start is None:
            keys.refuse(KEY + "bos_token_id", "each text must start with that token")
        tokenizer.post_processor = processors.TemplateProcessing(
            "start $A", special_tokens=[("start", start)]
        )
    return Text(tokenizer, start, stops, keys.get("tokenizer.chat_template", str, None))
