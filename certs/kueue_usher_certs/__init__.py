"""Issues, shares, rotates and publishes a webhook's serving certificate and its secret path.

It imports nothing of `kueue_usher`, and is handed its Kubernetes client: see `store.Client`.
"""

from kueue_usher_certs.issue import issue_standalone
from kueue_usher_certs.keeper import CertificateKeeper
from kueue_usher_certs.paths import Paths
from kueue_usher_certs.serving import ServingContext
from kueue_usher_certs.settings import CertificateSettings
from kueue_usher_certs.trust import CertificateError, Trust, check_trust

__all__ = [
    "CertificateError",
    "CertificateKeeper",
    "CertificateSettings",
    "Paths",
    "ServingContext",
    "Trust",
    "check_trust",
    "issue_standalone",
]
