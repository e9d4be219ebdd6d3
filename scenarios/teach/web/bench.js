// The experiment that the page edits, and the server's answers to it. Nothing is simulated here.

/**
 * @param {string} scenario
 * @param {Record<string, string>} set
 * @param {PlannedFault[] | null} faults
 * @returns {Promise<Answer>}
 */
async function simulate(scenario, set, faults) {
  const body = JSON.stringify({ scenario, set, faults: faults?.map((it) => it.table) });
  const response = await fetch("/run", { method: "POST", headers: { "Content-Type": "application/json" }, body }).catch(() => {
    throw new Error("The playground does not answer. Is `caplab play` still running?");
  });
  const answer = await response.json();
  if (answer.error) throw new Error(answer.error.replace(/^--set /, ""));
  return answer;
}

/**
 * @param {string} scenario
 * @returns {Experiment}
 */
export function untouched(scenario) {
  return { scenario, set: {}, faults: null, versus: null };
}

export class Bench {
  /**
   * @param {string} scenario
   * @param {() => void} onChange Called when the experiment changes, and when its answers come.
   */
  constructor(scenario, onChange) {
    this.experiment = untouched(scenario);
    /** @type {Experiment[]} */
    this.past = [];
    /** The latest that the server gave, and what they answer. @type {{ to: Experiment, answers: Answer[] } | null} */
    this.shown = null;
    this.error = "";
    this.isBusy = false;
    this.onChange = onChange;
  }

  /** The answer that is shown, if it is about the scenario that is chosen. */
  get answer() {
    return this.shown?.to.scenario === this.experiment.scenario ? this.shown.answers[0] : null;
  }

  get faults() {
    return this.experiment.faults ?? this.answer?.faults ?? [];
  }

  /** @param {Partial<Experiment>} changes */
  change(changes) {
    this.past.push(this.experiment);
    // Edited faults keep the hosts and the length that they were drawn for.
    const set = { ...(changes.faults && this.answer?.shape), ...this.experiment.set };
    this.experiment = { ...this.experiment, set, ...changes };
    this.run();
  }

  undo() {
    this.experiment = this.past.pop() ?? this.experiment;
    this.run();
  }

  /** Of the changes that are made while the server works, only the last is run. */
  async run() {
    if (this.isBusy) return this.onChange();
    this.isBusy = true;
    this.onChange();
    for (let asked = null; asked !== this.experiment; ) {
      asked = this.experiment;
      const { scenario, set, faults, versus } = asked;
      try {
        const first = simulate(scenario, set, faults);
        // Both sides get the same faults and shape, also where the seed draws them.
        const second = async () => {
          const shared = faults ? { faults, shape: {} } : await first;
          return simulate(scenario, { ...shared.shape, ...set, ...versus }, shared.faults);
        };
        this.shown = { to: asked, answers: await Promise.all(versus ? [first, second()] : [first]) };
        this.error = "";
      } catch (error) {
        this.error = error instanceof Error ? error.message : String(error);
      }
    }
    this.isBusy = false;
    this.onChange();
  }
}
