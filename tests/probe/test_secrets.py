import pytest

from nullarm.probe.secrets import is_secret, scrub


@pytest.mark.parametrize(
    "name", ["HF_TOKEN", "hub_token", "token", "api_key", "apiKey", "db-password", "AWS_SECRET_ACCESS_KEY"]
)
def test_credentials_are_known_by_name(name):
    assert is_secret(name)


@pytest.mark.parametrize(
    "name",
    ["max_tokens", "pad_token", "eos_token_id", "tokenizer", "key", "text_key", "num_key_value_heads", ""],
)
def test_the_fields_own_words_are_not_credentials(name):
    assert not is_secret(name)


def test_scrubbing_keeps_all_but_the_credential():
    token = "hf_" + "aB3" * 11
    assert scrub(f"login {token} done") == "login <redacted> done"
    assert (
        scrub("https://me:pw@example.org/x?token=abc&n=1")
        == "https://<redacted>@example.org/x?token=<redacted>&n=1"
    )
    assert (
        scrub("hf_model sk-learn task-specific-adapter-for-long-runs")
        == "hf_model sk-learn task-specific-adapter-for-long-runs"
    )
