"""A certificate authority that can vouch for model hosts, and for nothing else."""

import datetime
import ipaddress
import os
from collections.abc import Iterable
from typing import cast

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID

from sidecar.intercept.hosts import ip_address

LIFETIME = datetime.timedelta(days=365)
_SIGNS_CERTIFICATES = x509.KeyUsage(False, False, False, False, False, True, True, False, False)


class Authority:
    def __init__(self, key: ec.EllipticCurvePrivateKey, certificate: x509.Certificate) -> None:
        self._key = key
        self.certificate = certificate

    @classmethod
    def create(cls, hosts: Iterable[str]) -> "Authority":
        key = ec.generate_private_key(ec.SECP256R1())
        # A bundle may hold two of our CAs, and verifiers look an issuer up by its name.
        name = _common_name(f"sidecar CA {os.urandom(4).hex()}")
        certificate = (
            _certificate_for(name, key)
            .issuer_name(name)
            .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
            .add_extension(_SIGNS_CERTIFICATES, critical=True)
            .add_extension(_constraints(hosts), critical=True)
            .sign(key, hashes.SHA256())
        )
        return cls(key, certificate)

    @classmethod
    def load(cls, pem: bytes) -> "Authority":
        """From `pem`. Raises ValueError."""
        key = cast(ec.EllipticCurvePrivateKey, serialization.load_pem_private_key(pem, None))
        return cls(key, x509.load_pem_x509_certificate(pem))

    @property
    def pem(self) -> bytes:
        """The private key, and then the certificate."""
        form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        return self._key.private_bytes(*form) + self.certificate.public_bytes(serialization.Encoding.PEM)

    @property
    def time_left(self) -> datetime.timedelta:
        return self.certificate.not_valid_after_utc - datetime.datetime.now(datetime.UTC)

    def issue(self, host: str) -> tuple[ec.EllipticCurvePrivateKey, x509.Certificate]:
        key = ec.generate_private_key(ec.SECP256R1())
        address = ip_address(host)
        name = x509.IPAddress(address) if address else x509.DNSName(host)
        certificate = (
            _certificate_for(_common_name("sidecar model host"), key)
            .issuer_name(self.certificate.subject)
            .add_extension(x509.SubjectAlternativeName([name]), critical=False)
            .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
            .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
            .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()), False)
            .sign(self._key, hashes.SHA256())
        )
        return key, certificate


def _common_name(text: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, text)])


def _certificate_for(subject: x509.Name, key: ec.EllipticCurvePrivateKey) -> x509.CertificateBuilder:
    now = datetime.datetime.now(datetime.UTC)
    return (
        x509.CertificateBuilder()
        .subject_name(subject)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - datetime.timedelta(days=1))
        .not_valid_after(now + LIFETIME)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
    )


def _constraints(hosts: Iterable[str]) -> x509.NameConstraints:
    names = sorted({host.removeprefix("*.") for host in hosts})
    permitted = [
        x509.IPAddress(ipaddress.ip_network(name)) if ip_address(name) else x509.DNSName(name)
        for name in names
    ]
    # A kind of name that is not mentioned is not limited at all.
    no_address = [x509.IPAddress(ipaddress.ip_network(everything)) for everything in ("0.0.0.0/0", "::/0")]
    return x509.NameConstraints(permitted, None if any(map(ip_address, names)) else no_address)
