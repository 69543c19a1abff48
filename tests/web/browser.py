"""A page in real Chromium, which must end its test without a script error or a word to another host."""

from contextlib import asynccontextmanager

from playwright.async_api import async_playwright, expect

from tests.programs import chromium

PATIENCE_MS = 90_000
expect.set_options(timeout=PATIENCE_MS)


@asynccontextmanager
async def opened(url):
    faults = []
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(**chromium())
        page = await browser.new_page(viewport={"width": 1360, "height": 900})
        page.set_default_timeout(PATIENCE_MS)
        page.on("pageerror", lambda error: faults.append(error))
        page.on("request", lambda request: request.url.startswith(f"{url}/") or faults.append(request.url))
        # A breach of the content security policy is reported here. So is each refusal of the API's.
        page.on("console", lambda said: said.type != "error" or "Failed to load" in said.text or faults.append(said))
        yield page
        await browser.close()
    assert faults == []


async def shows(page, *texts):
    for text in texts:
        await expect(page.locator("main")).to_contain_text(text)


async def go(page, url):
    await page.evaluate("url => new Promise(done => (onhashchange = done, location = url, 0))", url)
    await expect(page.locator("main[aria-busy=false]")).to_be_visible()


async def visit(page, tab):
    await page.get_by_role("navigation").get_by_role("link", name=tab).click()


async def act(page, button):
    """Press it, and agree."""
    await page.get_by_role("button", name=button).click()
    await page.get_by_role("dialog").get_by_role("button", name=button.split()[0]).click()
    await expect(page.get_by_role("dialog")).to_be_hidden()
