"""A real server on loopback, whose every reply is held against its own OpenAPI document."""

import json
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from threading import Thread

from jsonschema import Draft202012Validator

from streamnb.config import Config
from streamnb.server.running import Server
from tests.servers.support import free_port, wait_until

MAIL = {
    "features": {"text": "text", "size": "gaussian"},
    "loss": {
        "deliver": {"ham": 0, "spam": {"field": "size", "default": 1}},
        "junk": {"ham": 50, "spam": 0},
        "review": {"ham": 0.1, "spam": 0.1},
    },
    "feedback": {},
    "review": {"actions": ["review"]},
}
LESSONS = [
    {"id": "a", "text": "lunch at noon", "label": "ham"},
    {"id": "b", "text": "win a free prize", "label": "spam"},
]


class Client:
    def __init__(self, port, headers=None):
        self.port, self.headers, self._document = port, headers or {}, None
        self.url = f"http://127.0.0.1:{port}"

    def raw(self, path, body=None, headers=None):
        """The status and the bytes."""
        with closing(HTTPConnection("127.0.0.1", self.port, timeout=60)) as http:
            http.request(
                "GET" if body is None else "POST", path, body, self.headers | (headers or {})
            )
            reply = http.getresponse()
            return reply.status, reply.read()

    def __call__(self, path, body=None, status=200, headers=None):
        is_json = not (body is None or isinstance(body, bytes))
        found, text = self.raw(path, json.dumps(body).encode() if is_json else body, headers)
        assert found == status, text
        route = "/v1/events/{id}" if path.startswith("/v1/events/") else path
        operation = self.document["paths"][route]["get" if body is None else "post"]
        self._check(answer := json.loads(text), operation["responses"][str(status)])
        if is_json and status < 300 and "reason" not in str(answer):
            self._check(body, operation["requestBody"])
        return answer

    @property
    def document(self):
        self._document = self._document or json.loads(self.raw("/openapi.json")[1])
        return self._document

    def wait(self):
        wait_until(
            lambda: self.raw("/readyz")[0] == 200, "the server", timeout=120, ignoring=OSError
        )
        return self

    def metric(self, name):
        lines = self.raw("/metrics")[1].decode().splitlines()
        return [float(line.split()[-1]) for line in lines if line.startswith(f"streamnb_{name}")]

    def _check(self, value, part):
        schema = part["content"]["application/json"]["schema"]
        Draft202012Validator(schema | {"components": self.document["components"]}).validate(value)


@contextmanager
def serving(url="memory://", headers=None, **sections):
    sections["store"] = {"url": url} | sections.get("store", {})
    with Server(Config.parse(sections), port := free_port()) as server:
        # On a busy machine any call may be slow, and most tests want no stale decision.
        server.service.decision_patience = 60
        (thread := Thread(target=server.run)).start()
        try:
            client = Client(port, headers).wait()
            client.service = server.service
            client.connections = server._server.server_state.connections
            yield client
        finally:
            server.stop()
            thread.join()
