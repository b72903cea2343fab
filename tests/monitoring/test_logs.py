import json
import logging
import re

import pytest

from streamnb.config.sections import LogSection
from streamnb.monitoring import logs
from streamnb.monitoring.telemetry import REJECT_LOG_SECONDS
from tests.monitoring.watched import LOSS, Watched

AWKWARD = "red\x1b[31m\r\nforged\x00\x7f\x9b\u2028\u202e 好评"
log = logging.getLogger("streamnb.test")


@pytest.fixture
def logged(capsys):
    """Configures the logs, and returns a reader of their lines."""
    root = logging.getLogger()
    handlers = root.handlers[:]
    loggers = map(logging.getLogger, ["", "streamnb", "kafka", "confluent_kafka", "redis"])
    levels = {logger: logger.level for logger in loggers}

    def start(**section):
        logs.configure(LogSection(**section))
        return lambda: capsys.readouterr().err.splitlines()

    yield start
    root.handlers = handlers
    logging.captureWarnings(False)
    for logger, level in levels.items():
        logger.setLevel(level)


def test_a_plain_line_has_time_level_and_message(logged):
    logged(format="json")
    lines = logged()
    log.debug("hidden")
    log.info("%s", AWKWARD)
    [line] = lines()
    assert re.match(r"\d{4}-\d\d-\d\dT[\d:]{8}\.\d{3}Z info    red\\x1b\[31m\\r\\nforged", line)
    assert line.isprintable()
    assert line.endswith("好评")


def test_a_json_line_keeps_the_message_whole(logged):
    lines = logged(format="json")
    log.warning("%s", AWKWARD)
    [line] = lines()
    assert line.isprintable()
    record = json.loads(line)
    assert record.pop("time").endswith("Z")
    assert record == {"level": "warning", "logger": "streamnb.test", "message": AWKWARD}


@pytest.mark.parametrize("form", ["plain", "json"])
def test_no_event_reaches_the_log_even_at_debug(logged, form):
    lines = logged(format=form, level="debug")
    worker = Watched(loss=LOSS, feedback={"window": "1m"})
    worker.feed(
        {"id": "secret-1", "text": "secret"},
        {"id": "secret-1", "label": "ham", "labeler": "secret"},
        {"id": "secret-2", "label": "ham"},
        {"text": "secret", "label": "secret"},
        {"size": "secret"},
        {"secret": "secret"},
        b"secret\xff",
        b"secret",
    )
    worker.now += 61
    worker.feed()
    logging.getLogger("kafka.producer").debug("sending secret")
    text = "\n".join(lines())
    assert text.count("rejected 1 as") == len(worker.messages["dead_letters"]) == 6
    assert "secret" not in text


def test_a_flood_of_rejects_takes_a_line_a_minute_and_none_goes_uncounted(logged):
    lines, worker = logged(format="json"), Watched()
    for _ in range(4):
        worker.feed(*[b"{"] * 10)
    worker.now += REJECT_LOG_SECONDS
    worker.feed()
    worker.feed(b"{")
    worker.telemetry.close()
    assert [json.loads(line)["message"] for line in lines()] == [
        f"rejected {count} as malformed, the first at events:0:{offset}"
        for count, offset in [(10, 0), (30, 10), (1, 40)]
    ]


def test_pruning_is_announced_once(logged):
    lines, worker = logged(), Watched(features={"text": {"type": "text", "max_vocabulary": 10}})
    for batch in range(3):
        worker.feed(*({"text": f"word{batch}x{n}", "label": "ham"} for n in range(20)))
    [line] = lines()
    assert "feature 'text' has begun to drop" in line
    assert worker.metric("vocabulary_pruned")["text"] >= 50
