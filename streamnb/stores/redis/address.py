"""Where Redis is and how to get in, from the config's `[store]`.

No message here quotes the URL: in a mistyped one, any part may be a piece of the password.
"""

from typing import Any
from urllib.parse import SplitResult, parse_qsl, unquote, urlsplit

from streamnb.config import StoreSection
from streamnb.errors import ConfigError, printable

Node = tuple[str, int]

_TIMEOUTS = {"socket_timeout": 15.0, "socket_connect_timeout": 5.0}
_PARAMETERS = ("db", "protocol", *_TIMEOUTS)
_ESCAPES = "with any of / ? # @ in a password percent-encoded"
_FORMS = {
    "": "redis[s]://[user:password@]host[:port][/db]",
    "unix": "unix://[user:password@]/path[?db=N]",
    "sentinel": "redis[s]+sentinel://[user:password@]host[:port],.../service[/db]",
    "cluster": "redis[s]+cluster://[user:password@]host[:port],...",
}


class Address:
    """Where a Redis is, and how to log in to it."""

    def __init__(self, section: StoreSection) -> None:
        text = section.url.get_secret_value().strip()
        scheme = text.partition("://")[0].lower()
        kind = "unix" if scheme == "unix" else scheme.partition("+")[2]
        try:
            # urlsplit takes only one bracketed IPv6 host, so the list of hosts is split by hand.
            url = urlsplit(text.replace("[", "%5B").replace("]", "%5D"))
            query = dict(parse_qsl(url.query, strict_parsing=True))
            nodes, service, db = _places(url, kind)
            db = int(query.get("db", db))
            timeouts = {key: float(query.get(key, default)) for key, default in _TIMEOUTS.items()}
            in_range = all(0 < seconds < 1e6 for seconds in timeouts.values())
            if db < 0 or (db and kind == "cluster") or not in_range:
                raise ValueError
        except ValueError:
            raise ConfigError(f"store.url: expected {_FORMS[kind]}, {_ESCAPES}") from None
        if query.keys() - _PARAMETERS:
            raise ConfigError(
                f"store.url: the only parameters are {', '.join(_PARAMETERS)}; "
                "TLS and passwords have keys of their own in [store]"
            )
        self.kind, self.nodes, self.service = kind, nodes, service
        """The kind is empty for one server. A socket's path is a node with port 0."""
        self.name, self.tls = _name(kind, nodes, service, db), scheme.startswith("rediss")
        shared = timeouts | _tls_options(section, tls=self.tls)
        user = section.username or unquote(url.username or "")
        password = section.secret("password") or unquote(url.password or "")
        self.options = shared | {"db": db, "username": user, "password": password}
        """The driver's arguments for a connection to the data, and then to a sentinel."""
        login = section.sentinel_username, section.secret("sentinel_password")
        self.sentinel_options = shared | {"username": login[0], "password": login[1]}


def _places(url: SplitResult, kind: str) -> tuple[list[Node], str, int]:
    hosts = unquote(url.netloc.rpartition("@")[2])
    if url.fragment or "@" in url.query:
        raise ValueError
    if kind == "unix":
        if hosts or not url.path:
            raise ValueError
        return [(unquote(url.path), 0)], "", 0
    nodes = [_node(host, 26379 if kind == "sentinel" else 6379) for host in hosts.split(",")]
    parts = url.path.strip("/").split("/")
    service = unquote(parts.pop(0)) if kind == "sentinel" else ""
    if "@" in url.path or len(parts) > 1 or (len(nodes) > 1 and not kind):
        raise ValueError
    if kind == "sentinel" and not service:
        raise ValueError
    return nodes, service, int("".join(parts) or 0)


def _node(text: str, default_port: int) -> Node:
    place = urlsplit(f"//{text.strip()}")
    host = place.hostname or "localhost"
    host.encode("idna")  # Raises for a name that the resolver would not take.
    return host, default_port if place.port is None else place.port


def _name(kind: str, nodes: list[Node], service: str, db: int) -> str:
    where = ",".join(host if kind == "unix" else f"{host}:{port}" for host, port in nodes)
    what = {"sentinel": f"Redis {service} by Sentinel", "cluster": "Redis Cluster"}
    return printable(f"{what.get(kind, 'Redis')} at {where}{f' (db {db})' if db else ''}")


def _tls_options(section: StoreSection, *, tls: bool) -> dict[str, Any]:
    ca, cert, key = section.ssl_ca_file, section.ssl_cert_file, section.ssl_key_file
    if not tls:
        if ca or cert or key:
            raise ConfigError("store: ssl_ keys are set, but the URL does not begin with rediss")
        return {}
    section.tls("store")  # The driver would report a bad file only later, as a failed connection.
    # Never None, or OpenSSL would ask on the terminal for the password of an encrypted key.
    password = section.secret("ssl_key_password") or ""
    paths = {"ssl_ca_certs": ca, "ssl_certfile": cert, "ssl_keyfile": key}
    return {name: str(path) for name, path in paths.items() if path} | {"ssl_password": password}
