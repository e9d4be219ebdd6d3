// An experiment as the part of an address after `#`. A browser keeps that part to itself, so no
// limit on a request's headers applies to it.

/** @param {Experiment} experiment */
export function addressOf({ scenario, file, set, faults, versus }) {
  const parts = new URLSearchParams();
  // Half a file may still be valid. Half an address then lacks its scenario, and is refused.
  if (file !== null) parts.append("file", file);
  parts.append("scenario", scenario);
  for (const key of Object.keys(set).sort()) parts.append("set", `${key}=${set[key]}`);
  if (versus) parts.append("versus", versus.join("="));
  if (faults) parts.append("faults", JSON.stringify(faults));
  return `#${parts}`;
}

/** @param {string} flaw */
function damagedAddress(flaw) {
  return new Error(`This address holds no experiment: ${flaw}. Check that all of it was copied.`);
}

/**
 * @param {string} text
 * @returns {[key: string, value: string]}
 */
function assignment(text) {
  const at = text.indexOf("=");
  if (at < 1) throw damagedAddress(`"${text}" is not KEY=VALUE`);
  return [text.slice(0, at), text.slice(at + 1)];
}

/**
 * The server checks what is in each table.
 * @param {string} text
 * @returns {FaultTable[]}
 */
function faultList(text) {
  let list;
  try {
    list = JSON.parse(text);
  } catch {
    throw damagedAddress("its list of faults is incomplete");
  }
  if (Array.isArray(list) && list.every((it) => typeof it?.kind === "string")) return list;
  throw damagedAddress("its faults are not a list of tables that each have a kind");
}

/**
 * @param {string} address
 * @returns {Experiment}
 */
export function experimentAt(address) {
  const parts = new URLSearchParams(address.slice(1));
  const [scenario, faults, versus] = ["scenario", "faults", "versus"].map((it) => parts.get(it));
  const stranger = [...parts.keys()].find((it) => !["file", "scenario", "set", "versus", "faults"].includes(it));
  if (!scenario) throw damagedAddress("it names no scenario");
  if (stranger !== undefined) throw damagedAddress(`it has the unknown part "${stranger}"`);
  return {
    scenario,
    file: parts.get("file"),
    set: Object.fromEntries(parts.getAll("set").map(assignment)),
    faults: faults === null ? null : faultList(faults),
    versus: versus === null ? null : assignment(versus),
  };
}
