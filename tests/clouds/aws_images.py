"""An AWS account's own AMIs. moto cannot tag their snapshots, takes a name twice, and makes them at once."""

import re

from tests.clouds.aws_account import error


def _tags_for(fields, kind):
    prefixes = [
        key.removesuffix("ResourceType")
        for key in fields
        if key.endswith(".ResourceType") and fields[key] == kind
    ]
    keys = (key for key in fields if key.startswith(tuple(prefixes)) and key.endswith(".Key"))
    return {fields[key]: fields.get(key.removesuffix("Key") + "Value", "") for key in keys}


def _tags(resource):
    return {tag["key"]: tag["value"] for tag in resource.get_tags()}


class OwnImages:
    """A part of the emulator."""

    def images(self):
        return {ami.id: _tags(ami) for ami in self.backend.amis.values() if ami.instance_id}

    def snapshots(self):
        """Those that CreateImage has made. They outlive their images."""
        return {
            each.id: _tags(each)
            for each in self.backend.snapshots.values()
            if "CreateImage" in each.description
        }

    def lose_image(self, image_id):
        self.backend.deregister_image(image_id)

    def _CreateImage(self, request, fields):
        if not re.fullmatch(r"[\w()\[\] ./'@-]{3,128}", name := fields["Name"], re.ASCII):
            return error(
                400, "InvalidAMIName.Malformed", "AMI names must be between 3 and 128 characters long."
            )
        if any(ami.name == name for ami in self.backend.amis.values()):
            return error(400, "InvalidAMIName.Duplicate", f"AMI name {name} is already in use.")
        if self.backend.get_instance(fields["InstanceId"])._state.name not in ("running", "stopped"):
            return error(400, "IncorrectInstanceState", "Instance is not in state 'running' or 'stopped'.")
        reply = self._moto(request, {key: value for key, value in fields.items() if "TagSpec" not in key})
        ami = self.backend.amis[re.search(r"ami-\w+", reply[2].decode())[0]]
        ami.add_tags(_tags_for(fields, "image"))
        ami.ebs_snapshot.add_tags(_tags_for(fields, "snapshot"))
        ami.state = "pending"
        self.save_disk(fields["InstanceId"], ami.id)
        return reply

    def _DescribeImages(self, request, fields):
        for ami in (each for each in self.backend.amis.values() if each.state == "pending"):
            self.image_lag -= 1
            ami.state = "pending" if self.image_lag >= 0 else "failed" if self.images_fail else "available"
        self.image_lag = max(self.image_lag, 0)
        return self._moto(request, fields)
