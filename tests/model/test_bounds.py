"""Memory stays bounded, and what is removed stays removed."""

from streamnb.model.keys import Keys
from streamnb.model.naive_bayes import Model
from streamnb.model.spec import ModelSpec


def model_of(feature, **section):
    return Model(ModelSpec.parse({"features": {"x": feature}, "model": section}))


def learn(model, values, label="a"):
    return model.learn(model.read([{"x": value} for value in values], {}), [label] * len(values))


def count(model, token):
    return model.tables["counts/x"].of_keys(Keys.of([token])).sum()


def test_under_an_endless_vocabulary_the_rarest_tokens_go():
    model = model_of({"type": "text", "max_vocabulary": 500})
    table = model.tables["counts/x"]
    for batch in range(200):
        learn(model, [f"common t{batch}x{i}" for i in range(200)])
        assert table.summary.size == len(table.filled()) <= 500
    assert count(model, b"common") == 40_000
    assert table.summary.pruned == 40_001 - table.summary.size
    assert table.totals().sum() == 40_000 + table.summary.size - 1
    assert table.vocabulary.size < 10_000


def test_a_category_that_is_really_an_id_is_bounded_by_default():
    model = model_of("categorical")
    for batch in range(30):
        learn(model, [f"{batch}-{i}" for i in range(5_000)])
    assert 90_000 <= model.tables["counts/x"].summary.size <= 100_000


def test_faded_tokens_are_removed():
    model = model_of("text", half_life=10)
    for batch in range(500):
        learn(model, [f"common t{batch}x{i}" for i in range(10)])
    assert model.tables["counts/x"].summary.size < 2_000
    assert count(model, b"t0x0") == 0
    assert count(model, b"t499x9") == 1


def test_undoing_takes_nothing_from_a_token_that_was_pruned_and_came_back():
    model = model_of({"type": "text", "max_vocabulary": 2})
    ticks = learn(model, ["rare"])
    learn(model, ["x x x y y y"])
    assert count(model, b"rare") == 0
    learn(model, ["rare " * 5])
    model.unlearn(model.read([{"x": "rare"}], {}), ["a"], ticks, ["x"])
    assert count(model, b"rare") == 5


def test_undoing_under_forgetting_subtracts_what_is_left():
    model = model_of("text", half_life=2)
    ticks = learn(model, ["both gone"])
    learn(model, ["both", "other"])
    model.unlearn(model.read([{"x": "both gone"}], {}), ["a"], ticks, ["x"])
    assert abs(count(model, b"both") - 2**-0.5) < 1e-12
    assert model.tables["counts/x"].summary.size == 2
