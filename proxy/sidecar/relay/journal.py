"""What one conversation has to tell the ledger. It is gathered, and written in one go."""

import os
import time

from sidecar.ledger.history import Conversation, Record, Reply, Store
from sidecar.relay.texts import Texts


def new_id() -> str:
    return os.urandom(8).hex()


class Journal:
    def __init__(self, store: Store, conversation: Conversation) -> None:
        self.conversation = conversation
        self.author = ""  # of the request in hand
        self._store = store
        self._texts: dict[str, Texts] = {}
        self._touched: set[Texts] = set()
        self._replies: list[Reply] = []

    def new_step(self) -> str:
        step = new_id()
        self._texts[step] = Texts(self.conversation.id, step, {})
        return step

    def texts_of(self, step: str) -> Texts:
        """Whatever is added to them before the next `save` is written then."""
        if step not in self._texts:
            self._texts[step] = Texts(
                self.conversation.id, step, self._store.texts(self.conversation.id, step)
            )
        self._touched.add(self._texts[step])
        return self._texts[step]

    def add_reply(self, id: str, parent: str, outline: str, detail: str, record: Record) -> Reply:
        reply = Reply(id, self.conversation.id, parent, outline, detail, self.author, time.time(), record)
        self._replies.append(reply)
        return reply

    def save(self) -> None:
        replies, self._replies = self._replies, []
        touched, self._touched = self._touched, set()
        rows = [row for texts in touched for row in texts.take_unsaved()]
        self._store.save(self.conversation, replies, rows)
