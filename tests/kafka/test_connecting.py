"""Starting up: topics, TLS, logins and further settings."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from streamnb.errors import ConfigError, StreamnbError
from streamnb.transports.kafka import KafkaSender, KafkaTransport, libraries
from streamnb.transports.kafka.libraries import open_client
from streamnb.transports.kafka.settings import further_settings
from tests.kafka.rig import CLIENTS, config_with
from tests.servers.kafka import LISTENERS, SCRAM
from tests.servers.running_kafka import PASSWORD, USER
from tests.servers.support import free_port, make_certificates

START = """
import json, sys
from concurrent.futures import ThreadPoolExecutor
from streamnb.config import Config
from streamnb.errors import StreamnbError
from streamnb.transports.kafka import KafkaTransport

def start(kafka):
    try:
        KafkaTransport(Config.parse({"features": {"x": "text"}, "kafka": kafka}), None, drain=False)
    except StreamnbError as error:
        return error

print(*ThreadPoolExecutor(4).map(start, json.load(sys.stdin)), sep="\\n")
"""


def secured(server, listener, **more):
    kafka = {"bootstrap_servers": server.address(listener)}
    kafka["security_protocol"] = protocol = LISTENERS[listener]
    if "SSL" in protocol:
        kafka["ssl_ca_file"] = server.certificates.ca
    if "SASL" in protocol:
        kafka |= {"sasl_username": USER, "sasl_password": PASSWORD}
    return kafka | more


def test_every_kind_of_listener_carries_events(rig, tmp_path):
    server, files = rig.server, rig.server.certificates
    (tmp_path / "password").write_text(f"{PASSWORD}\r\n")
    lock = ["pkcs8", "-topk8", "-in", files.client_key, "-out", tmp_path / "key"]
    subprocess.run(["openssl", *lock, "-passout", "pass:unlock"], check=True)
    mutual = {"ssl_key_file": tmp_path / "key", "ssl_key_password": "unlock"}
    from_file = {"sasl_password": None, "sasl_password_file": tmp_path / "password"}
    for kafka in [
        secured(server, "SSL"),
        secured(server, "MUTUAL", ssl_cert_file=files.client_cert, **mutual),
        secured(server, "SASL_PLAINTEXT", **from_file),
        *(secured(server, "SASL_SSL", sasl_mechanism=kind) for kind in SCRAM),
    ]:
        sender = KafkaSender(rig.config(**kafka))
        sender.send([b"event"], [None])
        sender.close()
        assert rig.echo(**kafka).drain().published == [b"event"]
    assert rig.output() == [b"event"] * 5


def test_a_failed_start_is_one_line_that_names_the_cause(kafka_server, kafka_config, tmp_path):
    """In a process of its own, to see everything that a client prints."""
    nowhere = f"127.0.0.1:{free_port()}"
    stranger = make_certificates(tmp_path)
    wrong = {"sasl_password": "wrong-secret"}
    cases = [
        (f"cannot connect to {nowhere}", {"bootstrap_servers": nowhere}),
        ("login was refused", secured(kafka_server, "SASL_PLAINTEXT", **wrong)),
        ("login was refused", secured(kafka_server, "SASL_SSL", sasl_mechanism=SCRAM[0], **wrong)),
        ("certificate was refused", secured(kafka_server, "SSL", ssl_ca_file=stranger.ca)),
        ("certificate was refused", secured(kafka_server, "MUTUAL")),
        ("no topic absent;", {"metrics_topic": "absent"}),
    ]
    sections = [kafka_config | kafka | {"client": one} for _, kafka in cases for one in CLIENTS]
    given = json.dumps(sections, default=str)
    result = subprocess.run(
        [sys.executable, "-c", START], input=given, capture_output=True, text=True
    )
    assert result.stderr == ""
    assert "wrong-secret" not in result.stdout
    causes = [cause for cause, _ in cases for _ in CLIENTS]
    for cause, line in zip(causes, result.stdout.splitlines(), strict=True):
        assert cause in line


def test_racing_workers_create_just_the_topics_they_need(rig):
    names = {key: f"{name}.new" for key, name in rig.kafka.items() if key.endswith("_topic")}
    kafka = rig.kafka | names | {"input_topics": [f"{rig.topic}.new"]}
    config = config_with(kafka | {"create_topics": True})
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda _: KafkaTransport(config, None, drain=False).close(), range(3)))
    with pytest.raises(StreamnbError, match=f"no topic {names['review_topic']};"):
        KafkaTransport(config_with(kafka, review={}), None, drain=False)


def test_settings_may_be_spelt_in_any_way():
    given = {"session": {"timeout": {"ms": 6000}}, "CHECK_CRCS": False, "fetch.wait.max.ms": "5"}
    assert further_settings(config_with({"settings": given}).kafka) == {
        "session.timeout.ms": "6000",
        "check.crcs": "false",
        "fetch.max.wait.ms": "5",
    }


@pytest.mark.parametrize(
    "name",
    [
        *("acks", "request.required.acks", "topic.acks", "enable_auto_commit", "isolation.level"),
        *("topic.auto.offset.reset", "enable.idempotence", "transactional.id", "group.id"),
        *("partition.assignment.strategy", "sasl.password", "value_deserializer"),
    ],
)
def test_a_setting_that_would_break_a_guarantee_is_refused(name):
    with pytest.raises(ConfigError, match=name.removeprefix("topic.").replace("_", ".")) as caught:
        open_client(config_with({"settings": {name: "hush"}}).kafka)
    assert "hush" not in str(caught.value)


@pytest.mark.parametrize("name", ["sesion.timeout.ms", "session.timeout.ms", "compression.type"])
def test_a_bad_setting_is_named_and_its_value_is_not(kafka_config, client, name):
    config = config_with(kafka_config | {"client": client, "settings": {name: "hush"}})
    with pytest.raises(ConfigError, match=name) as caught:
        KafkaTransport(config, None, drain=False)
    assert "hush" not in str(caught.value)


def test_a_session_timeout_that_the_broker_refuses_is_named(rig):
    echo = rig.echo(settings={"session_timeout_ms": "300", "heartbeat_interval_ms": "100"})
    with pytest.raises(StreamnbError, match=r"does not allow this session\.timeout\.ms"):
        echo.drain()


@pytest.mark.parametrize(
    ("kafka", "cause"),
    [
        ({"security_protocol": "SASL_SSL", "sasl_username": "u"}, "needs sasl_username and"),
        ({"sasl_username": "u", "sasl_password": "p"}, "sends no login"),
        ({"ssl_ca_file": "ca.pem"}, "uses no certificates"),
        ({"security_protocol": "SSL", "ssl_ca_file": "absent.pem"}, "ssl_ca_file: cannot load"),
        ({"security_protocol": "SSL", "ssl_cert_file": __file__}, "ssl_cert_file: cannot load"),
    ],
)
def test_security_that_cannot_work_is_refused(kafka, cause):
    with pytest.raises(ConfigError, match=cause):
        open_client(config_with(kafka).kafka)


def test_confluent_when_not_installed_names_the_extra(monkeypatch):
    monkeypatch.delitem(sys.modules, "streamnb.transports.kafka.confluent", raising=False)
    monkeypatch.setitem(sys.modules, "confluent_kafka", None)
    with pytest.raises(ConfigError, match=r"streamnb\[fast\]"):
        open_client(config_with({"client": "confluent"}).kafka)
    assert chosen().startswith("kafka-python (kafka.client: ")


def chosen(**kafka):
    return open_client(config_with(kafka).kafka).description


@pytest.mark.parametrize(
    ("kafka", "client"),
    [
        ({}, "confluent"),
        ({"client": "kafka-python"}, "kafka-python"),
        ({"settings": {"session_timeout_ms": 6000, "max.request.size": 5 << 20}}, "confluent"),
        ({"settings": {"queued.min.messages": 10}}, "confluent"),
        ({"settings": {"send_buffer_bytes": 1 << 20}}, "kafka-python"),
        ({"settings": {"fetch.max.bytes": 1 << 20}}, "kafka-python"),
        ({"settings": {"delivery.timeout.ms": 60_000}}, "confluent"),
        ({"settings": {"delivery.timeout.ms": 60_000}, "delivery": "exactly_once"}, "kafka-python"),
    ],
)
def test_the_faster_client_is_chosen_if_it_takes_every_setting(kafka, client, capfd):
    assert chosen(**kafka).split()[0] == client
    assert capfd.readouterr().err == ""


def test_an_old_confluent_is_passed_over(monkeypatch):
    monkeypatch.setattr(libraries, "version", lambda _: "2.9.0")
    assert chosen().startswith("kafka-python (kafka.client: ")


def test_authorities_from_the_environment_are_left_to_kafka_python(monkeypatch, tmp_path):
    monkeypatch.setenv("SSL_CERT_FILE", ca := str(make_certificates(tmp_path).ca))
    assert chosen(security_protocol="SSL").startswith("kafka-python (")
    assert chosen(security_protocol="SSL", ssl_ca_file=ca) == chosen() == "confluent"


def test_a_worker_says_which_client_it_has_and_why(new_rig, caplog):
    caplog.set_level("INFO", "streamnb")
    new_rig(settings={"send_buffer_bytes": 1 << 20}).echo().drain()
    assert "is kafka-python (kafka.settings: confluent has no setting 'send.buffer" in caplog.text
