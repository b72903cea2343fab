"""The sections that say where the servers are, and how to log in to them."""

import re
import ssl
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, SecretStr

from streamnb.errors import ConfigError, printable
from streamnb.options import Commas, Options, Text

Topic = Annotated[str, Field(pattern=r"^[A-Za-z0-9._-]{1,249}$")]


def _web_address(url: SecretStr) -> SecretStr:
    if not re.fullmatch(r"https?://([!-~]*@)?[\w.:\[\]-]+([/?][!-~]*)?", url.get_secret_value()):
        raise ValueError("expected one address that begins with http:// or https://")
    return url


WebAddress = Annotated[SecretStr, AfterValidator(_web_address)]


class _WithSecrets(Options):
    """A section whose secrets may be in files. Paths start at the config's folder."""

    def secret(self, key: str) -> str | None:
        """The secret given as `key`, or in the file that `key_file` names."""
        value: SecretStr | None = getattr(self, key)
        if value is not None and getattr(self, f"{key}_file"):
            raise ConfigError(f"give {key} or {key}_file, not both")
        return self.text_of(f"{key}_file") if value is None else value.get_secret_value()

    def text_of(self, key: str) -> str | None:
        """What is in the file that `key` names."""
        path: Path | None = getattr(self, key)
        if path is None:
            return None
        try:
            return path.read_text(encoding="utf-8-sig").rstrip("\r\n")
        except (OSError, UnicodeError) as error:
            cause = error.strerror if isinstance(error, OSError) else "it is not UTF-8"
            raise ConfigError(f"{key}: cannot read {path}: {cause}") from None


class _Secured(_WithSecrets):
    """The section of a server that may be reached over TLS."""

    ssl_ca_file: Path | None = None
    ssl_cert_file: Path | None = None
    ssl_key_file: Path | None = None
    ssl_key_password: SecretStr | None = None
    ssl_key_password_file: Path | None = None

    def tls(self, section: str) -> ssl.SSLContext:
        """The system's authorities, with this section's authority and certificate."""
        ca, cert, key = self.ssl_ca_file, self.ssl_cert_file, self.ssl_key_file
        if key and not cert:
            raise ConfigError(f"{section}: ssl_key_file needs ssl_cert_file")
        # Given no password at all, OpenSSL would ask for one at the terminal.
        context, password = ssl.create_default_context(), self.secret("ssl_key_password") or ""
        fault, advice = f"ssl_ca_file: cannot load {ca} as PEM", ""
        try:
            if ca:
                context.load_verify_locations(ca)
            if cert:
                fault = f"ssl_cert_file: cannot load {cert} with the key in {key or cert}"
                advice = "; check that they are PEM and belong together, and ssl_key_password"
                context.load_cert_chain(cert, key, password)
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", error)
            raise ConfigError(printable(f"{section}.{fault}: {cause}{advice}")) from None
        return context


_HeaderName = Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]+$")]


class ServeSection(_WithSecrets):
    """The HTTP server. Any host but loopback needs a token."""

    host: Text = "127.0.0.1"
    port: Annotated[int, Field(ge=1, le=65_535)] = 8080
    token: SecretStr | None = None
    token_file: Path | None = None
    labeler_header: _HeaderName | None = None
    """The header in which a proxy names the user that it has signed in."""
    tenant_header: _HeaderName | None = None
    """The header in which a proxy names the tenant, to whose data every route then keeps."""


class StoreSection(_Secured):
    """Where the model is kept. A login that is given here takes precedence over the URL's."""

    url: SecretStr = SecretStr("sqlite:///streamnb.db")
    read: Literal["replica", "lazy"] = "replica"
    """`"lazy"` keeps no table in the worker, and fetches what each batch needs. It refuses
    `max_vocabulary`, `event_model = "bernoulli"`, and `half_life` over text or undeclared
    categories. It never removes a key from a derived term or a tenant, however rare or old."""
    username: str | None = None
    password: SecretStr | None = None
    password_file: Path | None = None
    sentinel_username: str | None = None
    sentinel_password: SecretStr | None = None
    sentinel_password_file: Path | None = None


class RegistrySection(_Secured):
    """A schema registry with Confluent's API."""

    url: WebAddress
    username: str | None = None
    password: SecretStr | None = None
    password_file: Path | None = None


class KafkaSection(_Secured):
    """The cluster, its topics, and how to log in."""

    bootstrap_servers: Annotated[list[Text], Commas, Field(min_length=1)] = ["localhost:9092"]
    group_id: Text | None = None
    """Default: `streamnb-` and the model's name."""
    input_topics: Annotated[list[Topic], Commas] = ["streamnb.events"]
    """They are read besides those of `[inputs]`. With `[inputs]`, the default is none."""
    predictions_topic: Topic = "streamnb.predictions"
    metrics_topic: Topic = "streamnb.metrics"
    dead_letter_topic: Topic = "streamnb.dead-letters"
    review_topic: Topic = "streamnb.review"
    journal_topic: Topic = "streamnb.journal"
    commands_topic: Topic = "streamnb.commands"
    shadow_topic: Topic | None = None
    """Where a shadow publishes its predictions."""
    create_topics: bool = False
    """Make missing topics with the broker's defaults, and a `max.message.bytes` of 2 MiB."""
    start: Literal["earliest", "latest"] = "earliest"
    """Where a model begins on a topic new to it. A partition added later is read from its start."""
    delivery: Literal["at_least_once", "exactly_once"] = "at_least_once"
    client: Literal["kafka-python", "confluent"] | None = None
    """Default: `"confluent"`, if it is installed and takes every setting."""
    security_protocol: Literal["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"] = "PLAINTEXT"
    sasl_mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"] = "PLAIN"
    sasl_username: str | None = None
    sasl_password: SecretStr | None = None
    sasl_password_file: Path | None = None
    sasl_token_url: WebAddress | None = None
    """Under `OAUTHBEARER`, tokens are fetched here by client credentials, and renewed at half their
    life: `exp`, or `expires_in`, or five minutes. If that fails, the old one serves on."""
    sasl_client_id: str | None = None
    sasl_client_secret: SecretStr | None = None
    sasl_client_secret_file: Path | None = None
    sasl_scope: str | None = None
    sasl_audience: str | None = None
    sasl_token_file: Path | None = None
    """Or else the token is read from this file, each time that a client asks for one."""
    sasl_extensions: dict[Text, Text] = {}
    """A table for the broker, such as Confluent Cloud's `logicalCluster` and `identityPoolId`."""
    settings: Annotated[dict[str, Any], Field(repr=False)] = {}
    """Further client settings, in which `_` may stand for `.`. One that would break a guarantee,
    such as `acks` or `isolation.level`, is refused, as is one that the client lacks."""
