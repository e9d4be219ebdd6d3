// Numbers as text, and look-ups by time.

/** @param {number} number */
export function count(number) {
  return number.toLocaleString("en-US", { maximumFractionDigits: 3 });
}

/** @param {number | null} milliseconds */
export function lapse(milliseconds) {
  if (milliseconds === null) return "–";
  const short = (/** @type {number} */ number) => count(Number(number.toPrecision(3)));
  return milliseconds < 1000 ? `${short(milliseconds)} ms` : `${short(milliseconds / 1000)} s`;
}

/**
 * @param {number} value
 * @param {number} least
 * @param {number} most
 */
export function clamp(value, least, most) {
  return Math.max(least, Math.min(most, value));
}

/**
 * How many of `items`, which are in order, come first and satisfy `isBefore`.
 * @template T
 * @param {T[]} items
 * @param {(item: T) => boolean} isBefore
 */
export function countBefore(items, isBefore) {
  let [low, high] = [0, items.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (isBefore(items[middle])) low = middle + 1;
    else high = middle;
  }
  return low;
}
