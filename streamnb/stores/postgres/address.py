"""Where PostgreSQL is and how to get in, from the config's `[store]`.

No message here quotes the URL: in a mistyped one, any part may be a piece of the password.
"""

import re
import ssl
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from streamnb.config import StoreSection
from streamnb.errors import ConfigError, printable

_DEFAULTS = {"connect_timeout": 5, "fallback_application_name": "streamnb"}


def parameters(section: StoreSection) -> dict[str, Any]:
    """The driver's arguments for a connection."""
    place = section.url.get_secret_value().strip().partition("://")[2]
    try:
        given = conninfo_to_dict(f"postgresql://{place}")
        numbers = f"{given.get('port', '')},{given.get('connect_timeout', '')}"
        # With a second @, or one after the hosts, libpq would take a part of a password for a host.
        if not re.fullmatch(r"([^@/?\0]*@)?[^@\0]*", place) or not re.fullmatch("[0-9,]*", numbers):
            raise ValueError
    except (psycopg.Error, ValueError):
        raise ConfigError(
            "store.url: expected postgresql://[user[:password]@]host[:port],.../database"
            "[?libpq's parameters], with any of / ? @ % in a name or password percent-encoded"
        ) from None
    if "," in str(given.get("host")):
        given.setdefault("target_session_attrs", "primary")
    login = {"user": section.username, "password": section.secret("password")}
    return _DEFAULTS | _tls(section) | given | {key: one for key, one in login.items() if one}


def name_of(given: dict[str, Any]) -> str:
    where = ":".join(given[key] for key in ("host", "port") if key in given) or "its default host"
    database = f" (database {given['dbname']})" if "dbname" in given else ""
    return printable(f"PostgreSQL at {where}{database}")


def _tls(section: StoreSection) -> dict[str, str]:
    ca, cert, key = section.ssl_ca_file, section.ssl_cert_file, section.ssl_key_file
    if not (ca or cert or key):
        return {}
    section.tls("store")  # The driver would report a bad file only later, as a failed connection.
    options = {
        "sslmode": "verify-full",
        "sslrootcert": ca or ssl.get_default_verify_paths().cafile,
        "sslcert": cert,
        "sslkey": key or cert,
        "sslpassword": section.secret("ssl_key_password"),
    }
    return {name: str(value) for name, value in options.items() if value}
