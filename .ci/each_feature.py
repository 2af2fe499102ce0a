#!/usr/bin/env python3
"""A compiler wrapper that also compiles `penstock` with each of its features alone.

Cargo would build the dependencies anew for each feature, which takes minutes. Here they stay as
they are with all features on, and the crate is shown only those that the one feature brings.
"""

import os
import subprocess
import sys
import tempfile
import tomllib
from collections.abc import Iterator
from pathlib import Path

Features = dict[str, list[str]]


def enabled_by(features: Features, name: str) -> Iterator[str]:
    """The feature, and the features and `dep:` entries that it turns on."""
    yield name
    for entry in features.get(name, []):
        yield from enabled_by(features, entry)


def narrowed(command: list[str], features: Features, name: str, output: str) -> Iterator[str]:
    known = {entry for each in features for entry in enabled_by(features, each)}
    off = known - set(enabled_by(features, name))
    cfgs = {f'feature="{entry}"' for entry in off}
    crates = {entry[4:].replace("-", "_") for entry in off if entry.startswith("dep:")}
    arguments = iter(command)
    for argument in arguments:
        if argument in ("--cfg", "--extern", "--out-dir", "-C"):
            value = next(arguments)
            if value not in cfgs and value.split("=")[0] not in {*crates, "incremental"}:
                yield from (argument, output if argument == "--out-dir" else value)
        elif not argument.startswith(("--json", "--error-format")):
            yield argument


def check_each(command: list[str]) -> None:
    manifest = Path(os.environ["CARGO_MANIFEST_PATH"])
    features: Features = tomllib.loads(manifest.read_text())["features"]
    for name in features:
        with tempfile.TemporaryDirectory() as output:
            alone = list(narrowed(command, features, name, output))
            if subprocess.run(alone, close_fds=False).returncode != 0:
                sys.exit(f"the feature `{name}` does not build alone")
    Path(os.environ["FEATURES_CHECKED"]).write_text(" ".join(features))


if __name__ == "__main__":
    if os.environ.get("CARGO_CRATE_NAME") == "penstock":
        check_each(sys.argv[1:])
    os.execvp(sys.argv[1], sys.argv[1:])
