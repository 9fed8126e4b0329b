"""The parts of the Hub's HTTP API that downloads use, served from local directories."""

import hashlib
import json
import os
import re
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit

_API_PATH = re.compile(r"/api/(?:datasets|models)/([^/]+/[^/]+)(?:/(revision|tree|paths-info)/(\w+)/?(.*))?")
_FILE_PATH = re.compile(r"(?:/datasets)?/([^/]+/[^/]+)/resolve/(\w+)/(.+)")


class MockHub:
    """A handler for `serve_http`. `root/COMMIT/org/name` contains each commit of each repository."""

    def __init__(self, root, commit):
        self.root, self.commit = root, commit
        self.downloads, self.request_count = [], 0
        self.should_fail = lambda path: False

    def __call__(self, request):
        url = urlsplit(request.path)
        path, body = unquote(url.path), request.rfile.read(int(request.headers["Content-Length"] or 0))
        self.request_count += 1
        if self.should_fail(path):
            return 503, {}, b""
        if match := _API_PATH.fullmatch(path):
            content = self._handle_api_request(*match.groups(), "recursive=true" in url.query.lower(), body)
            if content is not None:
                return 200, {"Content-Type": "application/json"}, json.dumps(content).encode()
        elif match := _FILE_PATH.fullmatch(path):
            commit = self._resolve_revision(match[2])
            if (file := self.root / commit / match[1] / match[3]).is_file():
                self.downloads += [match[3]] * (request.command == "GET")
                return 200, {"X-Repo-Commit": commit, "ETag": f'"{_hash_file(file)}"'}, file.read_bytes()
        return 404, {"X-Error-Code": "EntryNotFound"}, b""

    def _resolve_revision(self, revision):
        return self.commit if revision in (None, "main") else revision

    def _handle_api_request(self, repository, endpoint, revision, subpath, is_recursive, body):
        commit = self._resolve_revision(revision)
        directory = self.root / commit / repository
        if not (directory / (subpath or "")).exists():
            return None
        if endpoint == "tree":
            paths = sorted((directory / subpath).glob("**/*" if is_recursive else "*"))
        elif endpoint == "paths-info":
            paths = [directory / name for name in parse_qs(body.decode())["paths"] if (directory / name).exists()]
        else:
            return {"id": repository, "sha": commit}
        return [
            {"path": path.relative_to(directory).as_posix(), "size": path.stat().st_size}
            | ({"type": "file", "oid": _hash_file(path)} if path.is_file() else {"type": "directory", "oid": commit})
            for path in paths
        ]


def _hash_file(path):
    return hashlib.sha1(path.read_bytes()).hexdigest()


def build_environment(address):
    """Return the environment of a subprocess that has a separate Hub cache, and sends requests only to `address`."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
    hub_settings = {"HF_ENDPOINT": address, "HF_HOME": str(Path("hf").absolute()), "HF_UPDATE_DOWNLOAD_COUNTS": "0"}
    return environment | hub_settings | {"HF_HUB_DISABLE_TELEMETRY": "1", "NO_PROXY": "*"}
