"""Wording an error's advice with the flags of the command that was run."""

from collections.abc import Collection

from featcore._base import Hint, InputError, error_text

_WITH_FLAG = {
    "array": "name one, such as --array {value!r}",
    "skip_unreadable": "--skip-unreadable passes over such files",
    "allow_missing_chunks": "if what is absent holds only the fill value, give --allow-missing-chunks",
    "mask_nan": "--mask-nan takes it as a missing value",
    "skip_existing": "remove it or name a new output, or keep it with --skip-existing",
    "replace": "name a new one, or give --replace",
    "patch_size": "give their --patch-size",
    "sigma": "give --sigma",
    "codes": "code some rows with featcore encode, and name its output with --codes",
}

_IN_RUN_FILE = ("rows", "csv", "array", "skip_unreadable")
"""The settings that a command with ``--run-file`` takes from there."""


def with_flags(error: InputError, flags: Collection[str], typed: Collection[str] = ()) -> str:
    """Return an error's text for a command that has these flags, and was run with the ``typed`` arguments."""
    lacks_run_file = "--run-file" in flags and not any(word.partition("=")[0] == "--run-file" for word in typed)

    def word(hint: Hint) -> str:
        if hint.setting in _WITH_FLAG and f"--{hint.setting.replace('_', '-')}" in flags:
            return _WITH_FLAG[hint.setting].format(value=hint.value)
        if hint.setting in _IN_RUN_FILE and lacks_run_file:
            return f"{hint.text} (give that file as --run-file)"
        return hint.text

    return error_text(error, word)
