import assert from "node:assert/strict";
import { test } from "node:test";

import { assertLegible, caplab, open, region } from "./support.js";

test("the course is a site of lessons, each of which asks before it tells", async (t) => {
  const { url, result: lessons } = caplab("learn");
  assert.equal(lessons.length, 13);
  const page = await open(t, url("index.html"));
  await assertLegible(page, "course");
  await page.getByRole("link", { name: lessons[0].title }).click();
  for (const { number, title, answer, exercise, labs, runs } of lessons) {
    await page.getByRole("heading", { name: `${number}. ${title}` }).waitFor();
    assert.equal(await page.locator(".timeline").count(), 0);
    const predictsRightly = number % 2 === 1;
    await page.locator("label").filter(predictsRightly ? { hasText: answer } : { hasNotText: answer }).first().getByRole("radio").press("Space");
    await page.getByRole("button", { name: "Show what happened" }).press("Enter");
    assert.equal(await page.locator(".verdict").textContent(), `${predictsRightly ? "✓ Right" : "✕ Not quite"} The answer: ${answer}`);
    assert.equal(await page.locator(".timeline").count(), runs.length);
    assert.ok((await region(page, "Your turn").innerText()).includes(exercise));
    for (const lab of labs) await page.getByText(`caplab lab ${lab}`).waitFor();
    await assertLegible(page, `lesson-${number}`);
    await page.getByRole("link", { name: number < lessons.length ? "Next" : "The full report" }).first().click();
  }
  assert.ok((await region(page, "Replay").innerText()).includes(lessons.at(-1).runs[0].result.digest));
});
