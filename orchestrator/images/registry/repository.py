"""Implements a client for one OCI repository, using the API of opencontainers/distribution-spec."""

from __future__ import annotations

import base64
import contextlib
import hashlib
import io
import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO
from urllib.parse import urljoin, urlsplit

import requests

from orchestrator.errors import CommandError, OrchError
from orchestrator.host import passthrough
from orchestrator.host.machine import Host
from orchestrator.host.streams import CHUNK, chunks
from orchestrator.host.task import Task
from orchestrator.images.reference import DIGEST, DOCKER_HUB, Reference
from orchestrator.images.registry.credentials import find_login

MANIFEST = "application/vnd.oci.image.manifest.v1+json"
_ACCEPT = (
    f"{MANIFEST}, application/vnd.oci.image.index.v1+json, "
    "application/vnd.docker.distribution.manifest.v2+json, "
    "application/vnd.docker.distribution.manifest.list.v2+json"
)
_CONNECT_SECONDS = 10
_SILENCE_SECONDS = 60
_COMMIT_SECONDS = 900  # a registry sends nothing while it moves a large upload into storage


def digest_of(data: bytes) -> str:
    return "sha256:" + hashlib.sha256(data).hexdigest()


@dataclass(frozen=True)
class Blob:
    media_type: str
    digest: str
    size: int


@dataclass(frozen=True)
class Manifest:
    digest: str
    layers: tuple[Blob, ...]  # empty for a multi-platform index


@dataclass(frozen=True)
class _Body:
    """A request body with a known length, which avoids chunked encoding and can be resent after a login."""

    stream: BinaryIO
    size: int
    task: Task

    def __len__(self) -> int:
        return self.size

    def __iter__(self) -> Iterator[bytes]:
        return chunks(self.stream, 0, self.size, self.task)


