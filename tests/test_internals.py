"""What streamnb uses of its dependencies' insides. A failure says that one has moved."""

import inspect
import os
import re
import shutil
import subprocess
import sys
from functools import partial
from importlib import import_module
from pathlib import Path

import numba
import numpy as np
import pytest

from streamnb.model.tables.arrays import inline, prefetch
from streamnb.transports.kafka import kafka_python
from tests.programs import ROOT

KAFKA_PYTHON = {
    "consumer.group.KafkaConsumer": "_coordinator _fetcher _subscription _manager",
    "consumer.fetcher.Fetcher": "PartitionRecords _contains_abort_marker _unpack_records "
    "fetch_records maybe_validate_positions validate_offsets_if_needed",
    "coordinator.consumer.ConsumerCoordinator": "_offset_fetch_futures _assignors "
    "_invoke_completed_offset_commit_callbacks fetch_committed_offsets need_rejoin",
    "coordinator.base.BaseCoordinator": "ensure_active_group_async poll_heartbeat request_rejoin",
    "producer.kafka.KafkaProducer": "_transaction_manager _accumulator _sender _closed",
    "record.default_records.DefaultRecordBatch": "_read_msg _buffer",
    "net.compat.KafkaNetClient": "_manager throttle_delay cluster",
    "net.manager.KafkaConnectionManager": "_conns get_connection call_soon wait_for",
}


@pytest.mark.parametrize("owner", KAFKA_PYTHON)
def test_kafka_python_has_the_names_that_the_adapter_uses(owner):
    module, _, name = owner.rpartition(".")
    source = inspect.getsource(getattr(import_module(f"kafka.{module}"), name))
    moved = [one for one in KAFKA_PYTHON[owner].split() if not re.search(rf"\b{one}\b", source)]
    assert not moved, f"kafka.{owner} has changed: mend {kafka_python.__name__}"


def test_the_adapter_uses_no_other_private_name():
    source = "".join(path.read_text() for path in Path(kafka_python.__file__).parent.glob("*.py"))
    used = set(re.findall(r"(?<!\bself)\.(_[a-z]\w*)", source))
    assert used <= set(" ".join(KAFKA_PYTHON.values()).split())


def test_numba_still_takes_a_prefetch_and_a_function_without_reference_counts():
    @inline
    def corner(matrix):
        prefetch(matrix, 1, 1)
        return matrix[1, 1]

    compiled = numba.njit(lambda matrix: corner(matrix))
    assert compiled(np.eye(2)) == 1
    assert "llvm.prefetch" in "".join(compiled.inspect_llvm().values())


PROGRAM = """
from streamnb import Classifier
features = {"t": "text", "c": "categorical", "x": "gaussian", "y": "poisson"}
model = Classifier(features, tenants={"field": "c"})
events = [{"t": f"a_long_word{n % 7} 好吃!", "c": n % 3, "x": n / 3, "y": n % 5} for n in range(60)]
model.learn_many(events, [n % 7 > 3 for n in range(60)])
print(round(model.explain_one(events[5])["log_odds"], 4))
"""


@pytest.mark.slow
def test_the_kernels_give_the_same_answer_as_plain_python():
    command = [sys.executable, "-W", "error", "-c", PROGRAM]
    plain = subprocess.check_output(command, env=os.environ | {"NUMBA_DISABLE_JIT": "1"})
    assert plain == subprocess.check_output(command)


@pytest.mark.long
def test_a_kernel_is_compiled_again_when_the_limits_change(tmp_path):
    shutil.copytree(
        ROOT / "streamnb", tmp_path / "streamnb", ignore=shutil.ignore_patterns("__pycache__")
    )
    program = (
        "from streamnb.model.tokens.tokenizer import *; print(len(tokenize([b'a bcd']).spans))"
    )
    tokens = partial(subprocess.check_output, [sys.executable, "-B", "-c", program], cwd=tmp_path)
    assert int(tokens()) == 2
    limits = tmp_path / "streamnb/limits.py"
    limits.write_text(limits.read_text().replace("TOKEN_BYTES = 256", "TOKEN_BYTES = 2"))
    assert int(tokens()) == 1
