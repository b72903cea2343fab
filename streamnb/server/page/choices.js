// Which classes are offered for an event, in which order, and under which keys.

const DIGITS = [..."1234567890"];

// By place: the class that has each digit for good, or null where that class has gone. There is
// no such list for a reviewer who began with many classes, whose digits go to the likeliest.
let fixed;

export const areMany = (offer) => offer.classes.length > DIGITS.length;

function fixKeys({ model, tenant, classes }) {
  const name = `streamnb.keys.${JSON.stringify([model, tenant])}`;
  if (fixed === undefined) {
    // Keys from an earlier visit are given up once most classes would have none.
    const earlier = classes.length > 2 * DIGITS.length ? null : JSON.parse(localStorage.getItem(name));
    fixed = earlier ?? (classes.length > DIGITS.length ? null : []);
  }
  if (!fixed) return;
  const before = JSON.stringify(fixed);
  const gone = fixed.filter((one) => one !== null && !classes.includes(one));
  const added = classes.filter((one) => !fixed.includes(one));
  // One name for another is a rename. Any other digit gets a new meaning only once all are used.
  const heir = gone.length === 1 && added.length === 1 ? added.pop() : null;
  fixed = fixed.map((one) => (gone.includes(one) ? heir : one));
  for (const one of added) {
    fixed[fixed.length >= DIGITS.length && fixed.includes(null) ? fixed.indexOf(null) : fixed.length] = one;
  }
  if (JSON.stringify(fixed) !== before) localStorage.setItem(name, JSON.stringify(fixed));
}

// Only letters and digits are compared, without case or accents, so "topup" finds top_up.
const plain = (text) => text.normalize("NFKD").toLowerCase().replace(/[\p{P}\p{Z}\u0300-\u036f]/gu, "");

// Each is {name, key, isNew}. `typed` is the search.
export function choices(offer, item, typed) {
  fixKeys(offer);
  const classes = item?.classes ?? offer.classes;
  const likeliest = item?.guess?.probabilities.map(([name]) => name) ?? [];
  const keyed = fixed ?? likeliest;
  const words = typed.split(/\s+/).map(plain);
  const all = [...new Set([...keyed, ...classes])].filter((name) => classes.includes(name));
  const exact = all.filter((name) => typed && plain(name) === plain(typed));
  const matching = all.filter((name) => words.every((word) => plain(name).includes(word)));
  const found = [...new Set([...exact, ...matching])];
  const isNew = typed && offer.takes_new_classes && !(plain(typed) ? exact.length : all.includes(typed));
  return [
    ...found.map((name) => ({ name, key: DIGITS[keyed.indexOf(name)] })),
    ...(isNew ? [{ name: typed, isNew }] : []),
  ];
}
