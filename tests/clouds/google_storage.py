"""Cloud Storage's JSON API: simple and resumable uploads, and downloads."""

import json
import re
from urllib.parse import parse_qsl, unquote, urlsplit

from tests.clouds.google_project import Refused


class Storage:
    """A part of the emulator."""

    def open_storage(self):
        self._buckets, self._uploads = {}, []

    def make_bucket(self, name):
        self._buckets[name] = {}
        return f"gs://{name}"

    def objects(self, bucket):
        with self.lock:
            return dict(self._buckets[bucket])

    def serve_storage(self, request):
        url = urlsplit(request.path)
        query = dict(parse_qsl(url.query))
        bucket, name = re.fullmatch(r"(?:/upload)?/storage/v1/b/([^/]+)/o(?:/([^/]+))?", url.path).groups()
        if bucket not in self._buckets:
            raise Refused(404, "notFound", "The specified bucket does not exist.")
        objects = self._buckets[bucket]
        if request.command == "GET":
            assert query["alt"] == "media"
            if unquote(name) not in objects:
                raise Refused(404, "notFound", f"No such object: {bucket}/{unquote(name)}")
            return 200, {}, objects[unquote(name)]
        assert url.path.startswith("/upload/")
        if "upload_id" in query:
            content = self._uploads[int(query["upload_id"])]
            start, total = map(
                int, re.fullmatch(r"bytes (\d+)-\d+/(\d+)", request.headers["Content-Range"]).groups()
            )
            content[start:] = request.body
            if len(content) < total:
                assert len(request.body) % 2**18 == 0
                return 308, {"Range": f"bytes=0-{len(content) - 1}"}, b""
        elif query["uploadType"] == "resumable":
            self._uploads.append(bytearray())
            address = f"https://{request.headers['Host']}{request.path}"
            return 200, {"Location": f"{address}&upload_id={len(self._uploads) - 1}"}, b""
        else:
            assert query["uploadType"] == "media"
            content = request.body
        objects[query["name"]] = bytes(content)
        return 200, {}, json.dumps({"name": query["name"], "size": str(len(content))}).encode()
