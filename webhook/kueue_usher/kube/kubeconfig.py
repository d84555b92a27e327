"""Which cluster to ask and as whom, found as kubectl finds it."""

import os
from ipaddress import ip_address, ip_network
from pathlib import Path
from typing import NamedTuple
from urllib.parse import SplitResult, urlsplit
from urllib.request import getproxies_environment

import msgspec

from kueue_usher.api.meta import Json, Model, convert
from kueue_usher.documents import InputError, read_document
from kueue_usher.text import list_names, quote, suggest

POD_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_PATHS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")


class Server(Model, rename="kebab", frozen=True):
    server: str
    certificate_authority: str = ""
    certificate_authority_data: bytes = b""
    insecure_skip_tls_verify: bool = False
    tls_server_name: str = ""
    proxy_url: str = ""
    extensions: tuple[Json, ...] = ()

    @property
    def url(self) -> str:
        return (self.server if "://" in self.server else f"https://{self.server}").rstrip("/")


class Plugin(Model, frozen=True):
    api_version: str
    command: str
    args: tuple[str, ...] = ()
    env: tuple[dict[str, str], ...] = ()
    install_hint: str = ""
    interactive_mode: str = ""
    provide_cluster_info: bool = False


class AuthProvider(Model, frozen=True):
    config: dict[str, str] = {}


class Account(Model, rename="kebab", frozen=True):
    token: str = ""
    token_file: str = msgspec.field(default="", name="tokenFile")
    username: str = ""
    password: str = ""
    client_certificate: str = ""
    client_certificate_data: bytes = b""
    client_key: str = ""
    client_key_data: bytes = b""
    exec: Plugin | None = None
    auth_provider: AuthProvider | None = None
    as_user: str = msgspec.field(default="", name="as")
    as_uid: str = ""
    as_groups: tuple[str, ...] = ()
    as_user_extra: dict[str, tuple[str, ...]] = {}


class KubeContext(NamedTuple):
    server: Server
    account: Account
    namespace: str


class _Names(Model, frozen=True):
    cluster: str = ""
    user: str = ""
    namespace: str = ""


class _Entry(Model, frozen=True):
    name: str
    cluster: Json = {}
    user: Json = {}
    context: _Names = _Names()


class _File(Model, rename="kebab", frozen=True):
    current_context: str = ""
    clusters: tuple[_Entry, ...] = ()
    users: tuple[_Entry, ...] = ()
    contexts: tuple[_Entry, ...] = ()


def find_context(kubeconfig: str | None, context: str | None) -> KubeContext:
    """From the given kubeconfig or `KUBECONFIG`, else from `~/.kube/config`, else the pod's own."""
    given = kubeconfig or os.environ.get("KUBECONFIG")
    name = given or "~/.kube/config"
    # Unlike Path's, these functions do not raise for a pod's user who has no home, or cannot read it.
    paths = [*filter(os.path.exists, map(os.path.expanduser, name.split(os.pathsep)))]
    # Of several files, the first that has a setting wins.
    files = [_read_file(Path(each)) for each in reversed(paths)]
    if not files:
        if not given and not context and "KUBERNETES_SERVICE_HOST" in os.environ and POD_ACCOUNT.exists():
            return _find_pod_context()
        raise InputError(name, "no such kubeconfig; name one with --kubeconfig or KUBECONFIG")
    contexts = {each.name: each.context for file in files for each in file.contexts}
    clusters = {each.name: each.cluster for file in files for each in file.clusters}
    users = {each.name: each.user for file in files for each in file.users}
    context = context or next((file.current_context for file in reversed(files) if file.current_context), "")
    if context not in contexts:
        cause = (
            f"no context {quote(context)}{suggest(context, contexts)}" if context else "no current context"
        )
        raise InputError(name, f"{cause}; choose with --context from: {list_names(contexts)}")
    names = contexts[context]
    try:
        server = convert(clusters.get(names.cluster, {}), Server)
        return KubeContext(server, convert(users.get(names.user, {}), Account), names.namespace or "default")
    except msgspec.ValidationError as error:
        raise InputError(name, f"mend the cluster or the user of context {quote(context)}: {error}") from None


def find_proxy(server: Server) -> str:
    """Unlike Python, Go spares this machine, and takes address ranges and `*.example.com` in NO_PROXY."""
    url, proxies = urlsplit(server.url), getproxies_environment()
    spared = ["localhost", "127.0.0.0/8", "::1", *proxies.get("no", "").replace(" ", "").split(",")]
    if server.proxy_url or any(_is_spared(url, each) for each in spared):
        return server.proxy_url
    proxy = proxies.get(url.scheme, "")
    return f"http://{proxy}" if proxy and "://" not in proxy else proxy


def _is_spared(url: SplitResult, entry: str) -> bool:
    try:
        return ip_address(url.hostname or "") in ip_network(entry, strict=False)
    except ValueError:
        names = (f".{url.hostname}", f".{url.netloc.lower()}")
        return entry == "*" or any(each.endswith("." + entry.lower().lstrip("*.")) for each in names)


def _find_pod_context() -> KubeContext:
    host, port = os.environ["KUBERNETES_SERVICE_HOST"], os.environ.get("KUBERNETES_SERVICE_PORT", "443")
    url = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
    server = Server(url, certificate_authority=str(POD_ACCOUNT / "ca.crt"))
    account = Account(token_file=str(POD_ACCOUNT / "token"))
    return KubeContext(server, account, (POD_ACCOUNT / "namespace").read_text().strip())


def _read_file(path: Path) -> _File:
    """The paths in it come out relative to the working folder, and not to the file."""
    try:
        file = convert(read_document(path.read_bytes(), str(path)) or {}, _File)
    except OSError as error:
        raise InputError(str(path), f"cannot read it: {error.strerror}") from None
    except msgspec.ValidationError as error:
        raise InputError(str(path), f"not a kubeconfig: {error}") from None
    for fields in (each.cluster or each.user for each in (*file.clusters, *file.users)):
        fields.update({key: str(path.parent / str(fields[key])) for key in _PATHS if fields.get(key)})
        # Go's base64 may have line breaks.
        fields.update({key: "".join(str(it).split()) for key, it in fields.items() if key.endswith("-data")})
        match fields:
            case {"exec": {"command": str(command)}} if os.sep in command:
                fields["exec"]["command"] = str(path.parent.absolute() / command)
    return file
