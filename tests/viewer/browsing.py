"""Working the page, and waiting for what it shows."""

import pytest

from tests.viewer.stores import pixels

expect = pytest.importorskip("playwright.sync_api").expect


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def reach(page, episode, step=None):
    at_step = "" if step is None else f"[data-step='{step}']"
    page.wait_for_selector(f"#player[data-episode='{episode}']{at_step}")


def told(page, text):
    expect(page.locator("#notice")).to_contain_text(text)


def listed(page, ids):
    expect(page.locator("#rows .id")).to_have_text([str(id_) for id_ in ids])


def field(page, name, within="#stage"):
    return page.locator(f"{within} [data-field='{name}']")


def frame(page, name):
    return pixels(field(page, name).locator("img").get_attribute("src"))


def readout(page, name):
    return field(page, name).locator("output").all_text_contents()


def drag(page, selector, steps, length, start=None):
    """Drag an element of the timeline by some steps, from its middle or from the middle of the step `start`."""
    track = page.locator("#track").bounding_box()
    box = page.locator(selector).bounding_box()
    step_width = track["width"] / length
    x = box["x"] + box["width"] / 2 if start is None else track["x"] + (start + 0.5) * step_width
    y = box["y"] + box["height"] / 2
    page.mouse.move(x, y)
    page.mouse.down()
    page.mouse.move(x + steps * step_width, y, steps=2)
    page.mouse.up()
