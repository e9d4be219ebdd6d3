// The data that `src/report` gives the scripts. Times are seconds since the load began.

type Verdict = "pass" | "fail" | "unknown";
type Figure = [name: string, value: string];
type Child = Node | string | null | undefined | false | Child[];

interface Witness {
  summary: string;
  time: number;
  /** `first` and `last` are positions in the history. */
  operations: { label: string; text: string; outcome: string; first: number; last: number | null }[];
  anomalies: string[];
  /** The first transactions of a cycle, each with the arrow that leaves it. */
  cycle: { name: string; steps: string; relation: string; label: string; meaning: string }[];
  cycleLength: number;
}

interface CheckResult {
  name: string;
  demand: string;
  promised: boolean;
  result: "held" | "violated" | "unknown";
  reason: string | null;
  witness: Witness | null;
}

interface Fault {
  /** Its position in the plan. */
  number: number;
  kind: string;
  text: string;
  applied: boolean;
  start: number | null;
  end: number | null;
  places: number[];
  others: number[];
  oneWay: boolean;
}

interface Sentence {
  time: number;
  tone: "plain" | "fault" | "alarm";
  text: string;
  /** Whether it tells what led to a violation, or of the whole run, as it does by default. */
  part?: "cause" | "run";
}

/** Latencies are milliseconds. */
type Bar = [ok: number, late: number, failed: number, unknown: number, median: number | null, slowest: number | null];

interface RunData {
  kind: "run";
  scenario: string;
  seed: string;
  description: string;
  verdict: Verdict;
  headline: string;
  /** It passed, and violated a check that was not promised. */
  isHarmed: boolean;
  replay: string;
  digest: string;
  figures: Figure[];
  duration: number;
  end: number;
  focus: number;
  hosts: number;
  hostNames: string[];
  services: string[];
  /** Elsewhere a place is its position in this list. Clients have no service. */
  places: { name: string; host: number; service: number | null }[];
  story: Sentence[];
  checks: CheckResult[];
  faults: Fault[];
  /** The key, the value and the usual value of each unusual speed and size. */
  varied: [string, string, string][];
  roles: [time: number, role: string, epoch: number][][];
  positions: [time: number, index: number][][];
  notes: [time: number, place: number, text: string][];
  /** What each program wrote. A time before the load is negative. */
  output: { name: string; lines: [time: number, text: string][] }[];
  load: { end: number; width: number; sides: { name: string; bars: Bar[] }[] };
  messages: {
    names: string[];
    /** Five numbers a message: microseconds since the one before, and in flight or -1; name with any summary, sender, receiver. */
    stretches: number[][];
    /** Whether every message is here, and whether every summary is too. */
    complete: boolean;
    summarised: boolean;
    /** The names of the witnesses' values. Their messages are kept first. */
    witnessed: string[];
    /** The positions of those that reached a prefetch buffer, and never the application. */
    stranded: number[];
  };
  /** The lesson that this report belongs to. */
  parent?: { title: string; page: string };
  omitted: string[];
}

interface Failures {
  check: string;
  count: number;
  shrink: string;
  runs: { scenario: string; seed: string; checks: string[]; summary: string; replay: string }[];
}

interface Distribution {
  title: string;
  counted: string;
  unit: "%" | "ms";
  buckets: [from: number, to: number, count: number][];
}

interface SweepData {
  kind: "sweep";
  problems: string[];
  title: string;
  verdict: Verdict;
  headline: string;
  isHarmed: boolean;
  figures: Figure[];
  digest: string;
  failed: Failures[];
  undecided: Failures[];
  violations: [check: string, demand: string, runs: number][];
  distributions: Distribution[];
  probes: Record<string, number>;
  omitted: string[];
}

interface Variant {
  settings: string[];
  runs: number;
  /** In the terminal's words, each under its path in the result's JSON. */
  figures: Record<string, string>;
  availability: { overall: number; during_faults: number | null; majority: number | null; minority: number | null };
  latency: { p50: number | null; p99: number | null };
  /** How many runs violated any check. */
  anomalous: number;
  violations: Record<string, number>;
  undecided: Record<string, number>;
  promises: string[];
}

interface CompareData {
  kind: "compare";
  title: string;
  /** Why a program could not be run. */
  refusal: string | null;
  variants: Variant[];
  omitted: string[];
}

interface CheckData {
  kind: "check";
  verdict: Verdict;
  headline: string;
  files: { file: string; result: string; operations: string | null; remark: string | null; witness: Witness | null }[];
  omitted: string[];
}
