import pytest

from streamnb.config import load_config
from streamnb.errors import ConfigError

FEATURES = '[features]\nText = "text"\n'


@pytest.fixture
def load(tmp_path):
    def load(text, **environ):
        path = tmp_path / "streamnb.toml"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_config(path, environ=environ)

    return load


def test_only_features_are_required(load, tmp_path):
    config = load(b"\xef\xbb\xbf" + FEATURES.replace("\n", "\r\n").encode())
    assert (config.group_id, config.classes, config.feedback) == ("streamnb-default", None, None)
    assert config.store_files == [tmp_path / "streamnb.db"]


def test_any_key_can_come_from_the_environment(load):
    config = load(
        FEATURES,
        STREAMNB_MODEL__ALPHA="0.5",
        STREAMNB_MODEL__CLASSES='["a", "b"]',
        STREAMNB_MODEL__CALIBRATE="true",
        STREAMNB_FEATURES__TEXT__NGRAMS="2",
        STREAMNB_FEEDBACK__WINDOW="90m",
        STREAMNB_KAFKA__BOOTSTRAP_SERVERS="[::1]:9092, b:9092",
        STREAMNB_KAFKA__SASL_PASSWORD="{not json",
        STREAMNB_METRICS_PORT="tcp://set.by.kubernetes",
    )
    assert (config.model.alpha, config.classes, config.model.calibrate) == (0.5, ["a", "b"], True)
    assert (config.features["Text"].ngrams, config.feedback.window) == (2, 5400)
    assert config.kafka.bootstrap_servers == ["[::1]:9092", "b:9092"]
    assert config.kafka.secret("sasl_password") == "{not json"
    with pytest.raises(ConfigError, match=r"model\.aplha: unknown key.*model\.alpha"):
        load(FEATURES, STREAMNB_MODEL__APLHA="1")


def test_secrets_come_from_files_and_are_never_shown(load, tmp_path):
    (tmp_path / "secret").write_text("s3cret\n")
    config = load(FEATURES + '[store]\nurl = "redis://:s3cret@h"\npassword_file = "secret"')
    assert config.store.secret("password") == "s3cret"
    assert "s3cret" not in repr(config)
    with pytest.raises(ConfigError) as refusal:
        load(FEATURES + '[store]\npassword = ["s3cret"]')
    assert "s3cret" not in str(refusal.value)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[modle]", "modle: unknown key; the nearest valid one is model"),
        ('x = "gausian"', "features.x: 'gausian' is not one of the types .* nearest is 'gaussian'"),
        ('x = {type = "text", ngram = 2}', "nearest valid one is features.x.ngrams"),
        ('x = {type = "text", tokenizer = "word"}', "x.tokenizer: .*nearest is 'words'"),
        ('user.country = "categorical"', "a name with a dot goes in quotes"),
        ('x = "histogram"', "features.x.edges: this is required"),
        ('x = {type = "histogram", edges = [2, 1]}', "edges: each edge must be larger"),
        ('x = {type = "categorical", alpha = 1, m = 2}', "alpha or m, not both"),
        ('x = {type = "bernoulli", m = 2, p = {yes = 0.3, no = 0.3}}', "add up to 0.6"),
        ('label = "text"', "'label' is the label"),
        ("[model]\nalpha = nan", "model.alpha"),
        ("[model]\nalpha = true", "model.alpha"),
        ("[model]\nhalf_life = 0", "model.half_life"),
        ('[model]\nclasses = ["a", "A"]', "'a' and 'A' are the same"),
        ("[model]\nprior = {a = 0.5, b = 0.6}", "model.prior: the probabilities add up to 1.1"),
        ("[loss]\ngo = {a = 0, b = -1}", "loss.go.b: .*greater than or equal to 0"),
        ("[loss]\ngo = {a = 0, b = 1}\nstop = {a = 1}", "loss.stop: nothing is given for .* 'b'"),
        ('[loss]\ngo = {a = 0, b = {feld = "n"}}', "nearest valid one is loss.go.b.field"),
        ('[model]\nfallback = "og"\n[loss]\ngo = {a = 0, b = 1}', "fallback: .*nearest is 'go'"),
        ('[review]\nactions = ["g"]\n[loss]\ngo = {a = 0, b = 1}', "review.actions: 'g'"),
        ('[feedback]\nwindow = "a day"', "feedback.window: 'a day' is not a duration"),
        ('[kafka]\ninput_topics = ["streamnb.predictions"]', "would read itself"),
        ('[model]\nhalf_life = 9\n[store]\nread = "lazy"', "cannot serve features.Text with model"),
        ("x = ", "not valid TOML.*line 3|not valid TOML.*end of document"),
    ],
)
def test_a_mistake_is_named(load, text, message):
    with pytest.raises(ConfigError, match=message):
        load(FEATURES + text)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "is empty; fill it with `streamnb init"),
        ('[features]\nmemo =\xa0"text"', "the no-break space there"),
        ("[features]\nmemo = “text”", "the left double quotation mark there"),
        ('[features]\n评论 = "text"', "goes in quotes"),
        (
            '[features]\nmemo = "text"\n[model]\nname = "Café"',
            "'Café' is not a short name of ASCII",
        ),
    ],
)
def test_slips_of_a_word_processor_or_another_script_are_named(tmp_path, text, cause):
    (tmp_path / "streamnb.toml").write_text(text, encoding="utf-8")
    with pytest.raises(ConfigError, match=cause):
        load_config(tmp_path / "streamnb.toml")
