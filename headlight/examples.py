"""The examples at the end of each command's --help."""

# By command: what the example does, and its arguments.
EXAMPLES: dict[str, dict[str, str]] = {
    "train": {
        "Train a Unity build": "config.yaml --env Game.x86_64 --run-id first --num-envs 4",
        "Train in the Unity Editor": "--env editor --run-id first",
        "Train a Gymnasium environment, with one setting changed": (
            "--env CartPole-v1 --set hyperparameters.learning_rate=1e-4"
        ),
        "Continue a run with its own settings": "--run-id first --resume",
    },
    "init": {
        "Write config.yaml for a Unity build": "--env Game.x86_64",
        "Write a config for SAC": "--env Pendulum-v1 --trainer sac --out pendulum.yaml",
    },
    "sweep": {
        "Train with five seeds": "config.yaml --env Game.x86_64 --seeds 5",
        "Try each value": "--env CartPole-v1 --set network_settings.hidden_units=64,256",
        "Search a range": ("config.yaml --trials 30 --set hyperparameters.beta=1e-4..1e-1:log"),
    },
    "watch": {"Watch the run that is training": "", "Watch one run": "results/first"},
    "status": {"List the runs on this machine": ""},
    "eval": {
        "Score a run": "results/first --episodes 100",
        "Film it": "results/first --video first.mp4",
    },
    "export": {"Write a run's models into a Unity project": "results/first --out Assets/Models"},
    "report": {
        "Compare two runs": "results/first results/second --out comparison.html",
        "Rank the settings of a sweep": "results/sweep",
    },
    "bench": {"Find the best display and number of players": "--env Game.x86_64"},
    "inspect": {"Describe a run": "results/first", "Describe a recording": "Expert.demo"},
    "deploy": {
        "Train on another machine": "ssh://me@gpu-box config.yaml --env Game.x86_64",
    },
    "check": {
        "Check a config, and see every default": "config.yaml",
        "See what a change does": "--env CartPole-v1 --set trainer_type=dqn",
    },
    "preflight": {
        "Check this machine": "",
        "Also save what a build's cameras see": "--env Game.x86_64",
    },
    "exec": {"Run a program that needs a screen": "-- glxinfo -B"},
    "explain": {"Explain a player's log": "results/first/run_logs/Player-0.log"},
    "xorg-conf": {"Print a config for the second GPU": "--gpu 1"},
    "completion": {
        "Install it for bash": "bash > ~/.local/share/bash-completion/completions/headlight",
        "Install it for zsh, in a folder of your fpath": "zsh > ~/.zfunc/_headlight",
        "Install it for fish": "fish > ~/.config/fish/completions/headlight.fish",
    },
}


def example_lines(command: str) -> list[str]:
    """Return a command's examples as lines of a shell script, each after its comment."""
    lines = []
    for purpose, arguments in EXAMPLES[command].items():
        lines += [f"# {purpose}", f"headlight {command} {arguments}".rstrip()]
    return lines
