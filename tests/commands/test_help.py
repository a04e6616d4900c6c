import pkgutil

import pytest

from sidecar import cli


def test_every_command_is_listed_once_and_the_everyday_ones_first(capsys):
    with pytest.raises(SystemExit):
        cli.main(["--help"])
    listed = [line.split()[0] for line in capsys.readouterr().out.splitlines() if line.startswith("  ")]
    assert listed[:2] == ["run", "undo"]
    assert sorted(listed) == sorted(module.name for module in pkgutil.iter_modules(cli.__path__))
