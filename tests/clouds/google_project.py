"""What a Google project has besides instances: who may call what, images, types, networks and quotas."""

import json
import re
from fnmatch import fnmatchcase

PROJECT = "lab-project"
LINK = f"https://www.googleapis.com/compute/v1/projects/{PROJECT}"
UBUNTU = "projects/ubuntu-os-cloud/global/images/family/ubuntu-2204-lts"
_SCOPE = "https://www.googleapis.com/auth/"
# What the console and gcloud give an instance or a template.
DEFAULT_SCOPES = [_SCOPE + each for each in ("devstorage.read_only", "logging.write", "monitoring.write")]
_ROLES = {
    "roles/editor": ("compute.*", "iam.serviceAccounts.actAs"),
    "roles/compute.admin": ("compute.*",),
    "roles/tpu.admin": ("tpu.*",),
    "roles/compute.viewer": ("compute.*.get", "compute.*.list"),
    "roles/storage.objectAdmin": ("storage.objects.*",),
    "roles/iam.serviceAccountUser": ("iam.serviceAccounts.actAs",),
}
_KNOWN_PERMISSIONS = [
    *(f"compute.instances.{verb}" for verb in "list get create delete start stop resume".split()),  # noqa: SIM905
    *(f"compute.instances.set{what}" for what in ("Labels", "Metadata", "Tags", "ServiceAccount")),
    *("compute.disks.create", "compute.subnetworks.use", "compute.subnetworks.useExternalIp"),
    *("compute.images.list", "compute.images.useReadOnly"),
    *("compute.zoneOperations.get", "compute.instanceTemplates.useReadOnly", "iam.serviceAccounts.actAs"),
    *(f"tpu.nodes.{verb}" for verb in ("create", "delete", "list", "get")),
    *("tpu.operations.get", "tpu.operations.list"),
]
# By project and family, in GB. Those that Google has retired, such as common-cpu, are not found.
_FAMILIES = {
    ("ubuntu-os-cloud", "ubuntu-2204-lts"): 10,
    ("ubuntu-os-cloud", "ubuntu-2204-lts-arm64"): 10,
    ("ubuntu-os-cloud", "ubuntu-2404-lts-amd64"): 10,
    ("debian-cloud", "debian-12"): 10,
    ("deeplearning-platform-release", "common-cu129-ubuntu-2204-nvidia-580"): 100,
}
_REGIONAL_QUOTAS = ("CPUS", "N2_CPUS", "INSTANCES", "IN_USE_ADDRESSES", "NVIDIA_T4_GPUS")
_DISK_QUOTAS = ("DISKS_TOTAL_GB", "SSD_TOTAL_GB")


class Refused(Exception):
    """With a status, a reason, a message, and perhaps the reason in its details."""


def last(link):
    return link.rpartition("/")[2]


def not_found(what):
    return Refused(404, "notFound", f"The resource '{what}' was not found")


def check_labels(labels):
    for text in (*labels, *labels.values()):
        if not re.fullmatch(r"[a-z0-9_-]{0,63}", text):
            raise Refused(400, "invalid", f"Invalid value for field 'labels': '{text}'")


