"""`sidecar service install|status|uninstall`"""

import argparse
import contextlib
import os

from sidecar import settings
from sidecar.errors import SidecarError
from sidecar.launch import autostart, service
from sidecar.launch.autostart import SERVICE, SOCKET, systemctl, unit_file


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", choices=list(_ACTIONS))


def run(arguments: argparse.Namespace) -> int:
    return _ACTIONS[arguments.action]()


def _install() -> int:
    autostart.write_units(settings.load(os.environ, None).settings.port, os.environ)
    print(f"wrote {unit_file(SERVICE)} and {SOCKET}")
    try:
        systemctl("daemon-reload")
        systemctl("enable", SOCKET)
        systemctl("stop", SERVICE)  # an earlier installation may be running, on another port
        systemctl("restart", SOCKET)
    except SidecarError as error:
        raise SidecarError(f"{error}. Without a systemd user manager, run `sidecar serve` yourself") from None
    print('enabled; point a shell at it with: eval "$(sidecar env)"')
    return 0


def _status() -> int:
    file = unit_file(SERVICE)
    print(f"units: {'installed' if file.exists() else 'not installed'} in {file.parent}")
    try:
        for unit in (SOCKET, SERVICE):
            print(f"{unit}: {systemctl('show', '--property=ActiveState', '--value', unit).strip()}")
    except SidecarError as error:
        print(f"systemd: {error}")
    try:
        with service.Service.find(os.environ) as found:
            print(f"proxy: answers on port {found.port}")
    except SidecarError as error:
        print(f"proxy: {error}")
        return 1
    if warning := service.warning(os.environ):
        print(f"this shell: {warning}")
    return 0


def _uninstall() -> int:
    if not any(unit_file(unit).exists() for unit in (SOCKET, SERVICE)):
        print("the service is not installed")
        return 0
    try:
        systemctl("disable", "--now", SOCKET, SERVICE)
    except SidecarError as error:
        print(f"nothing was stopped: {error}")
    for unit in (SOCKET, SERVICE):
        try:
            unit_file(unit).unlink(missing_ok=True)
        except OSError as error:
            raise SidecarError(f"cannot remove {unit_file(unit)}: {error.strerror}") from error
    with contextlib.suppress(SidecarError):
        systemctl("daemon-reload")
    print('removed; in a shell that pointed at it, run: eval "$(sidecar env --unset)"')
    return 0


_ACTIONS = {"install": _install, "status": _status, "uninstall": _uninstall}
