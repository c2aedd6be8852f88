import { once } from "node:events";
import { createServer, request as forward } from "node:http";
import type { AddressInfo } from "node:net";
import { join } from "node:path";
import axe from "axe-core";
import type { Browser, BrowserContextOptions } from "playwright-core";
import { beforeAll, expect, onTestFinished } from "vitest";
import { launchChromium } from "../../../test/support/index.js";

export const MARKUP = "<img src=x onerror=\"document.title='ran'\">";
export const PHONE = { viewport: { width: 375, height: 740 }, hasTouch: true, colorScheme: "dark" as const };
export const CREDENTIALS = {
  access: [
    { name: "operator", token: "full", admin: [""] },
    { name: "shop", token: "scoped", admin: ["shop-"] },
  ],
  readTokens: ["reader"],
};
const PATIENTLY = { timeout: 20_000 };

/** Gives `visit`, which opens an address in a new tab of one Chromium. */
export function useBrowser() {
  let browser: Browser;
  beforeAll(async () => {
    browser = await launchChromium();
    return () => browser.close();
  });

  return async (url: string, options: BrowserContextOptions = {}) => {
    const page = await browser.newPage({ viewport: { width: 1280, height: 800 }, ...options });
    onTestFinished(() => page.close());
    page.setDefaultTimeout(PATIENTLY.timeout);
    const requests: string[] = [];
    const errors: string[] = [];
    page.on("request", (request) => requests.push(request.url()));
    page.on("pageerror", ({ message }) => errors.push(message));
    page.on(
      "console",
      (line) => /Content Security Policy|Trusted/.test(line.text()) && errors.push(line.text()),
    );
    await page.goto(url);

    const shows = (selector: string) =>
      expect.poll(() => page.locator(selector).allTextContents(), PATIENTLY);
    const press = (name: string) => page.locator(`button:text-is("${name}")`).first().click();
    const field = (name: string) => page.locator(`[name="${name}"]`).last();
    return {
      page,
      requests,
      errors,
      shows,
      press,
      field,
      says: (text: string) =>
        expect.poll(() => page.locator("main").textContent(), PATIENTLY).toContain(text),
      column: (title: string) => shows(`td[data-title="${title}"]`),
      open: (screen: string) => page.goto(`${url.split("#")[0]}#/${screen}`),
      follow: (name: string) => page.getByRole("link", { name, exact: true }).first().click(),
      signIn: async (token: string) => {
        await field("token").fill(token);
        await page.keyboard.press("Enter");
      },
      /** Opens an action's dialog, fills it in and confirms it. */
      act: async (label: string, fields: Record<string, string> = {}) => {
        await press(`${label}…`);
        for (const [name, value] of Object.entries(fields)) {
          const input = page.locator(`dialog [name="${name}"]`);
          const isSelect = await input.evaluate((element) => element.tagName === "SELECT");
          await (isSelect ? input.selectOption(value) : input.fill(value));
        }
        await press(label);
      },
      /** Checks the screen with axe, and that it fits. With CONSOLE_PICTURES set to a folder, saves a picture there. */
      inspect: async (name: string) => {
        await shows('p:text-is("Loading…")').toEqual([]);
        const folder = process.env.CONSOLE_PICTURES;
        if (folder) await page.screenshot({ path: join(folder, `${name}.png`), fullPage: true });
        if (!(await page.evaluate("'axe' in window"))) await page.evaluate(axe.source);
        const { violations } = await page.evaluate<axe.AxeResults>(
          "axe.run({ resultTypes: ['violations'], preload: false })",
        );
        expect
          .soft(
            violations.map(({ id, nodes }) => `${id}: ${nodes[0].html}`),
            name,
          )
          .toEqual([]);
        expect
          .soft(await page.evaluate("document.documentElement.scrollWidth - innerWidth"), name)
          .toBeLessThanOrEqual(0);
      },
    };
  };
}

/** Calls the JSON API with the full token. */
export function apiOf(url: string) {
  return async (method: string, path: string, body?: object) => {
    const response = await fetch(`${url}/v1/${path}`, {
      method,
      headers: { authorization: "Bearer full" },
      body: JSON.stringify(body),
    });
    const text = await response.text();
    expect(response.status, text).toBe(200);
    return JSON.parse(text);
  };
}

/** A shop's streams, topics, feed, group and queue with two dead letters, beside a bank's stream and topic. */
export async function fillShop(url: string) {
  const api = apiOf(url);
  await api("PUT", "feeds/shop-carts", { prefix: "shop-cart/" });
  for (const stream of ["shop-cart/ada", "shop-cart/bob", "bank-ledger"]) {
    await api("PUT", `streams/details?stream=${stream}`);
    await api("POST", `streams/records?stream=${stream}`, { records: [{ value: { added: "teapot" } }] });
  }
  await api("PUT", "topics/bank-payments");
  await api("PUT", "topics/shop-orders", { partitions: 2, retention: { maxAgeMs: 7 * 86_400_000 } });
  const orders = Array.from({ length: 12 }, (_, index) => ({
    key: `customer-${index % 5}`,
    value: { order: 1000 + index, item: index % 3 ? "teapot" : "kettle", paid: true },
    headers: { source: "checkout" },
  }));
  await api("POST", "topics/shop-orders/records", { records: orders });
  await api("POST", "topics/shop-orders/groups/billing/reset", { to: "earliest", create: true });
  await api("PUT", "topics/shop-mail");
  const mail = ["ada", "bob", "eve"].map((key) => ({ key, value: { to: `${key}@example.com` } }));
  await api("POST", "topics/shop-mail/records", { records: mail });
  const { jobs } = await api("POST", "topics/shop-mail/groups/send/take", { count: 2, waitMs: 10_000 });
  for (const { id, key } of jobs)
    await api("POST", "topics/shop-mail/groups/send/fail", {
      id,
      reason: `The mailbox of ${key} is full`,
      final: true,
    });
  return api;
}

/** A reverse proxy that serves the target under /log/, and nothing else. */
export async function behindPrefix(target: string): Promise<string> {
  const proxy = createServer((request, response) => {
    const { url = "", method, headers } = request;
    if (!url.startsWith("/log/")) return void response.writeHead(404).end();
    const sent = forward(
      target,
      { path: url.slice("/log".length), method, headers, agent: false },
      (answer) => answer.pipe(response.writeHead(answer.statusCode!, answer.headers)),
    );
    request.pipe(sent.on("error", () => response.destroy()));
    response.once("close", () => sent.destroy());
  });
  await once(proxy.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => proxy.close().closeAllConnections());
  return `http://127.0.0.1:${(proxy.address() as AddressInfo).port}/log`;
}
