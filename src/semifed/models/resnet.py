"""torchvision's ResNets with the stem that both papers use for small images."""

from torch import nn


def small_image_resnet(name: str, channels: int) -> tuple[nn.Module, int]:
    """The network up to its pooled features, and their number."""
    from torchvision import models  # Takes seconds to import, and most runs never need it.

    network = models.get_model(name)
    features = network.fc.in_features
    network.conv1 = nn.Conv2d(channels, 64, 3, padding=1, bias=False)
    network.maxpool = nn.Identity()
    network.fc = nn.Identity()
    return network, features
