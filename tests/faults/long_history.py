"""The soak's histories: on each store, and with changes of classes and outages among the steps."""

import json
from contextlib import nullcontext

from tests.faults.history import CLASSES, History
from tests.faults.launch import Fork
from tests.faults.stores import RestorablePostgres, SqliteFile
from tests.servers.support import wait_until

_IN_THE_END = {"eggs": "ham", "test": None}


class LongHistory(History):
    """Some labels name classes that are renamed, dropped and merged, over three rounds."""

    declared, launch = (*CLASSES, *_IN_THE_END), Fork

    def steps(self):
        self._changes = self._change_classes()
        return [*super().steps(), lambda: next(self._changes, None), self.restart_store]

    def statement(self, name, labeler=None, label=None):
        if not labeler and (lot := self.random.random()) < 0.25:
            label = "test" if lot < 0.05 else {"ham": "eggs"}.get(self.events[name]["truth"])
        return super().statement(name, labeler, label)

    def label_of(self, name):
        return _IN_THE_END.get(label := super().label_of(name), label)

    def post_labels(self):
        """As bytes, which are not held against the OpenAPI document: that lists no former names."""
        labels, whole = list(map(self.statement, self.some())), self.new()
        labels.append(whole | self.statement(whole["id"]))
        self.ask("/v1/events", json.dumps(labels).encode(), 202)

    def restart_store(self):
        self.send_events()
        self.store.stop()
        self.store.start()
        self.settle()
        # It is ready while it can decide from memory, and finds the store within a second.
        wait_until(lambda: self.ask.raw("/v1/classes")[0] == 200, "the server", interval=0.1)

    def _change_classes(self):
        """Each comes while labels are on their way. Only later processes see the edited config."""
        self.send_labels()
        self.command("classes", "rename", "eggs", "bacon")
        yield self._declare("bacon", "test")
        self.send_labels()
        self.command("classes", "drop", "test")
        yield self._declare("bacon")
        self.send_labels()
        assert not self.ask("/v1/classes/merge", {"old": "bacon", "into": "ham"})["problems"]
        yield self._declare()

    def _declare(self, *others):
        self.site.configure(self.site.sections | {"model": {"classes": [*CLASSES, *others]}})


class OnSqlite(LongHistory):
    def new_store(self, folder):
        return nullcontext(SqliteFile(folder))

    def stored_bytes(self):
        return b"".join(file.read_bytes() for file in self.store.files())

    def restart_store(self):
        """It has no server."""


class OnPostgres(LongHistory):
    def new_store(self, folder):
        return RestorablePostgres()

    def stored_bytes(self):
        """Its rows and not its files, where erased bytes may stay while workers hold a table."""
        tables = "SELECT tablename FROM pg_tables WHERE schemaname = 'streamnb'"
        rows = (self.store.call(f'TABLE streamnb."{name}"') for (name,) in self.store.call(tables))
        cells = (cell for some in rows for row in some for cell in row)
        return b" ".join(cell for cell in cells if isinstance(cell, bytes))


HISTORIES = {"redis": LongHistory, "sqlite": OnSqlite, "postgres": OnPostgres}
