"""From a prompt to tokens, and from tokens to text as they come."""

import functools
import json
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NoReturn

from jinja2.sandbox import ImmutableSandboxedEnvironment, SecurityError, safe_range
from jinja2.utils import Namespace
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream


class Variables(Namespace):
    """A template's namespace, without the special attributes that Python itself would act on."""

    def __setitem__(self, name: str, value: object) -> None:
        if name.startswith("_"):
            raise SecurityError(f"the name {name} is unsafe")
        super().__setitem__(name, value)


def namespace(*pairs: object, **values: object) -> Variables:
    variables = Variables()
    for name, value in dict(*pairs, **values).items():
        variables[name] = value
    return variables


def raise_exception(message: str) -> NoReturn:
    raise ValueError(message)


def render(template: str, **values: object) -> str:
    """A template is a program from a stranger, so it gets a sandbox and a few plain functions."""
    sandbox = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    sandbox.filters["tojson"] = functools.partial(json.dumps, ensure_ascii=False)
    sandbox.globals = {
        "dict": lambda *pairs, **values: dict(*pairs, **values),
        "namespace": namespace,
        "raise_exception": raise_exception,
        "range": safe_range,
        "strftime_now": lambda pattern: time.strftime(pattern),
    }
    try:
        return sandbox.from_string(template).render(values)
    except Exception as error:  # A template can cause one of any type.
        raise ValueError(f"the model's chat_template failed: {error}") from error


@dataclass(frozen=True)
class Text:
    """A model's tokenizer, and its conventions."""

    tokenizer: Tokenizer
    start: int | None  # the token that marks the start of a text
    stops: list[int]  # those that end a text or an answer, the usual one first
    template: str | None

    def encode(self, text: str, add_start: bool) -> list[int]:
        text = text.encode(errors="replace").decode()  # An argument need not be valid UTF-8.
        tokens = self.tokenizer.encode(text, add_special_tokens=add_start).ids
        tokens = tokens or (self.stops[:1] if self.start is None else [self.start])
        if not tokens:
            raise ValueError("the prompt is empty, and the model has no bos_token or eos_token")
        return tokens

    def plain(self, prompt: str) -> list[int]:
        return self.encode(prompt, add_start=True)

    def chat(self, prompt: str, system: str | None = None) -> list[int]:
        """Return the tokens of a conversation, up to where the model's answer begins."""
        if not self.template:
            raise ValueError("the model has no chat_template, so it can only continue a text")
        turns = {"system": system, "user": prompt}
        marks = {"bos_token": self.start, "eos_token": self.stops[0] if self.stops else None}
        text = render(
            self.template,
            messages=[{"role": role, "content": x} for role, x in turns.items() if x is not None],
            add_generation_prompt=True,
            tools=None,
            documents=None,
            **{name: self.tokenizer.id_to_token(x) for name, x in marks.items() if x is not None},
        )
        return self.encode(text, add_start=False)  # The template writes any such token itself.

    def stream(self, tokens: Iterable[int]) -> Iterator[str]:
        """Yield text in whole characters, though a token may end in the middle of one."""
        stream, held = DecodeStream(skip_special_tokens=True), []
        for token in tokens:
            held.append(token)
            try:
                piece = stream.step(self.tokenizer, token)
            except Exception:  # A stray byte token spoils a run of them that is partly out.
                piece, stream = self.tokenizer.decode(held), DecodeStream(skip_special_tokens=True)
                stream.step(self.tokenizer, token)
            if piece is not None:
                held.clear()
                yield piece
        yield self.tokenizer.decode(held).rstrip("\N{REPLACEMENT CHARACTER}")
