"""A loopback server that stands in for both Zenodo and YouTube."""

import hashlib
import io
import json
import re
import tarfile
import threading
import zipfile
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from sed_nb.data import fetch
from sed_nb.data.fetch import youtube


def record(files):
    """What Zenodo's API says of a record with these `files`."""
    listing = [
        {"key": name, "size": len(content), "checksum": f"md5:{hashlib.md5(content).hexdigest()}"}
        for name, content in files.items()
        if isinstance(content, bytes)
    ]
    return json.dumps({"files": listing}).encode()


class Handler(BaseHTTPRequestHandler):
    """Serves `server.files` by their last name. A (status, reason) pair is a refusal."""

    def do_GET(self):
        server, name = self.server, self.path.rpartition("/")[2]
        server.requests.append(self.headers)
        if server.busy and (seconds := server.busy.pop(0)):
            self.send_response(429)
            self.send_header("Retry-After", seconds)
            self.end_headers()
            return
        if self.path.startswith("/api/records/") and server.files:
            self.send_response(200)
            self.end_headers()
            self.wfile.write(server.record or record(server.files))
            return
        content = server.files.get(name, (404, "Not Found"))
        asked = re.match(r"bytes=(\d+)-", self.headers.get("Range", "")) if server.ranges else None
        start = int(asked[1]) if asked else 0
        if self.command == "GET":
            server.gets.append((name, start))
        if isinstance(content, tuple):
            self.send_error(*content)
            return
        self.send_response(206 if asked else 200)
        if asked:
            self.send_header("Content-Range", f"bytes {start}-{len(content) - 1}/{len(content)}")
        self.send_header("Content-Length", str(len(content) - start))
        self.send_header("Content-Type", "application/x-data" if "." in name else "text/html")
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(content[start : server.breaks_at(name, start)])

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@contextmanager
def serving():
    """Inside this block, both hosts are replaced by the server that it yields."""
    with (
        ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server,
        pytest.MonkeyPatch.context() as patch,
    ):
        server.files, server.gets, server.ranges = {}, [], True
        server.requests, server.busy, server.record = [], [], None
        server.breaks_at = lambda name, start: None
        server.handle_error = lambda *_: None  # ffmpeg hangs up once it has its seconds
        server.url = f"http://127.0.0.1:{server.server_port}"
        patch.setattr(fetch, "ZENODO", server.url)
        patch.setattr(youtube, "WATCH", f"{server.url}/watch/")
        patch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def tarred(files, links=()):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz", compresslevel=0) as tar:
        for name, target in links:
            link = tarfile.TarInfo(name)
            link.type, link.linkname = tarfile.SYMTYPE, target
            tar.addfile(link)
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return packed.getvalue()


def zipped(files):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return packed.getvalue()


def publish_video(server, word, sound, seconds, suffix="wav"):
    """A page that yt-dlp's generic extractor understands, and the sound that it points to."""
    video = f"{word:_<11}"
    facts = {"@context": "https://schema.org", "@type": "VideoObject", "name": video}
    facts |= {"contentUrl": f"{server.url}/{video}.{suffix}", "duration": f"PT{seconds}S"}
    page = f'<html><script type="application/ld+json">{json.dumps(facts)}</script></html>'
    server.files |= {video: page.encode(), f"{video}.{suffix}": sound}
