"""The example page in headless Chromium, on the real kernels."""

import re
import shutil
from itertools import repeat

import pytest

from gqa_compiler import TextGenerator
from tests.helpers.paths import ROOT, WEB_EXAMPLE
from tests.helpers.text_files import CONTEXT, END, FEW_KERNELS, write_json, write_model

pytestmark = pytest.mark.thorough
# Holds back what the GPU sends to the page, for as long as `held` is a promise.
HOLDING = """
    const { mapAsync } = GPUBuffer.prototype;
    GPUBuffer.prototype.mapAsync = function (...values) {
        return mapAsync.apply(this, values).then(() => window.held);
    };
    window.hold = () => void (window.held = new Promise((resume) => (window.resume = resume)));
    const { requestDevice } = GPUAdapter.prototype;
    GPUAdapter.prototype.requestDevice = async function (options) {
        return (window.device = await requestDevice.call(this, options));
    };
"""
BROKEN_DRIVER = """
    GPUDevice.prototype.createComputePipelineAsync = async () => { throw new Error("It broke."); };
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory, text_packages):
    """The example as `npm install` leaves it, but with the checkout's own files."""
    site = tmp_path_factory.mktemp("example") / "web"
    shutil.copytree(WEB_EXAMPLE, site, ignore=shutil.ignore_patterns("node_modules", "model"))
    (site / "node_modules").mkdir()
    (site / "node_modules" / "gqa-compiler").symlink_to(ROOT)
    (site / "node_modules" / "@huggingface").symlink_to(ROOT / "node_modules" / "@huggingface")
    return site


@pytest.fixture(scope="module")
def tiny(build, tmp_path_factory):
    """Every tenth token or so ends a reply."""
    source = write_model(tmp_path_factory.mktemp("source"), **FEW_KERNELS)
    write_json(source / "generation_config.json", eos_token_id=[*range(128, 150), END])
    return build(source, target="webgpu")


@pytest.fixture
def page(browser):
    with browser.page() as page:
        page.add_init_script(HOLDING)
        yield page
    browser.server.faults.clear()


@pytest.fixture
def visit(browser, page, site, tiny):
    def visit(folder=None):
        page.goto(f"{browser.url(site)}?model={folder or browser.url(tiny)}")
        settle(page)

    return visit


def settle(page):
    page.wait_for_selector("#send:enabled, body:has(#stop:disabled) #problem:visible")


def ask(page, prompt):
    page.fill("#prompt", prompt)
    page.press("#prompt", "Enter")
    settle(page)


def said(page):
    return page.locator("#log p:not(.note)").all_text_contents()


def focus(page):
    return page.evaluate("document.activeElement.id")


def test_a_chat_survives_its_user_and_a_lost_device(browser, page, visit, tiny, adapter):
    python, messages = TextGenerator(tiny, prefill_chunk=1), []

    def turn(prompt):
        messages.append({"role": "user", "content": prompt})
        messages.append(python.generate(messages, max_tokens=CONTEXT).message)
        return [message["content"] for message in messages]

    visit()
    assert page.inner_text("#status").startswith("Ready")
    for prompt in ("</script><img src=x> é </s>", "More"):
        ask(page, prompt)
        assert said(page) == turn(prompt) and not page.locator("img").count()
    assert re.fullmatch(rf"Context: \d+ of {CONTEXT}", page.inner_text("#context"))
    chat = said(page)

    page.evaluate("hold()")
    page.fill("#prompt", "Unanswered")
    page.dblclick("#send")
    page.wait_for_selector("#status:has-text('Reading the prompt')")
    assert page.is_enabled("#stop") and page.is_disabled("#load") and focus(page) == "prompt"
    page.keyboard.type("word")
    page.dblclick("#stop")
    page.evaluate("resume()")
    settle(page)
    assert (page.input_value("#prompt"), said(page)) == ("Unanswered\n\nword", chat)
    assert focus(page) == "prompt"

    page.evaluate("hold()")
    page.press("#send", "Enter")
    assert focus(page) == "prompt"
    page.keyboard.press("Escape")
    page.evaluate("resume()")
    settle(page)
    assert (page.input_value("#prompt"), said(page)) == ("Unanswered\n\nword", chat)

    ask(page, "x" * CONTEXT)
    assert "too long" in page.inner_text("#advice") and page.is_hidden("#retry")
    assert page.input_value("#prompt") == "x" * CONTEXT

    page.evaluate("hold()")
    page.fill("#prompt", "Last")
    page.press("#prompt", "Enter")
    page.evaluate("device.destroy(), resume()")
    page.wait_for_selector("body:has(#stop:disabled) #advice:has-text('took the GPU away')")
    assert page.inner_text("#status") == "No model is loaded." and page.is_disabled("#send")
    # From now on, a prompt of one token needs no other kernels, and every token ends a reply.
    page.route("**/*.jinja", lambda route: route.fulfill(body="{{ messages[-1].content }}"))
    ending = {"eos_token_id": list(range(END + 1))}
    page.route("**/generation_config.json", lambda route: route.fulfill(json=ending))
    browser.server.requests.clear()
    page.click("#retry")
    settle(page)
    assert not [path for path in browser.server.requests if path.endswith(".bin")]
    assert (page.input_value("#prompt"), said(page)) == ("Last", chat)

    ask(page, "a")
    assert page.inner_text(".note >> nth=-1") == "The model replied with no text."

    page.evaluate(f"() => {{ {BROKEN_DRIVER} }}")
    ask(page, "Longer than a decode step")
    assert "driver cannot run" in page.inner_text("#advice") and page.is_visible("#retry")
    assert page.input_value("#prompt") == "Longer than a decode step"


@pytest.mark.parametrize(
    ("file", "fault", "advice", "cause"),
    [
        ("tokenizer.json", "dropped", "Check your connection", "tokenizer.json from"),
        ("tokenizer.json", "cut", "is damaged", "not JSON, and has only"),
        ("manifest.json", 404, "Check the model folder", "manifest.json from"),
        ("weights-", "zeroed", "is damaged", "its checksum differs"),
        ("text/index.js", "dropped", "Part of this page did not load", "index.js"),
        ("text/index.js", "stalled", "Part of this page did not load", "has stalled"),
        ("text/index.js", 404, "npm install", ""),
    ],
)
def test_a_failed_load_names_its_cause_beside_a_retry(
    browser, page, visit, file, fault, advice, cause
):
    page.add_init_script(BROKEN_DRIVER)  # which ends a whole load before any kernel is compiled
    browser.server.faults = {file: repeat(fault)}
    visit()
    assert advice in page.inner_text("#advice") and cause in page.inner_text("#cause")
    browser.server.faults.clear()
    page.fill("#prompt", "Typed")
    page.click("#retry")
    page.wait_for_selector("#advice:has-text('driver cannot run')")
    assert page.input_value("#prompt") == "Typed" and "It broke" in page.inner_text("#cause")


def test_the_page_tells_a_user_what_it_needs(browser, page, visit, tiny):
    page.add_init_script("GPU.prototype.requestAdapter = async () => null")
    for folder in ("data:text/plain,", "http://"):
        visit(folder)
        assert page.inner_text("#advice") == "The folder must be on this site."
    page.fill("#folder", browser.url(tiny))
    page.click("#retry")
    page.wait_for_selector("#advice:has-text('graphics acceleration')")
    page.add_init_script("delete Navigator.prototype.gpu")
    visit()
    assert page.inner_text("#problem").startswith("This browser has no WebGPU. Open the page in")
    assert "Node" not in page.inner_text("#problem") and page.is_hidden("#retry")
