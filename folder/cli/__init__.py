"""The `folder` command. Its modules import the library late, so that `--help` is quick."""

from folder.cli.app import main

__all__ = ["main"]
