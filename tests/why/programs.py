"""A program that uses the API directly: it has no session and sets no cache markers."""

import json

from cachefixctl.simulator import text
from cachefixctl.simulator.conversation import Conversation
from tests.why.changes import MODEL


class Unmarked(Conversation):
    def say(self, prompt):
        self.messages.append({"role": "user", "content": prompt})

    def body(self):
        def unmarked(fields):
            return {name: value for name, value in fields.items() if name != "cache_control"}

        return json.dumps(json.loads(super().body(), object_hook=unmarked)).encode()

    def headers(self):
        return {name: value for name, value in super().headers().items() if "session" not in name}


def program(transport, **options):
    rules = text("Answer briefly, and name your source.\n" * 100)
    return Unmarked(transport, **{"model": MODEL, "system": [rules]} | options)


def loop(chat, calls):
    chat.ask("Read " + " ".join(f"file{number}.py" for number in range(calls - 1)))
