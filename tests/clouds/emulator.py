"""What the emulators share: a server in the lab, faults to inject, and hosts behind instances."""

import contextlib
import functools
import math
import random
import ssl
import subprocess
import tempfile
import threading
import time
from collections import Counter, defaultdict, namedtuple
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

ADDRESS = "10.77.0.1"
_ON_DISK = ("home", "var-tmp", "cron")
Vm = namedtuple("Vm", "id zone machine_type tags state")


class Dropped(Exception):
    """The connection is closed with no reply."""


class Emulator:
    """Faults are keyed by the name of a call, as in `calls`.

    An identity is True for the launcher's, an instance's id for its own, or False for none.
    """

    per_call = math.inf  # How many machines one call can make.

    def __init__(self, lab, port, tls=None, with_hosts=True):
        self.lab, self.with_hosts = lab, with_hosts
        self.calls = Counter()
        self.latency = 0
        self.throttled = Counter()  # The next so many calls are refused.
        self.lost = Counter()  # The next so many calls have their effect, and no reply.
        self.drop_chance = self.throttle_chance = 0
        self.operation_seconds = 0  # Where the cloud has operations.
        self.denied = set()
        self.nonsense = {}  # A body that is given with a status of 200, as by a proxy.
        self.protected = set()  # Instances that cannot be terminated.
        self.late_listings = 0  # A new instance is missing from this many listings.
        self.capacity = {}  # How many more instances a zone, or a machine type, has to give.
        self.quota = None  # Of running instances.
        self.limits = {}  # The quotas that the account is told of, by the cloud's name for each.
        self.fills_quota = True  # Or a request that does not fit it whole is refused. Both are reported.
        self.not_sold = set()  # Pairs of a zone and a type.
        self.launcher_may = ["*"]  # Patterns of permissions. An instance has those of its identity.
        self.hooks = defaultdict(list)  # Called after a call's effect, before its reply.
        self.image_lag = 0  # A new image is pending in this many listings.
        self.images_fail = False
        self.booted_from = {}  # By instance: its image.
        self.hosts, self.host_options = {}, {}
        self.lock = threading.RLock()
        self._hidden = Counter()
        self._random = random.Random(0)
        self._power = ThreadPoolExecutor(1)
        with lab.inside():
            self._server = _Server((ADDRESS, port), _Handler)
            self._server.emulator, self._server.tls = self, tls
            threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()
        self._power.shutdown(cancel_futures=True)

    def handle(self, request):
        """Returns a status, headers and a body."""
        name, serve = self.route(request)
        time.sleep(self.latency)
        with self.lock:
            self.calls[name] += 1
            if self._random.random() < self.drop_chance / 2:
                raise Dropped
            if self.throttled[name] > 0:
                self.throttled[name] -= 1
                return self.throttle()
            if self.throttle_chance and name != "token" and self._random.random() < self.throttle_chance:
                return self.throttle()
            if name in self.nonsense:
                return 200, {}, self.nonsense[name]
            reply = self.deny(name) if name in self.denied else serve()
            is_lost = self.lost[name] > 0 or self._random.random() < self.drop_chance / 2
            self.lost[name] = max(self.lost[name] - 1, 0)
        for hook in list(self.hooks[name]):
            hook()
        if is_lost:
            raise Dropped
        return reply

    def worker_config(self, size=0, spot=False):
        return self.node_config(size, spot)

    def allowance(self, zone, machine_type, wanted):
        """How many may be made, and what is short if none."""
        room = {key: self.capacity.get(key, wanted) for key in (zone, machine_type)}
        left = wanted if self.quota is None else self.quota - len(self.running())
        left = left if self.fills_quota or left >= wanted else 0
        count = max(min(wanted, left, *room.values()), 0)
        for key in room.keys() & self.capacity.keys():
            self.capacity[key] -= count
        return count, "quota" if left <= 0 else "capacity"

    def hide(self, instance_id):
        self._hidden[instance_id] = self.late_listings

    def is_hidden(self, instance_id):
        self._hidden[instance_id] -= 1
        return self._hidden[instance_id] >= 0

    def power_on(self, instance_id, ip, public_ip, keys, identity, variables=()):
        """Only the boot comes later, so every instance that a test can list is in `hosts`."""
        if not self.with_hosts:
            return
        if not (host := self.hosts.get(instance_id)):
            environment = self.environment(identity) | dict(variables)
            options = {"authorized": keys, "environment": environment, "public_ip": public_ip}
            host = self.lab.host(instance_id, ip=ip, booted=False, **options | self.host_options)
            self.restore_disk(instance_id, host)
            self.hosts[instance_id] = host
        booted = self._power.submit(lambda: host.is_on or host.boot())
        booted.add_done_callback(lambda done: done.cancelled() or done.result())

    def save_disk(self, instance_id, image):
        """All that a host keeps over a boot. Its /etc is the lab's, and so its host key is never copied."""
        if host := self.hosts.get(instance_id):
            (folder := self.lab.disk / "machine-images" / image).mkdir(parents=True)
            subprocess.run(["cp", "-a", *(host.disk / each for each in _ON_DISK), folder], check=True)

    def restore_disk(self, instance_id, host):
        """Before a new host's first boot. The cloud adds its keys to those that the image has."""
        if (folder := self.lab.disk / "machine-images" / self.booted_from.get(instance_id, "-")).is_dir():
            given = host.read(".ssh/authorized_keys")
            subprocess.run(["cp", "-a", *(folder / each for each in _ON_DISK), host.disk], check=True)
            host.write(".ssh/authorized_keys", host.read(".ssh/authorized_keys") + given)

    def power_off(self, instance_id):
        if instance_id in self.hosts:
            self._power.submit(self.hosts[instance_id].power_off)


@functools.cache
def _certificate(names):
    listed = ",".join([f"IP:{ADDRESS}", *(f"DNS:{name}" for name in names)])
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=lab"
    with tempfile.TemporaryDirectory() as folder:
        files = ["-keyout", "key", "-out", "crt", "-addext", f"subjectAltName={listed}"]
        subprocess.run([*command.split(), *files], cwd=folder, check=True, capture_output=True)
        return {path.name: path.read_text() for path in Path(folder).iterdir()}


def serve_as(lab, stem, *names):
    """Gives the names to this address in the lab, with a certificate in STEM.crt for clients to trust."""
    lab.name_address(ADDRESS, *names)
    for ending, text in _certificate(names).items():
        (lab.disk / f"{stem}.{ending}").write_text(text)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(lab.disk / f"{stem}.crt", lab.disk / f"{stem}.key")
    return tls


def public_twin(ip):
    return "10.78." + ip.split(".", 2)[2]


class _Server(ThreadingHTTPServer):
    request_queue_size = 256

    def server_bind(self):
        self.socket.bind(self.server_address)  # The usual one looks its own name up.

    def finish_request(self, request, client_address):
        try:
            request = self.tls.wrap_socket(request, server_side=True) if self.tls else request
            with request:
                super().finish_request(request, client_address)
        except OSError as error:
            if "SSL" in str(error) and "EOF" not in str(error):
                self.emulator.calls["TLS error"] += 1


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def _serve(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.close_connection = True
        with contextlib.suppress(Dropped):
            status, headers, body = self.server.emulator.handle(self)
            self.send_response(status)
            for name, value in (headers | {"Content-Length": len(body)}).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)
            self.close_connection = False

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = _serve

    def log_message(self, *_):
        pass
