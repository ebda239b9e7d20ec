"""A Google project's own images."""

import re
from datetime import datetime, timezone

from tests.clouds import discovery
from tests.clouds.google_project import LINK, Refused, check_labels, last, not_found


class OwnImages:
    """A part of the emulator."""

    def images(self):
        return {name: image["labels"] for name, image in self.own_images.items()}

    def snapshots(self):
        return {}

    def lose_image(self, name):
        del self.own_images[name]

    def _images_insert(self, body, query, **_):
        name, vm = body["name"], self.vms.get(last(body["sourceDisk"]))
        check_labels(body.get("labels", {}))
        if not re.fullmatch(r"[a-z]([a-z0-9-]{0,61}[a-z0-9])?", name):
            raise Refused(400, "invalid", f"Invalid value for field 'resource.name': '{name}'")
        if name in self.own_images:
            raise Refused(409, "alreadyExists", f"The resource '{name}' already exists")
        if vm is None:
            raise not_found(body["sourceDisk"])
        if vm["status"] != "TERMINATED" and query.get("forceCreate") != "true":
            message = f"The disk resource '{body['sourceDisk']}' is already being used by '{vm['name']}'"
            raise Refused(400, "resourceInUseByAnotherResource", message)
        self.own_images[name] = body | {
            "selfLink": f"{LINK}/global/images/{name}",
            "status": "PENDING" if self.image_lag else self._final_status(),
            "diskSizeGb": str(vm["disks"][0]["initializeParams"].get("diskSizeGb", 10)),
            "creationTimestamp": datetime.now(timezone.utc).isoformat(timespec="milliseconds"),
        }
        self.save_disk(vm["name"], name)
        return self._operation("insert")

    def _final_status(self):
        return "FAILED" if self.images_fail else "READY"

    def _images_list(self, body, query, **_):
        for image in (each for each in self.own_images.values() if each["status"] == "PENDING"):
            self.image_lag -= 1
            image["status"] = "PENDING" if self.image_lag >= 0 else self._final_status()
        self.image_lag = max(self.image_lag, 0)
        found = [
            each for each in self.own_images.values() if discovery.matches(query.get("filter", ""), each)
        ]
        return {"items": found} if found else {}

    def _images_delete(self, body, query, image, **_):
        if not self.own_images.pop(image, None):
            raise not_found(f"global/images/{image}")
        return self._operation("delete")
