// Building the page. Everything from the service is put on it as text nodes, never as markup.
export const $ = (id) => document.getElementById(id);

export function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

// A caller's text, whose direction must not reorder what stands beside it.
export const isolated = (text) => element("bdi", "", text);

// Leaves alone what has not changed, so that a selection, the focus and a click under way survive.
export function show(parent, ...children) {
  const kept = [...parent.childNodes];
  if (kept.length !== children.length) return parent.replaceChildren(...children);
  children.forEach((child, at) => {
    if (kept[at].isEqualNode(child)) return;
    const sameShell = child.childNodes.length && kept[at].cloneNode().isEqualNode(child.cloneNode());
    if (sameShell) show(kept[at], ...child.childNodes);
    else kept[at].replaceWith(child);
  });
}

export const say = (parent, text) => show(parent, ...(text ? [new Text(text)] : []));

// On a narrow screen, each cell shows its own heading.
export function table(headings, rows) {
  const cell = (content, at) => {
    const made = element("td", "", content);
    made.dataset.heading = headings[at];
    return made;
  };
  const head = element("tr", "", ...headings.map((heading) => element("th", "", heading)));
  return element("table", "", head, ...rows.map((row) => element("tr", "", ...row.map(cell))));
}

// Lines are [class, values], drawn from zero to the highest value among them. A null leaves a gap.
export function chart(places, ...lines) {
  const make = (tag, attributes) => {
    const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
    for (const pair of Object.entries(attributes)) made.setAttribute(...pair);
    return made;
  };
  const top = Math.max(1e-12, ...lines.flatMap(([, values]) => values));
  const width = places.at(-1) - places[0] || 1;
  const svg = make("svg", { viewBox: "0 -4 100 108", preserveAspectRatio: "none" });
  for (const [name, values] of lines) {
    const steps = values.map((value, at) => {
      if (value == null) return "";
      const point = `${100 * (places[at] - places[0]) / width},${100 - 100 * value / top}`;
      return values[at - 1] == null ? `M${point}L${point}` : `L${point}`;
    });
    svg.append(make("path", { class: name, d: steps.join("") }));
  }
  return svg;
}
