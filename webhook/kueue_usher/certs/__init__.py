"""The serving certificate, from the library in the top-level `certs/`."""

from kueue_usher_certs import (
    CertificateError,
    CertificateKeeper,
    CertificateSettings,
    ServingContext,
    Trust,
    check_trust,
    issue_standalone,
)

__all__ = [
    "CertificateError",
    "CertificateKeeper",
    "CertificateSettings",
    "ServingContext",
    "Trust",
    "check_trust",
    "issue_standalone",
]
