"""Lists a cluster's baked images for its coordinator."""

from collections.abc import Mapping

from orchestrator.model.deployment import Deployment
from orchestrator.model.images import ImageList, with_secrets
from orchestrator.model.machines import ProviderError, Refusal
from orchestrator.providers.contract import Client


def list_images(
    client: Client, deployment: Deployment, secrets: Mapping[str, Mapping[str, str]]
) -> ImageList:
    """A head that may not list them only does without."""
    try:
        found = client.images()
    except ProviderError as error:
        return ImageList(trouble=str(error), is_passing=error.refusal is Refusal.RETRY)
    epoch = deployment.secrets_epoch
    return ImageList(with_secrets(found, epoch, secrets.get(epoch, {})))
