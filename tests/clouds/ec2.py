"""moto, behind a wrapper that mends what it gets wrong about launches."""

import json
import os
import re
from datetime import datetime, timezone
from types import SimpleNamespace
from urllib.parse import parse_qsl, urlencode
from xml.etree import ElementTree

from moto.ec2.models import ec2_backends
from moto.ec2.models.core import TaggedEC2Resource
from moto.ec2.models.tags import TagBackend
from moto.iam import models as iam
from moto.moto_server.werkzeug_app import DomainDispatcherApplication, create_backend_app
from moto.s3.models import s3_backends
from werkzeug.test import Client

from tests.clouds.aws_account import ACCOUNT, JSON, XML, Account, error
from tests.clouds.aws_images import OwnImages
from tests.clouds.aws_prices import PriceLists
from tests.clouds.emulator import ADDRESS, Emulator, Vm, public_twin

REGION, PORT = "us-west-2", 5000
_APP = DomainDispatcherApplication(create_backend_app)
_S3 = create_backend_app("s3")


def _own_tags(resource):
    own = {resource.id: resource.ec2_backend.tags.get(resource.id, {})}
    return TagBackend.describe_tags(SimpleNamespace(tags=own))


# moto searches every tag of the account for each instance that it lists, so a large listing would time out.
TaggedEC2Resource.get_tags = _own_tags
# With this set after its import, it loads only its basic images, and not a thousand more into each account.
os.environ["MOTO_AMIS_PATH"] = ""
# It would also take seconds to load all of AWS's policies into each new account.
iam.aws_managed_policies_data = json.dumps(
    {
        name: policy
        for name, policy in json.loads(iam.aws_managed_policies_data).items()
        if name.startswith(("AmazonEC2", "AmazonS3"))
    }
)


