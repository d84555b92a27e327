"""Who we are to the API server, read again when it stops believing us."""

import asyncio
import base64
import logging
import os
import ssl
import sys
import tempfile
import time
from pathlib import Path
from urllib.parse import quote

import msgspec
from msgspec.structs import replace

from kueue_usher.api.meta import Json, Model, decode
from kueue_usher.kube.kubeconfig import Account, KubeContext, Plugin, Server, find_context

log = logging.getLogger(__name__)

# Reading them can run a plugin, so a token that stays refused is not read for every request.
REREAD_SECONDS = 1.0
TOKEN_FILE_SECONDS = 60.0  # The kubelet replaces a pod's token long before it expires.

_Headers = list[tuple[str, str]]


class LoginError(Exception):
    """A program that gives credentials did not."""


class _Issued(Model, frozen=True):
    token: str = ""
    client_certificate_data: str = ""
    client_key_data: str = ""


class _ExecCredential(Model, frozen=True):
    status: _Issued


class Credentials:
    def __init__(self, kubeconfig: str | None, context: str | None) -> None:
        self._source = kubeconfig, context
        self._context = find_context(*self._source)
        self.server = self._context.server
        self._headers: _Headers = []
        self._loaded_at = 0.0
        self._reread_at = -REREAD_SECONDS
        self._rereading = asyncio.Lock()

    async def load(self) -> ssl.SSLContext:
        """Raise an OSError, a ValueError or a LoginError if they cannot be had."""
        self._loaded_at = time.monotonic()
        account = await _log_in(self._context)
        self._headers = _build_headers(account)
        return _build_tls(self.server, account)

    async def read_headers(self) -> _Headers:
        is_old = self._context.account.token_file and time.monotonic() - self._loaded_at > TOKEN_FILE_SECONDS
        return await self.reread() if is_old else self._headers

    async def reread(self) -> _Headers:
        async with self._rereading:
            if time.monotonic() - self._reread_at < REREAD_SECONDS:
                return self._headers
            self._loaded_at = time.monotonic()
            try:
                if self._context.account.auth_provider:
                    await _renew_with_kubectl(*self._source)
                found = find_context(*self._source)
                if found.server.server == self.server.server:  # Never show one cluster the token of another.
                    self._headers = _build_headers(await _log_in(found))
            except (OSError, ValueError, LoginError) as error:
                log.warning("cannot read the cluster's credentials again: %s", error)
            self._reread_at = time.monotonic()  # From its end, or each request that waited would log in anew.
            return self._headers


async def _log_in(context: KubeContext) -> Account:
    """Return the account with its token, and its plugin's certificate, in place."""
    account = context.account
    if account.token_file:
        return replace(account, token=_read(account.token_file).decode())
    if account.auth_provider:
        return replace(account, token=account.auth_provider.config.get("id-token", ""))
    if not account.exec or account.token or account.client_certificate or account.client_certificate_data:
        return account
    issued = await _run_plugin(account.exec, context.server)
    certificate, key = issued.client_certificate_data.encode(), issued.client_key_data.encode()
    return replace(account, token=issued.token, client_certificate_data=certificate, client_key_data=key)


async def _run_plugin(plugin: Plugin, server: Server) -> _Issued:
    """It shares our terminal, so that the user sees its prompts and can answer them."""
    is_interactive = plugin.interactive_mode != "Never" and sys.stdin.isatty()
    spec: Json = {"interactive": is_interactive}
    if plugin.provide_cluster_info:
        own = [each for each in server.extensions if each.get("name") == "client.authentication.k8s.io/exec"]
        spec["cluster"] = msgspec.to_builtins(server) | {
            "certificate-authority-data": _read_authority(server),
            "config": own[0].get("extension") if own else None,
        }
    info = msgspec.json.encode({"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": spec})
    env = {each.get("name", ""): each.get("value", "") for each in plugin.env}
    try:
        process = await asyncio.create_subprocess_exec(
            plugin.command,
            *plugin.args,
            env=os.environ | env | {"KUBERNETES_EXEC_INFO": info.decode()},
            stdin=None if is_interactive else asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
        )
    except FileNotFoundError:
        raise LoginError(f"the plugin {plugin.command} is not installed. {plugin.install_hint}") from None
    output, _ = await process.communicate()
    if process.returncode:
        raise LoginError(f"the plugin {plugin.command} exited with status {process.returncode}")
    return decode(output, _ExecCredential).status


async def _renew_with_kubectl(kubeconfig: str | None, context: str | None) -> None:
    """A refresh token may be good for one use, and only kubectl stores the next where it will look for it."""
    flags = [f"--kubeconfig={kubeconfig or ''}", f"--context={context or ''}", "--request-timeout=10s"]
    process = await asyncio.create_subprocess_exec(
        "kubectl", "version", *flags, stdout=asyncio.subprocess.DEVNULL
    )
    await process.wait()


def _build_headers(account: Account) -> _Headers:
    login = base64.b64encode(f"{account.username}:{account.password}".encode()).decode()
    basic = account.username and f"Basic {login}"
    headers = [
        ("Authorization", f"Bearer {account.token.strip()}" if account.token else basic),
        ("Impersonate-User", account.as_user),
        ("Impersonate-Uid", account.as_uid),
        *(("Impersonate-Group", group) for group in account.as_groups),
        *(
            (f"Impersonate-Extra-{quote(key, safe='')}", value)
            for key, values in account.as_user_extra.items()
            for value in values
        ),
    ]
    return [(name, value) for name, value in headers if value]


def _build_tls(server: Server, account: Account) -> ssl.SSLContext:
    tls = ssl.create_default_context(cadata=_read_authority(server).decode("ascii", "ignore") or None)
    tls.verify_flags &= ~ssl.VERIFY_X509_STRICT  # Python 3.13 would refuse some CAs that kubectl accepts.
    tls.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # And before it, an intermediate one.
    if server.insecure_skip_tls_verify:
        tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    if certificate := account.client_certificate_data or _read(account.client_certificate):
        with tempfile.TemporaryDirectory() as folder:  # It takes only a file.
            pair = Path(folder, "pair.pem")
            pair.write_bytes(certificate + b"\n" + (account.client_key_data or _read(account.client_key)))
            tls.load_cert_chain(pair)
    return tls


def _read_authority(server: Server) -> bytes:
    return server.certificate_authority_data or _read(server.certificate_authority)


def _read(path: str) -> bytes:
    return Path(path).read_bytes() if path else b""
