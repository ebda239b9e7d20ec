"""A NodeProvider as a third party would write it for Ray, with the habits of those that exist."""

import json
import os
import urllib.error
import urllib.request

from ray.autoscaler.node_launch_exception import NodeLaunchException
from ray.autoscaler.node_provider import NodeProvider


def ask(url, call, **fields):
    request = urllib.request.Request(f"{url}/{call}", json.dumps(fields | {"pid": os.getpid()}).encode())
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=60) as reply:
        return json.load(reply)


class ShopProvider(NodeProvider):
    def __init__(self, provider_config, cluster_name):
        super().__init__(provider_config, cluster_name)
        self.account, self.cached = provider_config["account"], {}  # Only `bootstrap_config` gives that.
        print('{"ok": true, "result": "it prints as it likes"}', end="")

    def ask(self, call, **fields):
        return ask(self.provider_config["url"], call, cluster=self.cluster_name, **fields)

    @staticmethod
    def fillout_available_node_types_resources(config):
        for each in config["available_node_types"].values():
            each["resources"] = {"CPU": int(each["node_config"]["size"].rpartition("-")[2])} | each[
                "resources"
            ]
        return config

    @staticmethod
    def bootstrap_config(config):
        account = ask(config["provider"]["url"], "bootstrap")
        path = os.path.expanduser("~/shop-key")
        with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600), "w") as file:
            file.write(account["key"])
        config["provider"]["account"] = account["name"]
        config["auth"] |= {"ssh_user": "ubuntu", "ssh_private_key": path}
        config["head_node"] = {"role": "may-launch"}
        return config

    def prepare_for_head_node(self, config):
        return config | {"provider": config["provider"] | {"account": f"{self.account}-on-head"}}

    def non_terminated_nodes(self, tag_filters):
        self.cached = self.ask("list", account=self.account)
        return [name for name, each in self.cached.items() if tag_filters.items() <= each["tags"].items()]

    def node_tags(self, node_id):
        return (
            self.ask("get", name=node_id)["tags"]
            if self.provider_config.get("asks")
            else self.cached[node_id]["tags"]
        )

    def internal_ip(self, node_id):
        return self.cached[node_id]["ip"]

    def external_ip(self, node_id):
        return self.cached[node_id]["public_ip"]

    def create_node(self, node_config, tags, count):
        if refusal := self.ask("create", config=node_config, tags=tags, count=count):
            raise NodeLaunchException(refusal, "the shop has none for you", None)

    def set_node_tags(self, node_id, tags):
        self.ask("tag", name=node_id, tags=tags)

    def terminate_node(self, node_id):
        self.ask("terminate", name=node_id)

    def cleanup_cluster_resources(self):
        self.ask("clean_up")


class WithRunner(ShopProvider):
    def get_command_runner(self, *arguments):
        return super().get_command_runner(*arguments)


class WithoutUpdaters(ShopProvider):
    @staticmethod
    def bootstrap_config(config):
        return config | {"provider": config["provider"] | {"disable_node_updaters": True}}


class AddsToSetup(ShopProvider):
    @staticmethod
    def bootstrap_config(config):
        config["worker_setup_commands"].append("mount the shop's disk")
        config["file_mounts"]["~/token"] = "~/token"
        return ShopProvider.bootstrap_config(config)


class WithoutKey(ShopProvider):
    @staticmethod
    def bootstrap_config(config):
        return config


class WithNumbers(ShopProvider):
    """Its ids are numbers, as its service gives them."""

    def non_terminated_nodes(self, tag_filters):
        names = super().non_terminated_nodes(tag_filters)
        self.names = {int(name.rpartition("-")[2]): name for name in names}
        self.cached = {number: self.cached[name] for number, name in self.names.items()}
        return list(self.names)

    def set_node_tags(self, node_id, tags):
        super().set_node_tags(self.names[node_id], tags)

    def terminate_node(self, node_id):
        super().terminate_node(self.names[node_id])
