"""`sasl_mechanism = "OAUTHBEARER"`, against a broker that ends a session when its token does."""

import json
import time
from base64 import b64encode, urlsafe_b64encode
from contextlib import ExitStack, contextmanager
from threading import Event, Thread

import pytest

from streamnb.errors import ConfigError, KafkaUnavailableError
from streamnb.transports.kafka.libraries import open_client
from tests.kafka.rig import CLIENTS, config_with, numbered
from tests.servers.support import wait_until
from tests.servers.web import answering

LIFE = 10
OAUTH = {"security_protocol": "SASL_PLAINTEXT", "sasl_mechanism": "OAUTHBEARER"}


def token(life=LIFE, subject="worker"):
    """Unsigned, which is what the broker's own validator takes."""
    parts = {"alg": "none"}, {"sub": subject, "iat": time.time() - 1, "exp": time.time() + life}
    return "".join(
        urlsafe_b64encode(json.dumps(p).encode()).decode().strip("=") + "." for p in parts
    )


def issue(_, headers, body):
    if headers["Authorization"] != f"Basic {b64encode(b'app:s%26cret').decode()}":
        return 401, {"error": "invalid_client"}
    assert body == b"grant_type=client_credentials&scope=kafka&audience=urn%3Abrokers"
    return 200, {"access_token": token(), "expires_in": LIFE}


@contextmanager
def renewed(file, **claims):
    """Keep a fresh token in a file, as a sidecar would."""
    done = Event()

    def renew():
        while True:
            file.with_name("next").write_text(token(**claims) + "\n")
            file.with_name("next").replace(file)
            if done.wait(1):
                return

    (thread := Thread(target=renew)).start()
    wait_until(file.exists)
    try:
        yield
    finally:
        done.set()
        thread.join()


def test_workers_outlive_their_tokens(kafka_server, new_rig, tmp_path):
    file, rigs = tmp_path / "token", {}
    with renewed(file), ExitStack() as stack:
        issuer = {"sasl_token_url": stack.enter_context(answering(issue)), "sasl_scope": "kafka"}
        issuer |= {"sasl_client_id": "app", "sasl_client_secret": "s&cret"}
        issuer |= {"sasl_audience": "urn:brokers"}
        kafka = OAUTH | {"bootstrap_servers": kafka_server.address("SASL_PLAINTEXT")}
        kafka["sasl_extensions"] = {"cluster": "one"}
        for client in CLIENTS:
            for source in (issuer, {"sasl_token_file": file}):
                rig = new_rig(client=client, **kafka, **source)
                rigs[rig] = rig.echo(drain=False)
                stack.enter_context(rigs[rig].running())
        for step in range(2 * LIFE + 2):
            for rig in rigs:
                rig.produce(numbered(step, step + 1))
            time.sleep(1)
        wait_until(lambda: all(len(one.learned) == step + 1 for one in rigs.values()), "records")
    for rig, echo in rigs.items():
        # These tokens are so short that on a busy machine one may expire on its way to the broker.
        assert all("login was refused" in str(error) for error in echo.outages)
        assert list(dict.fromkeys(rig.output())) == numbered(0, step + 1)


@pytest.mark.parametrize("client", CLIENTS)
def test_a_worker_waits_out_a_token_that_the_broker_refuses(
    client, kafka_server, new_rig, tmp_path
):
    file, address = tmp_path / "token", kafka_server.address("SASL_PLAINTEXT")
    rig = new_rig(client=client, bootstrap_servers=address, sasl_token_file=file, **OAUTH)
    file.write_text(token())
    with (echo := rig.echo(drain=False)).running():
        with renewed(file, subject=""):
            wait_until(lambda: echo.outages, "the refusal")
        with renewed(file):
            rig.produce(numbered(0, 3))
            wait_until(lambda: len(echo.learned) == 3, "records", timeout=60)


def test_what_is_wrong_with_a_token_is_named(tmp_path):
    (tmp_path / "old").write_text(token(-1))
    with answering(issue) as url:
        wrong = {"sasl_token_url": url, "sasl_client_id": "app", "sasl_client_secret": "sesame"}
        for kafka, kind, cause in [
            ({}, ConfigError, "needs either sasl_token_file"),
            ({"sasl_token_file": tmp_path / "absent"}, ConfigError, "sasl_token_file: cannot read"),
            ({"sasl_token_file": tmp_path / "old"}, KafkaUnavailableError, "has expired"),
            (wrong, KafkaUnavailableError, "401, 'invalid_client'"),
            (wrong | {"sasl_mechanism": "PLAIN"}, ConfigError, "a token needs"),
        ]:
            with pytest.raises(kind, match=cause) as refusal:
                open_client(config_with(OAUTH | kafka).kafka)
            assert "sesame" not in str(refusal.value)
