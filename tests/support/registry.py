"""A real registry on loopback: open over HTTP, or over HTTPS behind a password or a token service."""

import base64
import contextlib
import http.server
import json
import ssl
import subprocess
import threading
import time
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

from tests.support.programs import free_port, need, wait_until
from tests.support.servers import listens, serving

USER, PASSWORD = "builder", "correct-horse-battery"
BASIC = base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode()
_BCRYPT = "$2b$04$E4pDPGyApGb5sZ1W83XSQ.F/A/bq7sTG0AVR3ZR/qa9vsT0Z2I/p6"


@dataclass
class Registry:
    folder: Path
    port: int

    @property
    def address(self):
        return f"127.0.0.1:{self.port}"

    @property
    def certificate(self):
        return self.folder / "certificate.pem"

    def blob(self, digest):
        digits = digest.removeprefix("sha256:")
        return self.folder / f"data/docker/registry/v2/blobs/sha256/{digits[:2]}/{digits}/data"


@contextlib.contextmanager
def private_registry(directory, auth=None):
    """`auth` is None, "htpasswd" or "token"."""
    program, registry = need("docker-registry"), Registry(directory, free_port())
    config = {
        "version": 0.1,
        "storage": {"filesystem": {"rootdirectory": f"{directory}/data"}},
        "http": {"addr": registry.address},
    }
    with contextlib.ExitStack() as stack:
        if auth:
            certificate, key = str(registry.certificate), f"{directory}/key.pem"
            openssl(
                *("req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=registry", "-days", "2"),
                *("-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate),
            )
            config["http"]["tls"] = {"certificate": certificate, "key": key}
        if auth == "htpasswd":
            (directory / "htpasswd").write_text(f"{USER}:{_BCRYPT}\n")
            config["auth"] = {auth: {"realm": "test", "path": f"{directory}/htpasswd"}}
        elif auth == "token":
            realm = stack.enter_context(_token_service(certificate, key))
            config["auth"] = {
                auth: {"realm": realm, "service": "s", "issuer": "i", "rootcertbundle": certificate}
            }
        (directory / "config.yml").write_text(json.dumps(config))
        stack.enter_context(serving([program, "serve", directory / "config.yml"], directory / "log"))
        wait_until(lambda: listens(registry.port), "the registry")
        yield registry


def openssl(*words, data=None):
    return subprocess.run([need("openssl"), *words], input=data, capture_output=True, check=True).stdout


@contextlib.contextmanager
def _token_service(certificate, key):
    """Grants what is asked to the one user, and pulling to anyone, as Docker Hub and Harbor do."""

    def encoded(data):
        return base64.urlsafe_b64encode(
            data if isinstance(data, bytes) else json.dumps(data).encode()
        ).rstrip(b"=")

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            given = self.headers.get("Authorization")
            _, name, actions = parse_qs(urlsplit(self.path).query)["scope"][0].split(":")
            access = {
                "type": "repository",
                "name": name,
                "actions": actions.split(",") if given else ["pull"],
            }
            claims = {"iss": "i", "aud": "s", "exp": int(time.time()) + 600, "access": [access]}
            chain = ["".join(Path(certificate).read_text().splitlines()[1:-1])]
            signed = encoded({"typ": "JWT", "alg": "RS256", "x5c": chain}) + b"." + encoded(claims)
            token = signed + b"." + encoded(openssl("dgst", "-sha256", "-sign", key, data=signed))
            body = (
                json.dumps({"token": token.decode()}).encode() if given in (None, f"Basic {BASIC}") else b""
            )
            self.send_response(200 if body else 401)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"https://127.0.0.1:{server.server_port}/token"
        finally:
            server.shutdown()
