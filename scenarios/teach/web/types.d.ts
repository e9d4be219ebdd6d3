// What the playground and the course give their scripts.

interface PlaygroundData {
  opening: Base;
  scenarios: string[];
  instantKinds: string[];
  /** In bytes. */
  largestFile: number;
}

interface Setting {
  key: string;
  /** Empty where the default has no name. */
  value: string;
  choices: string[];
  range?: [least: string, most: string];
}

interface FaultTable {
  kind: string;
  targets: string[] | string;
  from?: string[];
  at?: string;
  for?: string;
  on?: string;
  every?: string;
  times?: number;
  rolling?: boolean;
}

interface Answer {
  run: RunData;
  settings: Setting[];
  /** The settings that the seed of a chaos scenario has drawn. */
  shape: Record<string, string>;
  /** Each table, and how many of the run's faults in a row are its repetitions. */
  faults: { table: FaultTable; count: number }[];
  file: string;
}

interface Side extends Answer {
  /** That of the setting which the two sides compare. */
  value: string;
}

/** What an experiment starts from: a scenario on offer, or the text of a file and a name for it. */
interface Base {
  scenario: string;
  file: string | null;
}

interface Experiment extends Base {
  set: Record<string, string>;
  /** Null until they are edited: the file and the seed then decide. */
  faults: FaultTable[] | null;
  /** The setting in which the second run differs, if there is one. */
  versus: [key: string, value: string] | null;
}

interface Failure {
  message: string;
  /** The setting that the server blames. */
  key: string | null;
  isOfOtherSide: boolean;
}

interface LessonLink {
  title: string;
  page: string;
}

interface LessonData {
  number: number;
  title: string;
  introduction: string[];
  question: string;
  choices: { text: string; isRight: boolean }[];
  explanation: string[];
  exercise: string[];
  command: string;
  labs: { title: string; command: string }[];
  runs: { label: string; page: string; run: RunData }[];
  previous: LessonLink | null;
  next: LessonLink | null;
}

interface CourseData {
  lessons: (LessonLink & { summary: string })[];
}
