"""Issues, shares, rotates and publishes the serving certificate. It knows nothing of Kueue."""

from kueue_usher.certs.issue import issue_standalone
from kueue_usher.certs.keeper import CertificateKeeper
from kueue_usher.certs.serving import ServingContext
from kueue_usher.certs.settings import CertificateSettings
from kueue_usher.certs.trust import CertificateError, Trust, check_trust

__all__ = [
    "CertificateError",
    "CertificateKeeper",
    "CertificateSettings",
    "ServingContext",
    "Trust",
    "check_trust",
    "issue_standalone",
]
