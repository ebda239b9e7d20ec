"""A provider from outside rayfleet, for test_plugin.py. It rents out the hosts that a folder lists."""

from dataclasses import replace
from pathlib import Path

from orchestrator.config.defaults import Defaults
from orchestrator.config.spec import Traits
from orchestrator.model.jobs import ProviderReply
from orchestrator.model.machines import Machine, Outcome
from orchestrator.providers.claims import Claims
from orchestrator.providers.contract import Client, Plugin


class Toy(Plugin):
    traits = Traits(bills=True, boot_seconds=60)
    keys = ("shop",)
    defaults = Defaults(node_types={"head": {}, "worker": {"resources": {"CPU": 1}, "min_workers": 1}})

    def connect(self, spec, files, head):
        return Shop(spec)


class Shop(Client):
    def __init__(self, spec):
        super().__init__(spec)
        self._folder = Path(spec.provider.model_extra["shop"])
        self._rented = Claims(self._folder / spec.name)

    def machines(self):
        return self._rented.machines()

    def launch(self, request):
        like = Machine("", request.node_type, "", is_head=request.is_head, token=request.token)
        stock = (self._folder / "stock").read_text().split()
        offered = (replace(like, id=f"toy-{n}", ip=ip, public_ip=ip) for n, ip in enumerate(stock))
        return ProviderReply(tuple(self._rented.take(request, offered)))

    def release(self, machines, disk="usual"):
        self._rented.give_back(machines)
        return {machine.id: Outcome() for machine in machines}