class Repository:
    def __init__(self, reference: Reference, host: Host, task: Task, *, https: bool) -> None:
        self.reference, self.https = reference, https
        self.login = find_login(reference.registry, host)
        self._task = task
        self._server = "registry-1.docker.io" if reference.registry == DOCKER_HUB else reference.registry
        self._base = f"{'https' if https else 'http'}://{self._server}/v2/{reference.repository}/"
        self._authorization = ""
        self._session = requests.Session()
        # Pass the bundle with each request, because REQUESTS_CA_BUNDLE overrides the session's setting.
        bundle = passthrough.ca_bundle(host)
        self._settings: dict[str, Any] = {
            "verify": str(bundle) if bundle else True,
            "timeout": (_CONNECT_SECONDS, _SILENCE_SECONDS),
        }

    def manifest(self, version: str) -> Manifest | None:
        answer = self._request("GET", f"manifests/{version}", {"Accept": _ACCEPT}, also=404)
        if answer.status_code == 404:
            return None
        digest = digest_of(answer.content)
        stated = version if re.fullmatch(DIGEST, version) else answer.headers.get("Docker-Content-Digest")
        if stated and stated != digest:
            raise self._damaged("manifest")
        try:
            layers = json.loads(answer.content).get("layers", ())
            blobs = tuple(Blob(layer["mediaType"], layer["digest"], int(layer["size"])) for layer in layers)
            if all(re.fullmatch(DIGEST, blob.digest) for blob in blobs):
                return Manifest(digest, blobs)
        except (ValueError, KeyError, TypeError, AttributeError):
            pass
        raise OrchError(f"{self._server} did not respond like a registry", fix="check the host name")

    def put_manifest(self, version: str, content: bytes) -> None:
        self._request("PUT", f"manifests/{version}", {"Content-Type": MANIFEST}, data=content)
        stored = self.manifest(version)
        if not stored or stored.digest != digest_of(content):
            raise self._damaged("manifest")

    def upload(self, blob: Blob, content: Path | bytes) -> None:
        """Upload a blob unless the registry already has it. The registry verifies the digest."""
        if self._request("HEAD", f"blobs/{blob.digest}", also=404).status_code != 404:
            return
        opened = self._request("POST", "blobs/uploads/")
        with content.open("rb") if isinstance(content, Path) else io.BytesIO(content) as stream:
            self._request(
                "PUT",
                urljoin(opened.url, opened.headers.get("Location", "")),
                {"Content-Type": "application/octet-stream"},
                params={"digest": blob.digest},
                data=_Body(stream, blob.size, self._task),
                timeout=_COMMIT_SECONDS,
            )

    def read(self, blob: Blob) -> bytes:
        content = self._request("GET", f"blobs/{blob.digest}").content
        if digest_of(content) != blob.digest:
            raise self._damaged("file")
        return content

    def download(self, blob: Blob, partial: Path) -> None:
        """Download a blob into `partial`, resuming if the registry allows it. A corrupt file is removed."""
        with partial.open("a+b") as stream, self._transport():
            running = hashlib.sha256()
            have = stream.tell()
            for chunk in chunks(stream, 0, have, self._task):
                running.update(chunk)
            if have < blob.size:
                headers = {"Accept-Encoding": "identity", **({"Range": f"bytes={have}-"} if have else {})}
                with self._request("GET", f"blobs/{blob.digest}", headers, stream=True) as answer:
                    if answer.status_code != 206:
                        stream.truncate(0)
                        running, have = hashlib.sha256(), 0
                    for chunk in answer.iter_content(CHUNK):
                        stream.write(chunk)
                        running.update(chunk)
                        self._task.progress(have := have + len(chunk), blob.size)
                        if have > blob.size:
                            break
        if have < blob.size:
            raise CommandError(f"the download from {self._server} stopped early: unexpected EOF")
        if "sha256:" + running.hexdigest() != blob.digest:
            partial.unlink()
            raise self._damaged("image")

    def _damaged(self, what: str) -> OrchError:
        message = f"the {what} from {self.reference.name} failed verification: its digest does not match"
        return OrchError(message, fix="try again; if it fails again, the registry's copy is damaged")

    def _request(
        self, method: str, path: str, headers: Mapping[str, str] | None = None, also: int = 0, **options: Any
    ) -> requests.Response:
        """Send a request, and raise an error unless the status is a success or is allowed by `also`."""
        url = urljoin(self._base, path)
        options = {"headers": headers, "auth": self._authorize, **self._settings, **options}
        self._task.check_cancelled()
        with self._transport():
            answer = self._session.request(method, url, **options)
            if answer.status_code == 401 and urlsplit(answer.url).netloc == self._server:
                self._log_in(answer.headers.get("WWW-Authenticate", ""))
                answer = self._session.request(method, url, **options)
            if not answer.ok and answer.status_code != also:
                raise self._refusal(answer)
        return answer

    def _authorize(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        # An upload may be redirected to a storage service, which must not receive the credentials.
        if self._authorization and urlsplit(request.url or "")[:2] == urlsplit(self._base)[:2]:
            request.headers["Authorization"] = self._authorization
        return request

    def _log_in(self, challenge: str) -> None:
        login = self.login
        basic = (
            "Basic " + base64.b64encode(f"{login.user}:{login.password}".encode()).decode() if login else ""
        )
        if not challenge.lower().startswith("bearer"):
            self._authorization = basic
            return
        asked = dict(re.findall(r'(\w+)="([^"]*)"', challenge))
        realm = asked.get("realm", "")
        if self.https and not realm.startswith("https://"):
            message = f"{self._server} asks for the login to be sent over plain HTTP"
            raise OrchError(message, fix="tell the registry's administrators")
        query = {key: asked[key] for key in ("service", "scope") if key in asked}
        if login and login.is_refresh_token:
            grant = {"grant_type": "refresh_token", "refresh_token": login.password, "client_id": "orch"}
            answer = self._session.post(realm, data=query | grant, **self._settings)
        else:
            headers = {"Authorization": basic} if basic else {}
            answer = self._session.get(realm, params=query, headers=headers, **self._settings)
        if not answer.ok:
            raise self._refusal(answer)
        token = answer.json()
        self._authorization = f"Bearer {token.get('token') or token.get('access_token')}"

    def _refusal(self, answer: requests.Response) -> OrchError:
        status = f"{answer.status_code} {answer.reason}"
        if answer.status_code in (401, 403):
            who = (
                f"the login of {self.login.user or 'this user'}" if self.login else "a request with no login"
            )
            fix = f"apptainer registry login --username USER oras://{self._server}, or docker login"
            return OrchError(f"{self.reference.name} refused {who}: {status}", fix=fix)
        details = re.findall(r'"message": ?"([^"]{1,200})"', answer.text)
        return CommandError("; ".join([f"{self.reference.name} answered {status}", *details[:3]]))

    @contextlib.contextmanager
    def _transport(self) -> Iterator[None]:
        try:
            yield
        except requests.RequestException as error:
            # A URL's query may contain a signed token, and the error for an invalid header quotes the header.
            text = self._task.redact(re.sub(r"\?\S+|(Basic|Bearer) \S+", "", str(error)))
            if re.search("WRONG_VERSION_NUMBER|record.layer.failure", text, re.I):
                fix = "if it is meant to use plain HTTP, add --no-https"
                raise OrchError(f"{self._server} does not support HTTPS", fix=fix) from None
            reason = re.search(r"\[(?:Errno -?\d+|SSL: \w+)\] ([^'\")(]+)", text)
            message = f"the connection to {self._server} failed: {reason[1].strip() if reason else text}"
            raise CommandError(message, output=[f"{type(error).__name__}: {text}"]) from None
