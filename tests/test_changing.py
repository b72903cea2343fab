"""The manual's way of changing a live model, on real Kafka and Redis."""

import json
import re
import shlex
from contextlib import closing
from pathlib import Path

import pytest

from streamnb.config import load_config
from streamnb.model.decisions import rivals
from streamnb.replica.replica import stored_model
from tests.evaluation.support import stream, write_config
from tests.servers.deployment import PATIENCE, Deployment
from tests.servers.support import wait_until
from tests.worker.rig import fresh_fit

PAGE = Path(__file__).parents[1] / "docs/changing.md"
BIGRAMS = {"text": {"type": "text", "ngrams": 2}}


@pytest.mark.parametrize(
    ("client", "delivery", "names_its_group"),
    [("confluent", "exactly_once", False), ("kafka-python", "at_least_once", True)],
)
def test_try_shadow_promote_and_roll_back(
    streamnb, kafka_server, redis_url, caplog, client, delivery, names_its_group
):
    kafka = kafka_server.new_config(partitions=2, logs=True) | {
        "client": client,
        "delivery": delivery,
    }
    name, [topic] = (
        kafka["group_id"] if names_its_group else kafka.pop("group_id"),
        kafka["input_topics"],
    )
    kafka_server.create_topics([shadowed := f"{name}.shadow"])
    shared = {"store": {"url": redis_url}, "metrics": {"port": 0}, "review": {"audit_share": 1}}
    events, sent = [event | {"id": n} for n, event in enumerate(stream(200))], []

    def configure_next(**model):
        own = {
            "kafka": kafka | {"shadow_topic": shadowed},
            "feedback": {},
        }
        write_config(
            "next.toml", model={"name": f"{name}-next", **model}, features=BIGRAMS, **own, **shared
        )

    def traffic():
        """Forty events, their labels, a bad labeler's, and one record that is rejected."""
        sent.extend(some := events[len(sent) : len(sent) + 40])
        records = [{"id": e["id"], "text": e["text"]} for e in some]
        records += [{"id": e["id"], "label": e["label"]} for e in some]
        records += [{"id": some[0]["id"], "label": "junk", "labeler": "bot"}] * (len(sent) == 40)
        keys = [b"%d" % record["id"] for record in records]
        kafka_server.produce(
            topic, [*(json.dumps(r).encode() for r in records), b"bad"], [*keys, b""]
        )

    def published(topic):
        return [json.loads(record.value) for record in kafka_server.read_all(topic)]

    def follow(step):
        for line in step.splitlines():
            _, *arguments = shlex.split((command := line.partition(" > "))[0])
            printed = streamnb(*arguments).out
            if command[2]:
                Path(command[2]).write_text(printed)
        return printed

    trying, shadowing, promoting, rolling_back = re.findall(
        r"```sh\n(.*?)```", PAGE.read_text().partition("## Replace a live model")[2], re.S
    )
    write_config("live.toml", model={"name": name}, kafka=kafka, feedback={}, **shared)
    traffic()
    streamnb("run", "-c", "live.toml", "--drain")
    assert "Withdrew 1" in streamnb("retract", "-c", "live.toml", "--labeler", "bot").out
    configure_next(shadow=True)
    assert "95% interval" in follow(trying)

    traffic()  # The shadow gets ahead of the live model.
    follow(shadowing)
    assert len(published(shadowed)) == 80
    live_topics = [kafka[f"{kind}_topic"] for kind in ("predictions", "review", "dead_letter")]
    assert [len(published(one)) for one in live_topics] == [40, 40, 1]

    configure_next()
    assert (
        "would publish"
        in streamnb("promote", "-c", "next.toml", "--from", "live.toml", "--dry-run").out
    )
    assert names_its_group or not kafka_server.committed(f"streamnb-{name}-next")
    traffic()
    follow(promoting)
    follow(promoting)  # A second time repeats nothing.
    traffic()  # The old model is now behind.
    follow(rolling_back)

    made = published(kafka["predictions_topic"])
    assert sorted((one["id"], one["model"]) for one in made) == [
        (n, f"{name}-next" if 40 <= n < 120 else name) for n in range(160)
    ]
    assert [len(published(one)) for one in live_topics] == [160, 160, 4]
    assert "lost writes" not in caplog.text
    for path, learned, features in (
        ("live", sent, {"text": "text"}),
        ("next", sent[:120], BIGRAMS),
    ):
        model = stored_model(load_config(Path(f"{path}.toml"))).model
        assert rivals(model, model.read(sent, {}))["plain"].probability_dicts() == fresh_fit(
            learned, sent, features
        )


def test_promote_refuses_while_the_old_workers_run(
    streamnb, kafka_server, kafka_config, redis_url, tmp_path
):
    sections = {"features": {"text": "text"}, "store": {"url": redis_url}, "kafka": kafka_config}
    promote = ("promote", "-c", "next.toml", "--from", "streamnb.toml")
    with closing(Deployment(tmp_path, kafka_server, **sections)) as site:
        worker = site.start()
        wait_until(lambda: worker.ready, "the worker", timeout=PATIENCE)
        for client in ("confluent", "kafka-python"):
            kafka = kafka_config | {
                "client": client,
                "group_id": f"{kafka_config['group_id']}-next",
            }
            write_config("next.toml", **sections | {"kafka": kafka, "model": {"name": "next"}})
            if client == "confluent":
                assert "run it as a shadow first" in streamnb(*promote, status=1).err
                streamnb("run", "-c", "next.toml", "--input", "/dev/null")
            assert "still has workers" in streamnb(*promote, status=1).err
