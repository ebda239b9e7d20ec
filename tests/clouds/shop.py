"""The service behind shop_module's NodeProvider. Like Ray's interface, it has no idempotency key."""

import itertools
import json
from pathlib import Path

from tests.clouds.emulator import ADDRESS, Emulator, Vm, public_twin

MODULE = Path(__file__).with_name("shop_module")


class Shop(Emulator):
    kind, zones, per_call = "external", ("only",), 5
    create_call = bulk_call = "create"
    list_call, price_call = "list", None
    machine_types = ("size-2", "size-4")

    def __init__(self, lab, **options):
        self.machines, self.accounts, self.pids, self._numbers = {}, set(), set(), itertools.count(2)
        super().__init__(lab, 8100, **options)

    def provider(self, **keys):
        return {
            "type": "external",
            "module": "shop_provider.ShopProvider",
            "url": f"http://{ADDRESS}:8100",
            **keys,
        }

    def node_config(self, size=0, spot=False):
        return {"size": self.machine_types[size]}

    def environment(self, identity=True):
        return {"PYTHONPATH": str(MODULE), "PYTHONDONTWRITEBYTECODE": "1"} if identity else {}

    in_process_environment = environment

    def instances(self):
        with self.lock:
            return [
                Vm(name, "only", m["config"]["size"], m["tags"], "running")
                for name, m in self.machines.items()
            ]

    running = instances

    def destroy(self, name):
        with self.lock:
            del self.machines[name]
            self.power_off(name)

    def throttle(self):
        return 429, {}, b"slow down"

    def deny(self, name):
        return 403, {}, b"forbidden"

    def route(self, request):
        name, fields = request.path[1:], json.loads(request.body)

        def serve():
            self.pids.add(fields.pop("pid"))
            if "name" in fields and (fields["name"] not in self.machines or fields["name"] in self.protected):
                return 404 + 5 * (fields["name"] in self.protected), {}, b""
            return 200, {}, json.dumps(getattr(self, f"_{name}")(**fields)).encode()

        return name, serve

    def _bootstrap(self):
        return {"name": "shopper", "key": self.lab.private_key}

    def _list(self, cluster, account):
        self.accounts.add(account)
        return {
            name: m
            for name, m in self.machines.items()
            if m["cluster"] == cluster and not self.is_hidden(name)
        }

    def _get(self, cluster, name):
        return self.machines[name]

    def _create(self, cluster, config, tags, count):
        """It is silent when it makes fewer."""
        assert count <= self.per_call
        count, short = self.allowance("only", config["size"], count)
        for number in itertools.islice(self._numbers, count):
            name, ip = f"shop-{number}", f"172.31.{number // 250}.{number % 250 + 1}"
            self.machines[name] = {"cluster": cluster, "config": config, "tags": dict(tags), "ip": ip}
            self.machines[name]["public_ip"] = public_twin(ip)
            self.hide(name)
            self.power_on(name, ip, public_twin(ip), self.lab.public_key, False)
        return None if count else short

    def _tag(self, cluster, name, tags):
        self.machines[name]["tags"] |= tags

    def _terminate(self, cluster, name):
        self.destroy(name)

    def _clean_up(self, cluster):
        assert not self.machines
