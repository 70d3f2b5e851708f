import pytest

from cuemark.secrets import looks, markers, names


@pytest.mark.parametrize(
    ("kind", "samples"),
    {
        "password": "password PGPASSWORD db_pass MYSQL_PWD user[password] newPassword passphrase",
        "credential": "apiKey APIKEY openai_api_key consumer_secret SecretAccessKey jwt x-amz-secret idToken",
        "signature": "sig X-Amz-Signature X-Goog-Credential X-Amz-Security-Token AWSAccessKeyId",
        "token": "token HF_TOKEN API_KEY_STAGING api_keys credentials",
        "key": "key PROJECT_KEY x-functions-key",
        "id": "code appid JSESSIONID",
        None: "has_password token_type api_key_id SSH_AUTH_SOCK nextPageToken idempotency-key author bypass"
        " keyword zip_code password_hint prompt_cache_key",
    }.items(),
)
def test_the_words_of_a_name_tell_its_kind(kind, samples):
    assert {name: names.kind_of(name) for name in samples.split()} == dict.fromkeys(samples.split(), kind)


@pytest.mark.parametrize(
    "value", ["gpt-4.1-nano", "reports/2021/q1.pdf", "customer-record-0001", "Password1234"]
)
def test_what_a_person_wrote_does_not_look_random(value):
    assert not looks.is_random(value)


@pytest.mark.parametrize(
    "value", ["hunter2", "Tr0ub4dor&3", "Summer2024!Summer2024!", "YWRtaW46aHVudGVyMjAwMA=="]
)
def test_many_guesses_fit_the_fingerprint_of_a_weak_value(value):
    guesses = [f"guess{number}" for number in range(5000)]
    assert sum(markers.counted(guess) == markers.counted(value) for guess in guesses) > 5
