// The course's index, and its lessons. A lesson shows its runs only after a prediction.

import { fill, html, pageData, showPage } from "../../report/web/dom.js";
import { Moment } from "../../report/web/moment.js";
import { command, hint, patterns, section } from "../../report/web/parts.js";
import { story, witnesses } from "../../report/web/run.js";
import { timeline } from "../../report/web/timeline.js";
import { Viewport } from "../../report/web/viewport.js";

/**
 * Text in which `backticks` mark code.
 * @param {string} text
 */
function inline(text) {
  return text.split("`").map((part, number) => (number % 2 === 1 ? html("code", {}, part) : part));
}

/** @param {string[]} paragraphs */
function prose(paragraphs) {
  return html("div", { class: "prose" }, paragraphs.map((it) => html("p", {}, inline(it))));
}

/** @param {CourseData} course */
function indexPage({ lessons }) {
  const entry = (/** @type {CourseData["lessons"][number]} */ it) =>
    html("li", {}, html("a", { href: it.page }, it.title), html("div", { class: "quiet" }, it.summary));
  return [
    html("h1", {}, "CAP by experiment"),
    prose([
      "Each lesson asks you to predict what a cluster does under a fault, and then shows what it did. " +
        "The servers are real code, run on a simulated network and disk, and every figure comes from those runs.",
      "The exercises need the `caplab` command. `caplab play` lets you do them in a browser.",
    ]),
    html("ol", { class: "contents" }, lessons.map(entry)),
  ];
}

/**
 * @param {LessonData["runs"][number]} shown
 * @param {Viewport} viewport
 */
function runColumn({ label, page, run }, viewport) {
  const moment = new Moment(run);
  return html(
    "article",
    {},
    html("h2", { class: "side" }, inline(label)),
    timeline(moment, viewport),
    section("What happened", story(moment)),
    html(
      "div",
      {},
      run.checks.some((it) => it.witness) && html("details", {}, html("summary", {}, "The evidence"), witnesses(run)),
      hint(html("a", { href: page + location.hash }, "The full report"), " has the cluster at every moment, and its messages."),
    ),
  );
}

/**
 * Once the answer is shown, the address ends in `#answer`, or in `#answer-2` if the second choice was predicted.
 * So Back, a reload and the link from a report all come to the page as it was left.
 * @param {LessonData} lesson
 */
function lessonPage(lesson) {
  const outcome = html("div", { class: "outcome" });
  const answer = html("p", { tabindex: -1, class: "verdict prose" });
  const options = lesson.choices.map(() => html("input", { type: "radio", name: "prediction" }));
  const tell = () => {
    const viewport = new Viewport(lesson.runs.map((it) => it.run));
    const right = lesson.choices.findIndex((it) => it.isRight);
    const picked = options.findIndex((it) => it.checked);
    const [tone, words] = picked === right ? ["good", "✓ Right"] : ["bad", "✕ Not quite"];
    const mark = picked >= 0 && html("span", { class: `badge ${tone}` }, words);
    fill(
      outcome,
      fill(answer, mark, " The answer: ", inline(lesson.choices[right].text)),
      prose(lesson.explanation),
      html("div", { class: "runs" }, lesson.runs.map((it) => runColumn(it, viewport))),
      section("Your turn", prose(lesson.exercise), command(lesson.command)),
      lesson.labs.map((it) => section(`In code: ${it.title}`, command(it.command))),
    );
  };
  const goToAnswer = () => {
    answer.focus({ preventScroll: true });
    answer.scrollIntoView();
  };
  const reveal = () => {
    const picked = options.findIndex((it) => it.checked);
    history.replaceState(null, "", picked < 0 ? "#answer" : `#answer-${picked + 1}`);
    tell();
    // After the pictures are drawn, since until then the page may be too short to scroll so far.
    queueMicrotask(goToAnswer);
  };
  const restore = () => {
    const [isTold, picked] = /^#answer(?:-(\d+))?$/.exec(location.hash) ?? [];
    options.forEach((it, number) => (it.checked = number + 1 === Number(picked)));
    if (isTold) tell();
    else fill(outcome);
    return Boolean(isTold);
  };
  const [visit] = /** @type {PerformanceNavigationTiming[]} */ (performance.getEntriesByType("navigation"));
  // After Back or a reload, the browser returns to where the reader was.
  if (restore() && visit?.type === "navigate") queueMicrotask(goToAnswer);
  window.addEventListener("hashchange", restore);
  const choices = lesson.choices.map((it, number) => html("label", {}, options[number], html("span", {}, inline(it.text))));
  const link = (/** @type {LessonLink | null} */ to, /** @type {string} */ words) => to && html("a", { href: to.page }, `${words}: ${to.title}`);
  return [
    html("nav", {}, html("a", { href: "index.html" }, "CAP by experiment")),
    html("h1", {}, `${lesson.number}. ${lesson.title}`),
    prose(lesson.introduction),
    html(
      "fieldset",
      { class: "prose" },
      html("legend", {}, "Predict"),
      html("p", {}, inline(lesson.question)),
      choices,
      html("button", { type: "button", click: reveal }, "Show what happened"),
    ),
    outcome,
    html("nav", {}, link(lesson.previous, "Previous"), link(lesson.next, "Next")),
  ];
}

const coursePage = /** @type {CourseData | LessonData} */ (pageData());
showPage(patterns(), "lessons" in coursePage ? indexPage(coursePage) : lessonPage(coursePage));
