"""sidecar completion: a completion script, made from the parser."""

import argparse

from sidecar import cli

_INSTALL = """bash: add  eval "$(sidecar completion bash)"  to ~/.bashrc
zsh:  add  eval "$(sidecar completion zsh)"  to ~/.zshrc, after compinit
fish: sidecar completion fish > ~/.config/fish/completions/sidecar.fish"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("shell", choices=["bash", "zsh", "fish"])
    parser.epilog, parser.formatter_class = _INSTALL, argparse.RawDescriptionHelpFormatter


def run(arguments: argparse.Namespace) -> int:
    import shtab

    print(shtab.complete(cli.build_parser(cli.COMMANDS), arguments.shell))
    return 0
