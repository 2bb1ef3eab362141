"""Enough of Hugging Face's HTTP API, on loopback, for huggingface_hub to list and download."""

import hashlib
import json
import re
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

COMMIT = "c" * 40
ROUTE = re.compile(r"(?:/api/models)?/([^/]+/[^/]+)(?:/(tree|revision|resolve)/([^/]+)/?(.*))?")


class MockHub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repositories, self.gated = {}, set()  # by name: each file's content
        self.requests, self.downloads = [], []


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub = self.server
        hub.requests.append(self.path)
        route = ROUTE.fullmatch(unquote(urlsplit(self.path).path))
        name, kind, revision, file = route.groups() if route else [None] * 4
        if (files := hub.repositories.get(name)) is None:
            return self.reply(401, b"", {"X-Error-Code": "RepoNotFound"})
        if revision not in (None, "main", COMMIT):
            return self.reply(404, b"", {"X-Error-Code": "RevisionNotFound"})
        if kind == "tree":
            tree = [
                {"type": "file", "path": path, "size": len(content), "oid": digest(content)}
                for path, content in files.items()
            ]
            return self.reply(200, json.dumps(tree).encode(), {})
        if kind != "resolve":
            return self.reply(200, json.dumps({"id": name, "sha": COMMIT}).encode(), {})
        if name in hub.gated:
            return self.reply(401, b"", {"X-Error-Code": "GatedRepo"})
        if self.command == "GET":
            hub.downloads.append(file)
        return self.reply(200, files[file], {"X-Repo-Commit": COMMIT, "ETag": digest(files[file])})

    do_HEAD = do_GET

    def reply(self, status, body, headers):
        self.send_response(status)
        for header in (headers | {"Content-Length": str(len(body))}).items():
            self.send_header(*header)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


def digest(content):
    return hashlib.sha1(content).hexdigest()