class Project:
    """A part of the emulator."""

    def open_project(self):
        self.templates, self.accounts, self.families = {}, set(), dict(_FAMILIES)
        self.metadata, self.policy = {"fingerprint": "0", "items": []}, {"bindings": [], "etag": "0"}
        self.own_images, self.latest_version = {}, 1
        self.roles_lag = 0  # So many calls of instances meet the policy as it was before its last change.
        self._old_policy = self.policy
        self.networks = ["default"]  # Each has a subnet of its own name in every region.
        everywhere, inside = {"sourceRanges": ["0.0.0.0/0"]}, {"sourceRanges": ["172.16.0.0/12"]}
        self.firewalls = [
            {"name": "default-allow-ssh", "allowed": [{"IPProtocol": "tcp", "ports": ["22"]}], **everywhere},
            {
                "name": "default-allow-internal",
                "allowed": [{"IPProtocol": "tcp", "ports": ["0-65535"]}],
                **inside,
            },
        ]

    def authorize(self, caller, method, where, query, body):
        """`caller` is an instance's name, or None for the launcher."""
        may = self.launcher_may
        if caller:
            (account,) = self.identities[caller]
            if not {_SCOPE + "cloud-platform", _SCOPE + "compute"} & set(account.get("scopes", ())):
                message = "Request had insufficient authentication scopes."
                raise Refused(403, "insufficientPermissions", message, "ACCESS_TOKEN_SCOPE_INSUFFICIENT")
            policy, self.roles_lag = (
                self._old_policy if self.roles_lag else self.policy,
                max(self.roles_lag - 1, 0),
            )
            held = (
                b["role"] for b in policy["bindings"] if f"serviceAccount:{account['email']}" in b["members"]
            )
            may = [pattern for role in held for pattern in _ROLES.get(role, ())]
        for permission in self._needs(method, where, query, body):
            if not _matches(permission, may):
                raise Refused(403, "forbidden", f"Required '{permission}' permission")

    def _needs(self, method, where, query, body):
        service, *_, kind, verb = method.split(".")
        if (
            verb == "testIamPermissions"
            or kind in ("roles", "skus")
            or where.get("project", PROJECT) != PROJECT
        ):
            return []
        if (kind, verb) == ("images", "insert"):
            labels = ["compute.images.setLabels"] * ("labels" in body)
            return ["compute.images.create", "compute.disks.useReadOnly", *labels]
        if verb in ("insert", "bulkInsert"):
            template = query.get("sourceInstanceTemplate") or body.get("sourceInstanceTemplate")
            own = body.get("instanceProperties", body)
            return _needs_to_create((self.templates[last(template)] if template else {}) | own, template)
        if service == "tpu":  # A queued resource has no permissions of its own.
            acts = ["iam.serviceAccounts.actAs"] * (verb == "create")
            return [f"tpu.{kind.replace('queuedResources', 'nodes').lower()}.{verb}", *acts]
        verb = {"aggregatedList": "list"}.get(verb, verb)
        more = ["iam.serviceAccounts.actAs"] * (verb == "setCommonInstanceMetadata")
        return [f"{service.removeprefix('cloud')}.{kind}.{verb}", *more]

    def _projects_testIamPermissions(self, body, query, **_):
        held = [each for each in body["permissions"] if _matches(each, self.launcher_may)]
        return {"permissions": held} if held else {}

    def _roles_get(self, body, query, rolesId, **_):
        patterns = _ROLES.get(f"roles/{rolesId}", ())
        return {"includedPermissions": [each for each in _KNOWN_PERMISSIONS if _matches(each, patterns)]}

    def _projects_get(self, body, query, **_):
        return {
            "name": PROJECT,
            "projectId": PROJECT,
            "lifecycleState": "ACTIVE",
            "commonInstanceMetadata": self.metadata,
            "quotas": self._quotas("CPUS_ALL_REGIONS", "GPUS_ALL_REGIONS"),
        }

    def _regions_get(self, body, query, region, **_):
        unused = {"metric": "PREEMPTIBLE_CPUS", "limit": self.limits.get("PREEMPTIBLE_CPUS", 0), "usage": 0}
        return {"name": region, "quotas": [*self._quotas(*_REGIONAL_QUOTAS, *_DISK_QUOTAS), unused]}

    def _quotas(self, *metrics):
        cpus = sum(self.cpus_of(vm.machine_type) for vm in self.running() if vm.id in self.vms)
        usage = {"CPUS": cpus, "CPUS_ALL_REGIONS": cpus, "INSTANCES": len(self.vms)}
        return [{"metric": m, "limit": self.limits.get(m, 10_000), "usage": usage.get(m, 0)} for m in metrics]

    def _projects_setCommonInstanceMetadata(self, body, query, **_):
        if body.get("fingerprint") != self.metadata["fingerprint"]:
            raise Refused(412, "conditionNotMet", "Supplied fingerprint does not match")
        self.metadata = body | {"fingerprint": str(next(self._numbers))}
        return self._operation("setMetadata")

    def _projects_getIamPolicy(self, body, query, **_):
        return self.policy

    def _projects_setIamPolicy(self, body, query, **_):
        if body["policy"].get("etag") != self.policy["etag"]:
            raise Refused(409, "aborted", "There were concurrent policy changes")
        self._old_policy, self.policy = self.policy, body["policy"] | {"etag": str(next(self._numbers))}
        return self.policy

    def _serviceAccounts_get(self, body, query, serviceAccountsId, **_):
        if serviceAccountsId not in self.accounts:
            raise Refused(404, "notFound", "Unknown service account")
        return {"email": serviceAccountsId, "projectId": PROJECT}

    def _serviceAccounts_create(self, body, query, **_):
        email = f"{body['accountId']}@{PROJECT}.iam.gserviceaccount.com"
        if email in self.accounts:
            raise Refused(409, "alreadyExists", "Service account already exists")
        self.accounts.add(email)
        return {"email": email, "projectId": PROJECT}

    def _subnetworks_list(self, body, query, region, **_):
        return {"items": [self._subnetworks_get(body, query, region, name) for name in self.networks]}

    def _subnetworks_get(self, body, query, region, subnetwork, **_):
        if subnetwork not in self.networks:
            raise not_found(f"regions/{region}/subnetworks/{subnetwork}")
        return {
            "selfLink": f"{LINK}/regions/{region}/subnetworks/{subnetwork}",
            "network": f"{LINK}/global/networks/{subnetwork}",
            "ipCidrRange": "172.31.0.0/16",
        }

    def _firewalls_list(self, body, query, **_):
        usual = {"network": f"{LINK}/global/networks/default", "direction": "INGRESS", "priority": 65534}
        return {"items": [usual | each for each in self.firewalls]}

    def cpus_of(self, machine_type):
        match = re.fullmatch(r"(?:n1|n2|n2d|e2|c2|t2a)-(?:standard|highmem|highcpu)-(\d+)", machine_type)
        return int(match[1]) if match else {"e2-small": 2, "e2-medium": 2}.get(machine_type)

    def _machineTypes_get(self, body, query, zone, machineType, **_):
        if not (cpus := self.cpus_of(machineType)) or (zone, machineType) in self.not_sold:
            raise not_found(f"zones/{zone}/machineTypes/{machineType}")
        architecture = "ARM64" if machineType.startswith("t2a") else "X86_64"
        return {"guestCpus": cpus, "memoryMb": 3840 * cpus, "architecture": architecture}

    def _acceleratorTypes_get(self, body, query, zone, acceleratorType, **_):
        if acceleratorType.endswith("k80") or (zone, acceleratorType) in self.not_sold:
            raise not_found(f"zones/{zone}/acceleratorTypes/{acceleratorType}")
        return {"name": acceleratorType}

    def _images_getFromFamily(self, body, query, project, family):
        if (project, family) not in self.families:
            raise not_found(f"projects/{project}/global/images/family/{family}")
        architecture = "ARM64" if family.endswith("arm64") else "X86_64"
        size = str(self.families[project, family])
        return {"name": f"{family}-v{self.latest_version}", "diskSizeGb": size, "architecture": architecture}

    def _images_get(self, body, query, project, image):
        """Version 0 of each family is obsolete."""
        if project == PROJECT and image in self.own_images:
            return self.own_images[image]
        found = self._images_getFromFamily(body, query, project, image.rpartition("-v")[0] or image)
        return (
            found | {"name": image} | ({"deprecated": {"state": "OBSOLETE"}} if image.endswith("-v0") else {})
        )

    def check_disks(self, disks):
        for wanted in (each["initializeParams"] for each in disks if "initializeParams" in each):
            if link := wanted.get("sourceImage"):
                project = next(iter(re.findall(r"projects/([^/]+)", link)), PROJECT)
                look = self._images_getFromFamily if "family/" in link else self._images_get
                image = look(None, None, project, last(link))
                if image.get("status", "READY") != "READY":
                    raise Refused(400, "resourceNotReady", f"The resource '{link}' is not ready")
                if "deprecated" in image:
                    raise Refused(400, "invalid", f"The resource '{link}' is obsolete.")
                if int(wanted.get("diskSizeGb", image["diskSizeGb"])) < int(image["diskSizeGb"]):
                    raise Refused(400, "invalid", "Requested disk size cannot be smaller than the image size")

    def _instanceTemplates_get(self, body, query, instanceTemplate, **_):
        if instanceTemplate not in self.templates:
            raise not_found(f"global/instanceTemplates/{instanceTemplate}")
        return {"properties": self.templates[instanceTemplate]}


def _matches(permission, patterns):
    return any(fnmatchcase(permission, pattern) for pattern in patterns)


def _needs_to_create(properties, template):
    yield from ("compute.instances.create", "compute.disks.create", "compute.subnetworks.use")
    yield from ["compute.instanceTemplates.useReadOnly"] * bool(template)
    yield from ["compute.images.useReadOnly"] * (f"{PROJECT}/global/images" in json.dumps(properties))
    yield from ["compute.subnetworks.useExternalIp"] * ("accessConfigs" in json.dumps(properties))
    for key, what in {"labels": "Labels", "metadata": "Metadata", "tags": "Tags"}.items():
        yield from [f"compute.instances.set{what}"] * (key in properties)
    if properties.get("serviceAccounts"):
        yield from ("compute.instances.setServiceAccount", "iam.serviceAccounts.actAs")
