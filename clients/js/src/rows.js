// Pages and snapshots hold columns; callers get rows.

const zip = (names, cell) => Object.fromEntries(names.map((name, i) => [name, cell(name, i)]));

const BY_CATEGORY = new Set(["total", "mean", "sd", "mode", "median", "lower", "upper", "mle"]);

const height = (columns) => Object.values(columns)[0]?.length ?? 0;

/** The labels of each row. */
export function toKeys(labels, count = height(labels)) {
  const names = Object.keys(labels);
  return Array.from({ length: count }, (_, row) => zip(names, (name) => labels[name][row]));
}

export function toRows({ labels, columns, categories }) {
  const rows = toKeys(labels, height(columns) || height(labels)).map((key) => ({ labels: key }));
  for (const [field, cells] of Object.entries(columns)) {
    const isByCategory = categories?.length > 0 && BY_CATEGORY.has(field);
    cells.forEach((cell, row) => {
      rows[row][field] = isByCategory && Array.isArray(cell) ? zip(categories, (_, i) => cell[i]) : cell;
    });
  }
  return rows;
}

/** Every page of a summary or a series. `ask(op, fields)` makes one request. */
export async function readSummary(ask, query, op = "summary") {
  for (;;) {
    try {
      const pages = [await ask(op, query)];
      while (pages.at(-1).next) pages.push(await ask("page", pages.at(-1).next));
      return pages.flatMap(toRows);
    } catch (error) {
      if (error.code !== "start_over") throw error;
    }
  }
}
