"""Reads the certificates and keys of OPC UA. Each file may be PEM or DER, whatever its name."""

from pathlib import Path
from typing import NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.rsa import RSAPrivateKey

from asd_edge.errors import ConfigError

_DER = serialization.Encoding.DER
_PEM_MARKER = b"-----BEGIN"
_KEY_BITS = range(2048, 4097)  # What the security policies allow.


class Identity(NamedTuple):
    """An application's certificate and private key in DER, and the URI in that certificate."""

    certificate: bytes
    private_key: bytes
    application_uri: str


def read_certificate(path: str | Path) -> bytes:
    """Return the first certificate in the file `path`, in DER."""
    return _load_certificate(path).public_bytes(_DER)


def read_identity(cert_file: str, key_file: str) -> Identity:
    certificate, content = _load_certificate(cert_file), _read_file(key_file)
    try:
        if _PEM_MARKER in content:
            key = serialization.load_pem_private_key(content, None)
        else:
            key = serialization.load_der_private_key(content, None)
    except (ValueError, TypeError):
        raise ConfigError(f"{key_file} is not an unencrypted private key") from None
    if not isinstance(key, RSAPrivateKey) or key.key_size not in _KEY_BITS:
        raise ConfigError(f"{key_file} must be an RSA key of 2048 to 4096 bits")
    if key.public_key() != certificate.public_key():
        raise ConfigError(f"{key_file} is not the key of {cert_file}")
    try:
        names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
        uri = names.get_values_for_type(x509.UniformResourceIdentifier)[0]
    except (x509.ExtensionNotFound, IndexError):
        raise ConfigError(f"{cert_file} needs a URI in its subjectAltName, for OPC UA") from None
    key_format = serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    return Identity(certificate.public_bytes(_DER), key.private_bytes(_DER, *key_format), uri)


def _load_certificate(path: str | Path) -> x509.Certificate:
    content = _read_file(path)
    try:
        if _PEM_MARKER in content:
            return x509.load_pem_x509_certificate(content)
        return x509.load_der_x509_certificate(content)
    except ValueError:
        raise ConfigError(f"{path} is not an X.509 certificate") from None


def _read_file(path: str | Path) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from None
