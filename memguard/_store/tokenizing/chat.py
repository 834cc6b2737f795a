"""Turns a list of messages into text, by the tokenizer's chat template."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from memguard._errors import InputError

_USES_MESSAGES = re.compile(r"\{[{%].*\bmessages\b", re.DOTALL)


def is_chat(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(m, Mapping) and "role" in m for m in value)


class Conversation(NamedTuple):
    messages: list[Any]
    tools: Any


class Chat:
    def __init__(self, tokenizer: Any, template: str | None) -> None:
        """`tokenizer` is None where no field is read, so that workers are not sent it."""
        self._tokenizer, self._template = tokenizer, template
        own = getattr(tokenizer, "chat_template", None)
        self.takes_tools = "tools" in str(template or own) or "tool_use" in (own or ())
        is_name = isinstance(own, dict) and template in own
        if template is not None and not is_name and not _USES_MESSAGES.search(str(template)):
            raise InputError(
                f"the chat template {str(template)[:60]!r} never uses `messages`. Give the "
                "template's text, not the name of its file"
            )

    @property
    def identity(self) -> str:
        """Everything that affects the rendered text."""
        template = self._template or getattr(self._tokenizer, "chat_template", None)
        tokens = getattr(self._tokenizer, "special_tokens_map", {})
        return repr((template, sorted((name, str(each)) for name, each in tokens.items())))

    def check(self) -> None:
        if not hasattr(self._tokenizer, "apply_chat_template"):
            raise InputError(
                "the field holds chat messages, which need a tokenizer of transformers: give its "
                "name or its folder, not a tokenizer.json"
            )
        if not self._template and not self._tokenizer.chat_template:
            raise InputError(
                "the field holds chat messages, and this tokenizer has no chat template. Use the "
                "tokenizer of a chat model, or pass chat_template= (--chat-template FILE)"
            )

    def text_of(self, conversation: Conversation) -> str:
        self.check()
        render = self._tokenizer.apply_chat_template
        messages, tools = conversation
        options: dict[str, Any] = {"chat_template": self._template, "tokenize": False}
        if tools and self.takes_tools:  # tables often store them as a JSON string
            options["tools"] = json.loads(tools) if isinstance(tools, str) else list(tools)
        return str(render(messages, **options))
