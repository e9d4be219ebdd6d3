import assert from "node:assert/strict";
import { readdirSync } from "node:fs";
import { test } from "node:test";

import { WIDTHS, assertLegible, caplab, open, region } from "./support.js";

const { url, result: lessons } = caplab("learn");

/** Waits until the whole line with the answer is on the screen. */
function answerInView(page) {
  const isInView = () => {
    const box = document.querySelector(".verdict")?.getBoundingClientRect();
    return box && box.top >= 0 && box.bottom <= window.innerHeight;
  };
  return page.waitForFunction(isInView, null, { timeout: 5000 });
}

test("the course is a site of lessons, each of which asks before it tells, and on a phone scrolls to its answer", async (t) => {
  assert.equal(lessons.length, readdirSync(new URL("../../scenarios/teach/lessons", import.meta.url)).length);
  const page = await open(t, url("index.html"));
  await assertLegible(page, "course");
  await page.getByRole("link", { name: lessons[0].title }).click();
  for (const { number, title, answer, exercise, labs, runs } of lessons) {
    await page.setViewportSize({ width: WIDTHS.phone, height: 667 });
    await page.getByRole("heading", { name: `${number}. ${title}` }).waitFor();
    assert.equal(await page.locator(".timeline").count(), 0);
    const predictsRightly = number % 2 === 1;
    await page.locator("label").filter(predictsRightly ? { hasText: answer } : { hasNotText: answer }).first().getByRole("radio").press("Space");
    await page.getByRole("button", { name: "Show what happened" }).press("Enter");
    assert.equal(await page.locator(".verdict").textContent(), `${predictsRightly ? "✓ Right" : "✕ Not quite"} The answer: ${answer}`);
    await answerInView(page);
    assert.equal(await page.locator(".timeline").count(), runs.length);
    assert.ok((await region(page, "Your turn").innerText()).includes(exercise));
    for (const lab of labs) await page.getByText(`caplab lab ${lab}`).waitFor();
    await assertLegible(page, `lesson-${number}`);
    await page.getByRole("link", { name: number < lessons.length ? "Next" : "The full report" }).first().click();
  }
  assert.ok((await region(page, "Replay").innerText()).includes(lessons.at(-1).runs[0].result.digest));
});

/** Opens a lesson that has several runs, predicts rightly, and asks for the answer. */
async function answered(t) {
  const lesson = lessons.find((it) => it.runs.length > 1);
  const page = await open(t, url("index.html"));
  await page.getByRole("link", { name: lesson.title }).click();
  const choice = page.locator("label").filter({ hasText: lesson.answer }).getByRole("radio");
  await choice.check();
  await page.getByRole("button", { name: "Show what happened" }).click();
  const assertKept = async () => {
    assert.match(await page.locator(".outcome .verdict").textContent({ timeout: 5000 }), /✓ Right/);
    assert.ok(await choice.isChecked());
  };
  return { lesson, page, assertKept };
}

test("Back and a reload keep the prediction and the answer", async (t) => {
  const { page, assertKept } = await answered(t);
  const link = page.getByRole("link", { name: "The full report" }).first();
  await link.click();
  await region(page, "Replay").waitFor();
  await page.goBack();
  await assertKept();
  await page.waitForFunction((it) => it.getBoundingClientRect().top >= 0 && it.getBoundingClientRect().top < innerHeight, await link.elementHandle(), { timeout: 5000 });
  await page.reload();
  await assertKept();
  await page.goBack();
  await page.getByRole("heading", { name: "CAP by experiment" }).waitFor();
});

test("a report links back to its lesson's answer", async (t) => {
  const { lesson, page, assertKept } = await answered(t);
  await page.getByRole("link", { name: "The full report" }).last().click();
  await page.getByRole("link", { name: `Back to lesson ${lesson.number}. ${lesson.title}` }).click({ timeout: 5000 });
  await assertKept();
  await answerInView(page);
});

test("the timelines of a lesson zoom together", async (t) => {
  const { page } = await answered(t);
  const periods = async () => new Set(await page.locator(".period").allInnerTexts());
  const before = await periods();
  await page.getByRole("button", { name: "Zoom in" }).last().click();
  assert.equal((await periods()).size, 1);
  assert.notDeepEqual(await periods(), before);
});
