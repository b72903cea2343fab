"""Compiling a model's kernels ahead of their use, since a first use may take seconds."""

from streamnb.model.fingerprint import config_hash
from streamnb.model.learning import Changes, apply
from streamnb.model.model import Model
from streamnb.model.spec import ModelSpec
from streamnb.model.tables.keys import Keys
from streamnb.model.tables.vocabulary import Vocabulary

_compiled: set[str] = set()


def compile_kernels(spec: ModelSpec) -> None:
    if (name := config_hash(spec)) in _compiled:
        return
    _compiled.add(name)
    model = Model(spec)
    event = {spec.tenants.field: "any"} if spec.tenants else {}
    inputs = model.read([event, {}], {}).take([0])
    for label in (spec.classes or ["a", "b"])[:2]:
        apply(model, Changes(inputs, [label]))
    model.notes_shares = True
    model.posterior(inputs, keep=True)
    for table in model.tables:
        table.whole_rows()
    vocabulary = Vocabulary()  # It compiles more when it first grows, and when its keys are read.
    vocabulary.keys(vocabulary.add(Keys.of([b"%d" % number for number in range(100)]))).to_bytes()
