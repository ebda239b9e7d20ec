"""What all machines of a cluster share: a group, an identity and a network. Ray gives them the same names."""

import hashlib
import random
import uuid
from dataclasses import dataclass
from typing import Any

from orchestrator.config.spec import ClusterSpec
from orchestrator.providers.azure.api import Api
from orchestrator.providers.azure.settings import Section
from orchestrator.providers.contract import fatal
from orchestrator.providers.errors import ApiError, ignoring, is_denial, through_throttling
from orchestrator.providers.survey import Survey

VMS = "Microsoft.Compute/virtualMachines"
_CONTRIBUTOR = "b24988ac-6180-42a0-ab88-20f7382dd24c"


@dataclass(frozen=True)
class Shared:
    api: Api
    spec: ClusterSpec
    section: Section

    @property
    def group(self) -> str:
        return f"{self.api.root}/resourceGroups/{self.section.resource_group}"

    def vm(self, name: str) -> str:
        return f"{self.group}/providers/{VMS}/{name}"

    def named(self, kind: str, ending: str) -> str:
        return f"{self.group}/providers/{kind}/{self.section.shared_name(self.spec.name, ending)}"

    @property
    def network(self) -> str:
        return self.named("Microsoft.Network/virtualNetworks", "vnet")

    @property
    def subnet(self) -> str:
        return f"{self.network}/subnets/{self.section.shared_name(self.spec.name, 'subnet')}"

    @property
    def firewall(self) -> str:
        return self.named("Microsoft.Network/networkSecurityGroups", "nsg")

    @property
    def identity(self) -> str:
        kind, section = "Microsoft.ManagedIdentity/userAssignedIdentities", self.section
        if section.msi_name:
            group = f"{self.api.root}/resourceGroups/{section.msi_resource_group}"
            return f"{group}/providers/{kind}/{section.msi_name}"
        return self.named(kind, "msi")

    @property
    def assignment(self) -> str:
        name = hashlib.md5(self.section.shared_name(self.spec.name, "ra").encode(), usedforsecurity=False)
        return f"{self.group}/providers/Microsoft.Authorization/roleAssignments/{uuid.UUID(name.hexdigest())}"

    def given_identity(self) -> Any:
        """None if it is ours to make, and is not made yet."""
        if (found := self.api.find(self.identity)) is None and self.section.msi_name:
            raise fatal(f"there is no identity {self.identity}", "correct `msi_name`, or remove it")
        return found

    def ensure(self, survey: Survey) -> tuple[str, bool]:
        """Gives the identity's client id, and whether its role is new. What exists is left as it is."""
        identity, where = self.given_identity(), {"location": self.section.region}
        if self.api.find(self.group) is None:
            self.api.complete("PUT", self.group, where | {"tags": self.section.tags})
        identity = identity or self.api.call("PUT", self.identity, where).body
        is_new = self._ensure_role(identity["properties"]["principalId"], survey)
        if self.api.find(self.firewall) is None:
            self.api.complete(
                "PUT", self.firewall, where | {"properties": {"securityRules": [self._ssh_rule()]}}
            )
        if self.api.find(self.network) is None:
            self.api.complete("PUT", self.network, where | {"properties": self._network()})
        return identity["properties"]["clientId"], is_new

    def _ensure_role(self, principal: str, survey: Survey) -> bool:
        role = f"{self.api.root}/providers/Microsoft.Authorization/roleDefinitions/{_CONTRIBUTOR}"
        wanted = {"roleDefinitionId": role, "principalId": principal, "principalType": "ServicePrincipal"}
        try:
            if found := self.api.find(self.assignment):
                if found["properties"]["principalId"] == principal:
                    return False
                self.api.call("DELETE", self.assignment)  # It is of an identity that has been replaced.
            with ignoring(409):  # It has that role under another name.
                through_throttling(self.api.once)("PUT", self.assignment, {"properties": wanted})
                return True
        except ApiError as error:
            if not is_denial(error):
                raise
            cause = (
                f"you may not make the head a Contributor of {self.section.resource_group} ({error.cause})"
            )
            if not self.section.msi_name:
                raise fatal(
                    cause, "ask an Owner for an identity with that role, and give it in `msi_name`"
                ) from error
            survey.warn("permission", "", cause, f"see to it that {self.section.msi_name} has that role")
        return False

    def _ssh_rule(self) -> dict[str, Any]:
        anywhere = dict.fromkeys(("sourceAddressPrefix", "sourcePortRange", "destinationAddressPrefix"), "*")
        rule = {"priority": 1000, "protocol": "Tcp", "access": "Allow", "direction": "Inbound", **anywhere}
        return {
            "name": "SSH",
            "properties": rule | {"destinationPortRange": str(self.spec.auth.ssh_port or 22)},
        }

    def _network(self) -> dict[str, Any]:
        block = str(
            self.section.subnet_mask or f"10.{random.Random(self.section.mark).randint(1, 254)}.0.0/16"
        )
        # Without the last, a new network gives a machine that has no public address no way out.
        subnet = {
            "addressPrefix": block,
            "networkSecurityGroup": {"id": self.firewall},
            "defaultOutboundAccess": True,
        }
        subnets = [{"name": self.subnet.rpartition("/")[2], "properties": subnet}]
        return {"addressSpace": {"addressPrefixes": [block]}, "subnets": subnets}

    def remove(self) -> None:
        """The network first: Azure refuses that while it is in use. The group may hold other things."""
        with ignoring(404):
            for path in (
                self.network,
                self.firewall,
                *[self.assignment, self.identity] * (not self.section.msi_name),
            ):
                self.api.complete("DELETE", path)
