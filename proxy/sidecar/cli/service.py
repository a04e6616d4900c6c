"""`sidecar service install|status|uninstall`"""

import argparse
import contextlib
import os
import time

from sidecar import settings
from sidecar.errors import SidecarError
from sidecar.launch import autostart, service

_SECONDS_TO_START = 15


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", choices=list(_ACTIONS))


def run(arguments: argparse.Namespace) -> int:
    return _ACTIONS[arguments.action]()


def _install() -> int:
    manager = autostart.manager()
    contents = manager.contents(settings.load(os.environ, None).settings.port, os.environ)
    for file, content in zip(manager.files, contents, strict=True):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content)
        print(f"wrote {file}")
    try:
        manager.start()
    except SidecarError as error:
        raise SidecarError(f"{error}. Without a service manager, run `sidecar serve` yourself") from None
    if isinstance(manager, autostart.Launchd):  # which does not hold the port meanwhile
        _wait_for_proxy()
    print('enabled; point a shell at it with: eval "$(sidecar env)"')
    return 0


def _wait_for_proxy() -> None:
    deadline = time.monotonic() + _SECONDS_TO_START
    while True:
        try:
            with service.Service.find(os.environ):
                return
        except SidecarError:
            if time.monotonic() > deadline:
                raise SidecarError("the service did not start: `sidecar serve` shows why") from None
            time.sleep(0.1)


def _status() -> int:
    manager = autostart.manager()
    file = manager.files[0]
    print(f"units: {'installed' if file.exists() else 'not installed'} in {file.parent}")
    try:
        for name, state in manager.states().items():
            print(f"{name}: {state}")
    except SidecarError as error:
        print(f"manager: {error}")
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
    manager = autostart.manager()
    if not any(file.exists() for file in manager.files):
        print("the service is not installed")
        return 0
    try:
        manager.stop()
    except SidecarError as error:
        print(f"nothing was stopped: {error}")
    for file in manager.files:
        file.unlink(missing_ok=True)
    with contextlib.suppress(SidecarError):
        manager.forget()
    print('removed; in a shell that pointed at it, run: eval "$(sidecar env --unset)"')
    return 0


_ACTIONS = {"install": _install, "status": _status, "uninstall": _uninstall}
