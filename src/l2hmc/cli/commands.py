"""The names of the commands. Each is a module of this package, as is `run`, which needs no name."""

COMMANDS = ("check", "plan", "report", "analyse", "continuum", "measure", "convert")
_OTHER_SPELLINGS = {"analyze": "analyse"}


def command_of(arguments: list[str]) -> tuple[str, list[str]]:
    """The command that these arguments ask for, and its own arguments."""
    words = [_OTHER_SPELLINGS.get(word, word) for word in (*arguments, "", "")]
    if words[0] in ("--help", "-h") and words[1].lower() in COMMANDS:
        return words[1].lower(), ["--help"]
    return (words[0], arguments[1:]) if words[0] in COMMANDS else ("run", arguments)
