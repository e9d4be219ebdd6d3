// What the playground and the course give their scripts.

interface Setting {
  key: string;
  /** Empty where the default has no name. */
  value: string;
  choices: string[];
}

interface FaultTable {
  kind: string;
  targets: string[];
  from?: string[];
  at?: string;
  for?: string;
  on?: string;
}

interface PlannedFault {
  table: FaultTable;
  /** Null for a fault that starts with the recovery. */
  at: number | null;
  /** Null for one that lasts as long as the load. */
  length: number | null;
  isInstant: boolean;
}

interface Answer {
  run: RunData;
  settings: Setting[];
  /** The settings that the seed of a chaos scenario has drawn. */
  shape: Record<string, string>;
  faults: PlannedFault[];
  file: string;
}

interface Experiment {
  scenario: string;
  set: Record<string, string>;
  /** Null until they are edited: the file and the seed then decide. */
  faults: PlannedFault[] | null;
  /** The settings in which the second run differs, if there is one. */
  versus: Record<string, string> | null;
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