class Ec2(Account, OwnImages, PriceLists, Emulator):
    kind = "aws"
    zones = ("us-west-2a", "us-west-2b")
    create_call = bulk_call = "RunInstances"
    list_call = "DescribeInstances"
    image_call, image_list_call = "CreateImage", "DescribeImages"
    machine_types = ("m5.large", "m5.xlarge")

    def __init__(self, lab, **options):
        os.environ["MOTO_IAM_LOAD_MANAGED_POLICIES"] = "true"
        ec2_backends.reset()
        iam.iam_backends.reset()
        s3_backends.reset()
        self.backend = ec2_backends[ACCOUNT][REGION]
        self.expired = False
        self.noticed = {}
        self.requests = []
        self.profile_lag = 0
        self.refusals = {}  # By zone: the code with which it refuses every launch.
        self.profiles_in_use = {}
        self._launches = {}
        self.open_price_lists()
        super().__init__(lab, PORT, **options)
        ubuntu = self.backend.register_image("ubuntu/images/hvm-ssd/ubuntu-jammy-22.04-amd64-server-20260101")
        ubuntu.owner_id, ubuntu.architecture, ubuntu.state = "099720109477", "x86_64", "available"
        self.image = ubuntu.id

    def provider(self, **keys):
        return {"type": "aws", "region": REGION, "availability_zone": ",".join(self.zones), **keys}

    def node_config(self, size=0, spot=False):
        market = {"InstanceMarketOptions": {"MarketType": "spot"}} if spot else {}
        return {"InstanceType": self.machine_types[size], **market}

    def environment(self, identity=True):
        key = "test" if identity is True else identity
        keys = {"AWS_ACCESS_KEY_ID": key, "AWS_SECRET_ACCESS_KEY": "lab-secret"} if key else {}
        return {"AWS_ENDPOINT_URL": f"http://{ADDRESS}:{PORT}", "AWS_EC2_METADATA_DISABLED": "true", **keys}

    in_process_environment = environment

    def instances(self):
        with self.lock:
            found = (each for each in self.backend.all_instances() if each._state.name != "terminated")
            return [
                Vm(
                    i.id,
                    i._placement.zone,
                    i.instance_type,
                    {t["key"]: t["value"] for t in i.get_tags()},
                    i._state.name,
                )
                for i in found
            ]

    def running(self):
        return [each for each in self.instances() if each.state == "running"]

    def give_notice(self, instance_id):
        self.noticed[instance_id] = datetime.now(timezone.utc)

    def retag(self, instance_id, tags):
        self.backend.delete_tags([instance_id], dict.fromkeys(self.backend.tags[instance_id]))
        self.backend.create_tags([instance_id], tags)

    def destroy(self, instance_id):
        with self.lock:
            self.backend.get_instance(instance_id).terminate()
            self.power_off(instance_id)

    def throttle(self):
        return error(503, "RequestLimitExceeded", "Request limit exceeded.")

    def deny(self, name, service="ec2"):
        code = "UnauthorizedOperation" if service == "ec2" else "AccessDenied"
        if "GetProducts" in name:
            refusal = {
                "__type": "AccessDeniedException",
                "Message": "not authorized to perform: pricing:GetProducts",
            }
            return 400, JSON, json.dumps(refusal).encode()
        permission = name if ":" in name else f"{service}:{name}"
        return error(403, code, f"You are not authorized to perform: {permission}")

    def route(self, request):
        service = re.search(r"(\w+)/aws4_request", request.headers["Authorization"])[1]
        if service == "s3":
            return self._route_to_s3(request)
        if target := request.headers.get("X-Amz-Target"):
            fields = json.loads(request.body) | {"Action": target.rpartition(".")[2]}
        else:
            fields = dict(parse_qsl(request.body.decode(), keep_blank_values=True))
        action = fields["Action"]

        def serve():
            if self.expired:
                return error(400, "RequestExpired", "Request has expired.")
            for permission in self.needs(service, action, fields):
                if not self.may(self.caller(request), permission):
                    return self.deny(permission, service)
            own = getattr(self, f"_{action}", None)
            status, headers, body = own(request, fields) if own else self._moto(request, fields)
            return (
                status,
                headers,
                re.sub(rb"\b54([.-])214\1", rb"10\g<1>78\1", body),
            )  # moto's are real addresses.

        return action, serve

    def _route_to_s3(self, request):
        action = "GetObject" if request.command == "GET" else "PutObject"

        def serve():
            if not self.may(self.caller(request), f"s3:{action}"):
                return self.deny(action, "s3")
            headers = dict(request.headers) | {"Host": "s3.amazonaws.com"}
            reply = Client(_S3).open(request.path, method=request.command, data=request.body, headers=headers)
            kept = {name: value for name, value in reply.headers if name.lower() != "content-length"}
            return reply.status_code, kept, reply.data

        return action, serve

    def make_bucket(self, name):
        s3_backends[ACCOUNT]["aws"].create_bucket(name, REGION)
        return f"s3://{name}"

    def objects(self, bucket):
        with self.lock:
            return {
                name: key.value for name, key in s3_backends[ACCOUNT]["aws"].get_bucket(bucket).keys.items()
            }

    def _moto(self, request, fields):
        headers = {name: value for name, value in request.headers.items() if name.lower() != "content-length"}
        reply = Client(_APP).post("/", data=urlencode(fields), headers=headers)
        return reply.status_code, XML, reply.data

    def _RunInstances(self, request, fields):
        subnet = fields.get("SubnetId") or fields.get("NetworkInterface.1.SubnetId")
        if subnet and not any(subnet in each for each in self.backend.subnets.values()):
            return error(400, "InvalidSubnetID.NotFound", f"The subnet ID '{subnet}' does not exist")
        zone = self.backend.get_subnet(subnet).availability_zone if subnet else self.zones[0]
        if fields.get("DryRun"):
            return self._invalid(request, fields, zone) or self._moto(request, fields)
        self.requests.append(fields)
        key = fields["ClientToken"], zone  # A token holds for one zone only.
        if key in self._launches and zone not in self.refusals:  # Which of the two comes first is not said.
            earlier, reply = self._launches[key]
            return (
                reply
                if earlier == fields
                else error(400, "IdempotentParameterMismatch", "Parameters differ.")
            )
        if refusal := self._invalid(request, fields, zone):
            return refusal
        count, short = self.allowance(zone, fields.get("InstanceType"), int(fields["MaxCount"]))
        if count < int(fields["MinCount"]):
            if short == "quota":
                return error(
                    400, "VcpuLimitExceeded", "You have requested more vCPU capacity than your limit."
                )
            return error(
                500, "InsufficientInstanceCapacity", f"We do not have sufficient capacity in {zone}."
            )
        reply = self._moto(request, fields | {"MinCount": count, "MaxCount": count})
        if reply[0] == 200:
            for instance_id in re.findall(r"<instanceId>(.*?)<", reply[2].decode()):
                self.profiles_in_use[instance_id] = _profile_in(fields)
                self.booted_from[instance_id] = fields.get("ImageId", "-")
                self.hide(instance_id)
                self._power_on(instance_id)
            reply = (*reply[:2], re.sub(rb"<(ipAddress|publicIp)>.*?</\1>", b"", reply[2]))  # It comes later.
            self._launches[key] = fields, reply
        return reply

    def _invalid(self, request, fields, zone):
        profile, machine_type = _profile_in(fields), fields.get("InstanceType")
        if profile and (self.profile_lag or not self.profile(profile)):
            self.profile_lag = max(self.profile_lag - 1, 0)
            return error(400, "InvalidParameterValue", f"Value ({profile}) for iamInstanceProfile is invalid")
        if (image := fields.get("ImageId")) and image not in self.backend.amis:
            return error(400, "InvalidAMIID.NotFound", f"The image id '[{image}]' does not exist")
        if image and self.backend.amis[image].state != "available":
            return error(400, "InvalidAMIID.Unavailable", f"The image id '[{image}]' is not available")
        if (key := fields.get("KeyName")) and key not in self.backend.key_pairs:
            return error(400, "InvalidKeyPair.NotFound", f"The key pair '{key}' does not exist")
        if fields.get("DryRun"):
            return None
        if machine_type and zone not in self.zones_of(machine_type):
            return error(400, "Unsupported", f"The instance type {machine_type} is not supported in {zone}.")
        if zone in self.refusals:
            return error(400, self.refusals[zone], f"That cannot be had in {zone}.")
        if "InstanceMarketOptions.MarketType" in fields and not self.has_used_spot:
            self.has_used_spot = self.may(self.caller(request), "iam:CreateServiceLinkedRole")
            if not self.has_used_spot:
                code = "AuthFailure.ServiceLinkedRoleCreationNotPermitted"
                return error(403, code, "The credentials may not create the service-linked role for Spot.")
        return None

    def _power_on(self, instance_id):
        instance = self.backend.get_instance(instance_id)
        nic, pair = instance.nics[0], self.backend.key_pairs.get(instance.key_name)
        nic.public_ip = nic.public_ip and public_twin(nic.private_ip_address)
        keys, identity = (
            pair.public_key if pair else "",
            bool(self.profiles_in_use[instance_id]) and instance_id,
        )
        self.power_on(instance_id, nic.private_ip_address, nic.public_ip, keys, identity)

    def _DescribeInstances(self, request, fields):
        if "MaxResults" in fields:
            fields = fields | {"MaxResults": 5}  # moto counts reservations, so this makes several pages.
        status, headers, body = self._moto(request, fields)
        if status != 200 or not self.late_listings:
            return status, headers, body
        root = ElementTree.fromstring(body)
        for instances in root.findall(".//{*}instancesSet"):
            instances[:] = [each for each in instances if not self.is_hidden(each.findtext("{*}instanceId"))]
        return status, headers, ElementTree.tostring(root)

    def _DescribeSpotInstanceRequests(self, request, fields):
        status = "<status><code>marked-for-termination</code><updateTime>{}</updateTime></status>"
        items = "".join(
            f"<item><instanceId>{each}</instanceId>{status.format(at.isoformat())}</item>"
            for each, at in self.noticed.items()
        )
        return (
            200,
            XML,
            f"<Response><spotInstanceRequestSet>{items}</spotInstanceRequestSet></Response>".encode(),
        )

    def _switch(self, request, fields, power):
        reply = self._moto(request, fields)
        for key, instance_id in fields.items() if reply[0] == 200 else ():
            if key.startswith("InstanceId."):
                power(instance_id)
        return reply

    def _StartInstances(self, request, fields):
        for instance in (
            self.backend.get_instance(v) for k, v in fields.items() if k.startswith("InstanceId.")
        ):
            if self.capacity.get(instance._placement.zone) == 0:
                return error(500, "InsufficientInstanceCapacity", "Insufficient capacity.")
        return self._switch(request, fields, self._power_on)

    def _StopInstances(self, request, fields):
        return self._switch(request, fields, self.power_off)

    def _TerminateInstances(self, request, fields):
        for instance_id in self.protected.intersection(fields.values()):  # It fails the whole call.
            message = f"The instance '{instance_id}' may not be terminated."
            return error(400, "OperationNotPermitted", message)
        return self._StopInstances(request, fields)


def _profile_in(fields):
    return fields.get("IamInstanceProfile.Name") or fields.get("IamInstanceProfile.Arn")
