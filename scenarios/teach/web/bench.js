// The experiment that the page edits, and the server's answers to it. Nothing is simulated here.
// Each version of the experiment is an entry in the browser's history.

import { addressOf, experimentAt } from "./address.js";
import { secondsOf } from "./fault-table.js";

/**
 * @param {Experiment} experiment Its `versus` is not run.
 * @returns {Promise<Answer>}
 */
async function simulate({ scenario, file, set, faults }) {
  const body = JSON.stringify({ scenario, file, set, faults });
  const response = await fetch("/run", { method: "POST", headers: { "Content-Type": "application/json" }, body }).catch(() => {
    throw new Error("The playground does not answer. Is `caplab play` still running?");
  });
  const answer = await response.json();
  if (answer.error) throw new Error(answer.error);
  return answer;
}

/**
 * @param {Base} base
 * @returns {Experiment}
 */
export function untouched({ scenario, file }) {
  return { scenario, file, set: {}, faults: null, versus: null };
}

/**
 * @param {Base} one
 * @param {Base | undefined} other
 */
export function isSameBase(one, other) {
  return one.scenario === other?.scenario && one.file === other.file;
}

/**
 * Whether two spellings of a setting mean the same, as `1s` and `1000ms` do.
 * @param {string} one
 * @param {string} other
 */
export function isSameValue(one, other) {
  return one === other || secondsOf(one) === secondsOf(other) || (one !== "" && other !== "" && Number(one) === Number(other));
}

/**
 * @param {unknown} error
 * @param {boolean} isOfOtherSide
 * @returns {Failure}
 */
function failureOf(error, isOfOtherSide = false) {
  const message = error instanceof Error ? error.message : String(error);
  return { message: message.replace(/^--set /, ""), key: /^--set ([^=]+)=/.exec(message)?.[1] ?? null, isOfOtherSide };
}

/**
 * The one or two runs of `experiment`. If only the second fails, the first is still worth showing.
 * @param {Experiment} experiment
 * @returns {Promise<{ sides: Side[], failure: Failure | null }>}
 */
async function runSides(experiment) {
  const [key, value] = experiment.versus ?? ["", ""];
  /** @param {Experiment} asked */
  const side = async (asked) => {
    const answer = await simulate(asked);
    return { ...answer, value: answer.settings.find((it) => it.key === key)?.value ?? asked.set[key] ?? "" };
  };
  const first = side(experiment);
  // Both sides get the same faults and shape, also where the seed draws them.
  const second = async () => {
    const drawn = experiment.faults ? null : await first;
    const faults = experiment.faults ?? drawn?.faults.map((it) => it.table) ?? null;
    return side({ ...experiment, faults, set: { ...drawn?.shape, ...experiment.set, [key]: value } });
  };
  const [one, other] = await Promise.allSettled([first, value === "" ? null : second()]);
  if (one.status === "rejected") throw one.reason;
  if (other.status === "rejected") return { sides: [one.value], failure: failureOf(other.reason, true) };
  return { sides: other.value && !isSameValue(one.value.value, other.value.value) ? [one.value, other.value] : [one.value], failure: null };
}

export class Bench {
  /**
   * @param {Base} opening What a bare address stands for.
   * @param {() => void} onChange Called when the experiment changes, and when its answers come.
   */
  constructor(opening, onChange) {
    this.opening = opening;
    this.experiment = untouched(opening);
    /** How many earlier entries of the history are this page's. */
    this.depth = -1;
    /** The latest runs that worked, and the experiment that they are of. @type {{ to: Experiment, sides: Side[] } | null} */
    this.shown = null;
    /** Why the experiment, or its other side, cannot run. @type {Failure | null} */
    this.failure = null;
    /** Why a file or an address was not opened. */
    this.refusal = "";
    this.isRunning = false;
    this.filesOpening = 0;
    this.onChange = onChange;
  }

  get isBusy() {
    return this.isRunning || this.filesOpening > 0;
  }

  /** The answer that is shown, if it is about the scenario that is chosen. */
  get answer() {
    return this.shown && isSameBase(this.experiment, this.shown.to) ? this.shown.sides[0] : null;
  }

  get faults() {
    return this.experiment.faults ?? this.answer?.faults.map((it) => it.table) ?? [];
  }

  /** Takes the experiment from the address: at the start, on Back and Forward, and when one is pasted. */
  followAddress() {
    this.depth = history.state?.depth ?? this.depth + 1;
    this.refusal = "";
    try {
      this.experiment = location.hash ? experimentAt(location.hash) : untouched(this.opening);
    } catch (error) {
      this.refusal = failureOf(error).message;
    }
    history.replaceState({ depth: this.depth }, "", location.hash || addressOf(this.experiment));
    this.run();
  }

  /** @param {Partial<Experiment>} changes */
  change(changes) {
    this.experiment = { ...this.experiment, ...changes };
    this.refusal = "";
    const address = addressOf(this.experiment);
    if (address !== location.hash) history.pushState({ depth: ++this.depth }, "", address);
    this.run();
  }

  /**
   * Edited faults keep the hosts and the length that they were drawn for.
   * @param {FaultTable[]} faults
   * @param {Answer["shape"] | undefined} shape
   */
  changeFaults(faults, shape = this.answer?.shape) {
    this.change({ faults, set: { ...shape, ...this.experiment.set } });
  }

  undo() {
    if (this.depth <= 0) return;
    // The browser goes back later, and one press too many would leave the page.
    this.depth--;
    history.back();
  }

  /**
   * Starts over from a file. One that cannot run changes nothing, and never reaches the address.
   * @param {() => Promise<Base>} read
   */
  async open(read) {
    this.filesOpening++;
    this.onChange();
    try {
      const experiment = untouched(await read());
      await simulate(experiment);
      this.change(experiment);
    } catch (error) {
      this.refusal = `The file was not opened: ${failureOf(error).message}`;
    }
    this.filesOpening--;
    this.onChange();
  }

  /** Of the changes that are made while the server works, only the last is run. */
  async run() {
    if (this.isRunning) return this.onChange();
    this.isRunning = true;
    this.onChange();
    for (let asked = null; asked !== this.experiment; ) {
      asked = this.experiment;
      try {
        const { sides, failure } = await runSides(asked);
        [this.shown, this.failure] = [{ to: asked, sides }, failure];
      } catch (error) {
        this.failure = failureOf(error);
        if (!isSameBase(asked, this.shown?.to)) await this.showUntouched(asked);
      }
    }
    this.isRunning = false;
    this.onChange();
  }

  /**
   * An address may hold a bad setting. The form that can mend it needs a run of its scenario.
   * @param {Experiment} failed
   */
  async showUntouched(failed) {
    const plain = untouched(failed);
    if (addressOf(plain) === addressOf(failed)) return;
    const outcome = await runSides(plain).catch(() => null);
    if (outcome) this.shown = { to: plain, sides: outcome.sides };
  }
}
