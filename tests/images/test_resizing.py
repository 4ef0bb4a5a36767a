"""One image at a time."""

import base64
import random
import sys

import pytest
from PIL import ExifTags, Image, ImageCms

from cachefixctl.simulator.conversation import Refused
from cachefixd.extensions.image_strip.resize import resize
from tests.images.pictures import (
    block,
    claiming,
    encoded,
    images,
    misses,
    opened,
    placeholders,
    saved,
    screenshot,
    show,
)

RED, BLUE = (255, 0, 0), (0, 0, 255)


def halves(mode="RGB", left=RED, right=BLUE, size=(200, 100)):
    image = Image.new(mode, size, right)
    image.paste(Image.new(mode, (size[0] // 2, size[1]), left))
    return image


def resized(image, size=(100, 50), max_bytes=1 << 20):
    return opened({"source": {"data": resize(image["source"]["data"].encode(), size, max_bytes)}})


def near(image, at, colour):
    return image.convert("RGBA").getpixel(at)[: len(colour)] == pytest.approx(colour, abs=12)


def noise(size, mode="RGB"):
    return Image.frombytes(mode, size, random.Random(1).randbytes(size[0] * size[1] * len(mode)))


@pytest.mark.parametrize(("kind", "becomes"), [("PNG",) * 2, ("JPEG",) * 2, ("WEBP",) * 2, ("GIF", "PNG")])
def test_each_format_is_resized_in_user_content_and_in_a_result(rig, chat, kind, becomes):
    rig.switch("image-strip", preserve_detail=True)
    image = encoded(halves(size=(5152, 100)), kind)
    chat.say([image, {"type": "text", "text": "Look."}])
    chat.step()
    show(chat, {"type": "text", "text": "Here:"}, image)
    assert [(each.format, each.size) for each in map(opened, images(rig.last))] == [(becomes, (2576, 50))] * 2
    assert not rig.api.misses
    counters = rig.extension("image-strip").counters
    assert (counters["resize_attempted"], counters["resize_succeeded"]) == (1, 2)


@pytest.mark.parametrize(
    ("model", "size", "native"),
    [
        ("claude-opus-5-6", (2400, 2400), (1932, 1932)),
        ("claude-sonnet-4-6", (3136, 200), (1568, 100)),
        ("a-gateways-own", (200, 5152), (100, 2576)),
    ],
)
def test_the_native_size_follows_the_model(rig, model, size, native):
    rig.switch("image-strip", preserve_detail=True)
    show(rig.chat(model=model), screenshot(1, *size))
    assert opened(images(rig.last)[0]).size == native


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
def test_orientation_is_applied_once(kind):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    image = resized(encoded(halves(), kind, exif=exif))
    assert image.size == (50, 100)
    assert near(image, (25, 10), RED) and near(image, (25, 90), BLUE)
    assert not image.getexif()


@pytest.mark.parametrize(
    ("image", "kind", "options"),
    [
        (halves("RGBA", (*RED, 0), (*BLUE, 255)), "PNG", {}),
        (halves("RGBA", (*RED, 0), (*BLUE, 255)), "WEBP", {}),
        (halves("RGBA", (*RED, 0), (*BLUE, 255)), "GIF", {}),
        (halves("RGBA", (*RED, 0), (*BLUE, 255)).quantize(), "PNG", {}),
        (halves("LA", (9, 0), (9, 255)), "PNG", {}),
        (halves(), "PNG", {"transparency": RED}),
        (halves("I;16", 1000, 30000), "PNG", {"transparency": 1000}),
    ],
)
def test_transparency_survives(image, kind, options):
    alpha = resized(encoded(image, kind, **options)).convert("RGBA").getchannel("A")
    assert (alpha.getpixel((10, 25)), alpha.getpixel((90, 25))) == (0, 255)


@pytest.mark.parametrize(
    ("image", "kind", "left", "right"),
    [
        (halves().convert("CMYK"), "JPEG", RED, BLUE),
        (halves().quantize(), "PNG", RED, BLUE),
        (halves("1", 0, 1), "PNG", (0,) * 3, (255,) * 3),
        (halves("I;16", 16384, 49152), "PNG", (64,) * 3, (192,) * 3),
    ],
)
def test_colours_survive(image, kind, left, right):
    image = resized(encoded(image, kind))
    assert near(image, (10, 25), left) and near(image, (90, 25), right)


def test_a_colour_profile_survives():
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    assert resized(encoded(halves(), icc_profile=profile)).info["icc_profile"] == profile


def test_fine_lines_in_a_palette_image_are_blended_and_not_skipped():
    stripes = Image.frombytes("L", (200, 100), b"\0\xff" * 10_000).convert("P")
    assert near(resized(encoded(stripes)), (50, 25), (128,) * 3)


@pytest.mark.parametrize("kind", ["GIF", "WEBP", "PNG"])
def test_an_animation_becomes_its_first_frame(kind):
    image = resized(encoded(halves(), kind, save_all=True, append_images=[halves(left=BLUE, right=RED)]))
    assert near(image, (10, 25), RED)
    assert not image.is_animated


def test_a_heavy_image_turns_lossy_and_keeps_its_transparency():
    image = resized(encoded(noise((300, 300), "RGBA")), (300, 300), max_bytes=300_000)
    assert (image.format, image.mode) == ("WEBP", "RGBA")


def test_a_gif_whose_frame_dwarfs_its_header_is_not_decoded():
    frame = b"," + bytes(4) + (12_000).to_bytes(2, "little") * 2 + b"\0\x02\x02\x44\x01\0;"
    data = base64.b64encode(b"GIF89a\x01\0\x01\0\x80\0\0" + bytes(6) + frame)
    with pytest.warns(Image.DecompressionBombWarning):
        assert resize(data, (1, 1), 1 << 20) == b""


def test_images_within_the_limits_go_as_they_came(rig, chat):
    link = {"type": "image", "source": {"type": "url", "url": "http://127.0.0.1/a.png"}}
    stored = {"type": "image", "source": {"type": "file", "file_id": "file_1"}}
    chat.say([screenshot(1, 8000, 20), link, stored])
    chat.send()
    assert rig.last.body == chat.body()
    assert rig.extension("image-strip").state == "dormant"


@pytest.mark.parametrize("image", [screenshot(1, 8001, 20), screenshot(1, weight=11_000_000)])
def test_an_image_that_the_api_would_refuse_is_resized(rig, chat, image):
    show(chat, image)
    assert opened(images(rig.last)[0]).width == min(opened(image).width, 2576)


def test_max_dim_strips_unless_detail_is_preserved(rig, chat):
    rig.switch("image-strip", max_dim=2000)
    show(chat, screenshot(1, 3000, 150), screenshot(2, 2000, 20))
    rig.switch("image-strip", preserve_detail=True)
    show(chat, screenshot(3, 3000, 150))
    assert placeholders(rig.last) == ["[image stripped — exceeded 2000px max dimension (was 3000x150px)]"]
    assert [opened(each).size for each in images(rig.last)] == [(2000, 20), (2000, 100)]
    assert not misses(rig)


@pytest.mark.parametrize("options", [{"preserve_detail": True}, {"max_dim": 100}])
def test_a_marker_on_the_image_stays_for_one_request(rig, chat, options):
    rig.switch("image-strip", **options)
    chat.messages.append({"role": "user", "content": [screenshot(1, 3000, 20)]})
    chat.step()
    assert "cache_control" in rig.last.json["messages"][0]["content"][0]
    show(chat, {"type": "text", "text": "Nothing new."})
    assert "cache_control" not in rig.last.json["messages"][0]["content"][0]
    assert not rig.api.misses


def test_a_wrong_media_type_is_corrected(rig, chat):
    data = saved(halves(), "JPEG")
    show(chat, block(data, "image/png"))
    assert images(rig.last) == [block(data, "image/jpeg")]


@pytest.mark.parametrize(
    ("image", "counter", "attempts"),
    [
        (block(b"\x89PNG\r\n\x1a\n"), "dimension_probe_fail_count", 0),
        (block(b""), "dimension_probe_fail_count", 0),
        (encoded(halves(size=(9000, 2)), "BMP"), "unsupported_format_count", 0),
        (claiming(60_000, 60_000), "too_large_to_decode_count", 0),
        (claiming(80_000_000, 1), "too_large_to_decode_count", 0),
        (claiming(9000, 9000), "resize_failed", 1),
    ],
)
def test_a_bad_image_passes_untouched_and_is_counted(rig, chat, image, counter, attempts):
    rig.switch("image-strip", preserve_detail=True)
    chat.say([image])
    with pytest.raises(Refused):
        chat.send()
    assert [each.body for each in rig.api.log] == [chat.body()]
    counters = rig.extension("image-strip").counters
    assert (counters[counter], counters["resize_attempted"]) == (1, attempts)


def test_a_resizer_that_cannot_run_is_reported_and_tried_again(rig, chat, monkeypatch):
    rig.switch("image-strip", preserve_detail=True)
    image, extension = screenshot(1, 3000, 20), rig.extension("image-strip")
    with monkeypatch.context() as patch:
        patch.setattr(sys, "executable", "false")
        show(chat, image)
    assert extension.counters.pop("failures") == 1
    show(chat, image)
    assert [opened(each).width for each in images(rig.last)] == [3000, 2576]
