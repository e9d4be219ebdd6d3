// Where the hosts of a run are.

interface Region {
  name: string;
  hosts: number[];
}

interface RunData {
  regions: Region[];
  /** One way. Two regions that are not listed are near each other. */
  latencies: { between: [string, string]; ms: number }[];
}
