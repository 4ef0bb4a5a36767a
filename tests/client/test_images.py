"""The real client reads more images than a limit allows."""

import base64

from tests.images.pictures import images, opened, placeholders, screenshot, thoughts
from tests.support.daemon import Daemon


def test_images_are_resized_and_evicted_and_the_client_goes_on(client, api, server):
    for number in range(6):
        data = screenshot(number, 1200, 300 + number)["source"]["data"]
        (client.project / f"{number}.png").write_bytes(base64.b64decode(data))
    config = "[extensions.image-strip]\nenabled = true\ncount_max = 4\nmax_dim = 600\npreserve_detail = true"
    with Daemon(server.url, config=config) as daemon:
        client.env["ANTHROPIC_BASE_URL"] = daemon.url
        client.run("Look at these.", [client.read(f"{number}.png") for number in range(6)])
        client.resume("Once more.")
    assert not api.rejections
    last = api.log[-1]
    assert [opened(each).width for each in images(last)] == [600] * 3
    assert len(placeholders(last)) == 3
    assert thoughts(last) == 3  # from before the first image, and since the eviction
    assert len(api.misses) == 2  # the first image, and the eviction
