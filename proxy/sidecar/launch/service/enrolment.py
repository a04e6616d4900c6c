"""Registering a shell with the service, which cannot see that shell's variables for itself."""

import contextlib
import datetime
import hashlib
import os
from collections.abc import Mapping

from sidecar import paths, shell
from sidecar.errors import StateError
from sidecar.intercept.admission import read_proxy_url
from sidecar.intercept.authority import Authority
from sidecar.launch import profiles, undo
from sidecar.launch.preflight import checked_settings
from sidecar.launch.route import Route
from sidecar.launch.service import control
from sidecar.registration import Registration
from sidecar.services.rtk import rtk_variables

RENEW_WITHIN = datetime.timedelta(days=90)


def enrol(current: Mapping[str, str]) -> dict[str, str]:
    """Returns the whole environment that the shell should have."""
    env = undo.original(current)
    in_force = checked_settings(env, None).settings
    route = Route(profiles.all_profiles()[profiles.GENERIC], (), env, None, in_force)
    with control.Service.find(env) as service:
        # Taking up a lost token again revives the agents that still hold it. One in use is never replaced.
        _, held = read_proxy_url(current.get("HTTPS_PROXY", "")) or (0, "")
        token = held if held and not service.knows(held) else os.urandom(16).hex()
        try:
            authority = _stored_authority(route.names).pem
            changes = route.variables(service.port, token, authority, control.folder())
            changes["PATH"] = f"{shell.install_for_service()}{os.pathsep}{env.get('PATH', os.defpath)}"
        except OSError as error:
            raise StateError(f"cannot write to {control.folder()}: {error.strerror}") from error
        del changes["NODE_USE_ENV_PROXY"]  # every Node 22 program in the shell would print a warning
        admission = route.admit(Registration(token=token, env=env), authority)
        admission.registration.limits_reading = True  # a project's own rules are out of sight
        changes |= rtk_variables(service.register(admission))
    return undo.apply(env, changes)


def _stored_authority(names: list[str]) -> Authority:
    """One for each set of hosts, so that a shell with new hosts does not disturb the agents in another."""
    file = control.folder() / f"ca-{hashlib.sha256(' '.join(names).encode()).hexdigest()[:16]}.key"
    with contextlib.suppress(FileNotFoundError, ValueError):
        if (stored := Authority.load(file.read_bytes())).time_left > RENEW_WITHIN:
            return stored
    authority = Authority.create(names)
    paths.write_private(file, authority.pem)
    return authority
