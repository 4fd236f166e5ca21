import pytest

from headlight_xorg.system.redaction import redacted, restored

SECRET = "Zq7xW2pL9"


@pytest.mark.parametrize(
    "settings",
    [
        f"https://me:{SECRET}@tracker.invalid/",
        f"postgresql://me:a/{SECRET}@b@db/runs",
        f"https://{SECRET}@git.invalid/repo",
        f"https://bucket.invalid/game.zip?X-Amz-Signature={SECRET}",
        f"https://hooks.slack.com/services/T0/{SECRET}",
        f"Game -batchmode -accessToken {SECRET} -nographics",
        str(["Game", "--token", SECRET]),
        f"Server=db;Pwd={SECRET}",
        f'{{"level": 3, "password": "a {SECRET}"}}',
        f"Authorization: Basic {SECRET}",
        f"partial(Game, api_key='{SECRET}')",
        ["--level", "3", "--auth-token", SECRET],
        [f"--options=password={SECRET}"],
        [f"WANDB_API_KEY={SECRET}"],
        {"kwargs": {"apiKey": SECRET}},
        {"key": SECRET},
        {"auth": ["me", SECRET]},
        {"headers": {"X-Mine": f"Bearer {SECRET}"}},
        {"weights": f"hf_{SECRET}{SECRET}"},
    ],
)
def test_a_secret_is_removed_and_can_be_put_back(settings):
    shared = redacted(settings, {})
    assert SECRET not in str(shared) and redacted(shared, {}) == shared
    assert restored(shared, settings) == settings


def test_the_value_of_a_secret_variable_is_removed_under_any_name():
    variables = {"MY_TOKEN": "letmein", "PWD": "/data/game", "OLDPWD": "/data/game"}
    assert redacted({"login": "letmein /data/game"}, variables) == {"login": "REDACTED /data/game"}


def test_ordinary_settings_stay():
    settings = {
        "behaviors": {"FindKey": {"max_steps": 5_000_000}, "Toy?team=1": {}},
        "encoder": {"name": "my_token:Encoder", "obs_key": "camera_1", "pad_token": 0},
        "env_args": ["--pick-key=red", "--level", "3"],
        "url": "http://localhost:5000/path",
        "text": "the token is passed on, key: image",
    }
    assert redacted(settings, {}) == settings
