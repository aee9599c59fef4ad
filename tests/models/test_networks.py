import pytest
import torch
from torch import nn

from semifed import SemifedError
from semifed.models import batch_last, moon_cnn
from semifed.models.flat import FlatModel
from semifed.models.frozen import FrozenCopy
from semifed.models.spec import ModelSpec
from semifed.models.storage import load_model, save_model


def spec_of(name, side=32, channels=3, **more):
    scale = {"mean": (0.5,) * channels, "std": (0.25,) * channels}
    return ModelSpec(
        name=name, classes=tuple("abcdefghij"), side=side, channels=channels, **scale, **more
    )


@pytest.mark.parametrize(
    ("name", "projection", "parameters"),
    [("moon-cnn", 256, 92_626), ("resnet18", 0, 11_173_962), ("resnet50", 0, 23_520_842)],
)
def test_the_papers_networks_have_their_known_sizes(name, projection, parameters):
    model = spec_of(name, projection=projection).build()
    assert sum(parameter.numel() for parameter in model.parameters()) == parameters


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("side", [2, 5, 8, 17, 28, 33, 64, 150])
def test_compact_takes_any_image_size(side, channels):
    model = spec_of("compact", side, channels, width=8).build()
    images = torch.randint(256, (2, side, side, channels), dtype=torch.uint8)
    inputs = model.prepare(images)
    torch.testing.assert_close(inputs, (images.permute(0, 3, 1, 2) / 255 - 0.5) / 0.25)
    assert model(inputs).logits.shape == (2, 10)


def test_a_flat_model_computes_the_same_and_leaves_frozen_weights_at_home():
    model, inputs = spec_of("compact", width=8).build().eval(), torch.randn(2, 3, 32, 32)
    before = model(inputs).logits
    flat = FlatModel(model, torch.device("cpu"))
    torch.testing.assert_close(model(inputs).logits, before)
    assert len(flat.live.parameters) == sum(
        p.numel() for p in model.parameters() if p.requires_grad
    )
    convolutions = [m.weight for m in model.modules() if isinstance(m, nn.Conv2d)]
    assert all(w.is_contiguous(memory_format=torch.channels_last) for w in convolutions)


def test_a_saved_model_comes_back_whole_or_is_refused(tmp_path):
    spec, path = spec_of("moon-cnn", projection=16), tmp_path / "model.safetensors"
    model, inputs = spec.build(), torch.randn(2, 3, 32, 32)
    save_model(path, spec, model)
    loaded_spec, loaded = load_model(path)
    assert loaded_spec == spec
    assert loaded(inputs).logits.equal(model(inputs).logits)
    path.write_bytes(path.read_bytes()[:-10])
    with pytest.raises(SemifedError, match="damaged"):
        load_model(path)


@pytest.mark.parametrize(("channels", "height", "width"), [(3, 32, 32), (1, 17, 20)])
def test_the_batch_last_layer_is_a_convolution_and_a_pooling(channels, height, width):
    torch.manual_seed(0)
    convolution, images = nn.Conv2d(channels, 6, 5), torch.randn(7, channels, height, width)
    images[0] = 1  # Ties.
    inputs = (images.requires_grad_(), *convolution.parameters())
    patches = batch_last.patches_of(batch_last.from_images(images), convolution)
    ours = batch_last.pooled_convolution(patches, convolution)
    ours, usual = ours.permute(3, 0, 1, 2), nn.functional.max_pool2d(convolution(images), 2)
    torch.testing.assert_close(ours, usual)
    weights = torch.randn_like(usual)
    found, expected = (torch.autograd.grad(maps, inputs, weights) for maps in (ours, usual))
    torch.testing.assert_close(found[1:], expected[1:], atol=1e-3, rtol=1e-4)
    torch.testing.assert_close(found[0][1:], expected[0][1:])


@pytest.mark.parametrize(("channels", "side"), [(3, 32), (1, 19), (3, 17)])
def test_moons_network_is_the_same_in_whole_registers(monkeypatch, channels, side):
    torch.manual_seed(0)
    network, images = moon_cnn.moon_cnn(channels, side), torch.randn(5, channels, side, side)
    inputs, results = (images.requires_grad_(), *network.parameters()), []
    for padded in (True, False):
        monkeypatch.setattr(moon_cnn, "HAS_AVX2_ONLY", padded)
        with torch.no_grad():
            frozen = network(images)
        results.append((frozen, *torch.autograd.grad(network(images).square().sum(), inputs)))
    torch.testing.assert_close(*results)


def test_moons_network_is_the_same_in_bfloat16():
    torch.manual_seed(0)
    backbone, images = spec_of("moon-cnn").build().backbone, torch.randn(5, 3, 32, 32)
    for _ in range(2):
        with torch.autocast("cpu", torch.bfloat16):
            reduced = backbone(images)
        torch.testing.assert_close(reduced.float(), backbone(images), atol=0.01, rtol=0.02)
        images *= -3


@pytest.mark.parametrize("name", ["resnet18", "resnet50"])
def test_a_frozen_resnet_has_no_batch_norm_and_the_same_outputs(name):
    torch.manual_seed(0)
    flat, images = FlatModel(spec_of(name).build(), torch.device("cpu")), torch.randn(4, 3, 16, 16)
    frozen = FrozenCopy(flat.module, torch.device("cpu"), torch.float32)
    assert not any(isinstance(layer, nn.BatchNorm2d) for layer in frozen.module.modules())
    with torch.no_grad():
        for _ in range(2):
            flat.live.parameters.add_(torch.randn_like(flat.live.parameters), alpha=0.01)
            flat.module.train()(images)
            frozen.load(flat.weights())
            expected = flat.module.eval()(images).logits
            assert (frozen.module(images).logits - expected).norm() < 1e-4 * expected.norm()
