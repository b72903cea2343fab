"""Which tests run under which target of the Makefile, and in what order."""

import gc
from collections import Counter, defaultdict

import pytest

SLOW_FIXTURES = {
    "browser",
    "kafka_server",
    "own_server",
    "registry_server",
    "data_dir",
    "image",
    "stack",
    "follow",
}


def long(*values):
    """A case of a parametrized test that is left to `make test-long`."""
    return pytest.param(*values, marks=pytest.mark.long)


def covering(cases):
    """The keys of a few of these dicts, among which each value of each option occurs."""
    cases = {key: {(k, repr(v)) for k, v in case.items()} for key, case in cases.items()}
    lacking, uses, chosen = set().union(*cases.values()), Counter(), set()

    def merit(key):
        return len(cases[key] & lacking), -sum(uses[value] for value in cases[key])

    while lacking:
        chosen.add(best := max(cases, key=merit))
        lacking -= cases[best]
        uses.update(cases[best])
    return chosen


def leave_out_what_is_covered(items):
    products = defaultdict(dict)
    for item in items:
        if item.get_closest_marker("covering"):
            products[item.function][item] = item.callspec.params
    for cases in products.values():
        for item in cases.keys() - covering(cases):
            item.add_marker("long")


def spread_slow_files(items):
    """Slow tests often wait for a server, so quick ones run beside them, and alone at the end."""
    paths = dict.fromkeys(item.path for item in items)
    slow = dict.fromkeys(item.path for item in items if item.get_closest_marker("slow"))
    quick = [path for path in paths if path not in slow]
    places = {path: 0.7 * at / len(slow) for at, path in enumerate(slow)}
    places |= {path: at / len(quick) for at, path in enumerate(quick)}
    items.sort(key=lambda item: (places[item.path], item.path))


@pytest.hookimpl(wrapper=True)
def pytest_collection_modifyitems(items):
    leave_out_what_is_covered(items)
    for item in items:
        if item.get_closest_marker("long") or SLOW_FIXTURES & {*getattr(item, "fixturenames", ())}:
            item.add_marker("slow")
    yield  # Here pytest selects by marker.
    spread_slow_files(items)
    gc.freeze()  # Else each full collection would go through all the imported libraries.
