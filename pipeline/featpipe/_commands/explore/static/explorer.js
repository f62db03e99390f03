// The table of atoms, and each atom's page. All state is in the address after the #, so links and Back work.
"use strict";

const PAGE_ATOMS = 50, SHOWN_LABELS = 6, SHOWN_VALUES = 6;
const byId = (id) => document.getElementById(id);

// A page on a disk may not fetch files, but it may run scripts. Each data file calls featcoreLoaded.
const loading = new Map(), arrivals = new Map();
window.featcoreLoaded = (name, data) => arrivals.get(name)(data);

function load(name, file = `${name}.js`) {
  if (!loading.has(name)) {
    loading.set(name, new Promise((resolve, reject) => {
      arrivals.set(name, resolve);
      const script = html("script", { src: file });
      script.onload = script.onerror = () => reject(new Error(`${file} is missing or damaged. Copy the whole folder.`));
      document.head.append(script);
    }));
  }
  return loading.get(name);
}

let table, columns, searchTexts, lastList = "#", turn = 0;
const scrolls = new Map();

const ofAtom = async (kind, atom) => (await load(`${kind}-${Math.floor(atom / table.shardAtoms)}`))[atom % table.shardAtoms];
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const percent = (share) => `${(100 * share).toLocaleString("en", { maximumSignificantDigits: 3 })}%`;
const atomLink = (atom, ...children) => html("a", { href: `#atom=${atom}` }, children.length ? children : String(atom));

function showFault(error) {
  byId("fault").textContent = error.message;
  byId("fault").hidden = false;
}

// Tokens are often white space, or differ only by it.
const withBreaks = (text) => text.replaceAll("\n", "↵").replaceAll("\t", "⇥").replace(/[\p{Cc}\u202a-\u202e\u2066-\u2069]/gu, "�");
const visible = (label) => withBreaks(label).replace(/^ +| +$/g, (spaces) => "␣".repeat(spaces.length)) || "(empty)";

function labelsOf(atom) {
  const flat = table.labels[atom];
  return Array.from({ length: flat.length / 2 }, (_, at) => [flat[2 * at], flat[2 * at + 1]]);
}

// In quotes, a search is for a whole label. Case and the spaces around a label never count.
function matcher(query) {
  const text = query.trim().toLowerCase(), whole = /^["“](.+)["”]$/.exec(text)?.[1].trim();
  const matches = (label) => (whole === undefined ? label.toLowerCase().includes(text) : label.trim().toLowerCase() === whole);
  return { text: whole ?? text, matches };
}

function labelChips(atom, matches = () => false, most = SHOWN_LABELS) {
  return labelsOf(atom)
    .filter(([label, count], at) => (count > 0 && at < most) || matches(label))
    .map(([label, count]) => html("bdi", { class: matches(label) ? "label match" : "label" },
      visible(label), count > 1 && html("small", {}, ` ×${count}`)));
}

function thumbnail(atom) {
  const holder = html("span", { class: table.columns ? "leading" : "thumbnail" }), description = `Atom ${atom}`;
  const leading = ({ weights }) => weights.slice(0, 3).map(([column, weight]) => `${weight < 0 ? "−" : "+"}${table.columns[column]}`).join(", ");
  ofAtom("pictures", atom)
    .then((drawing) => holder.append(drawing.weights ? leading(drawing) : drawing.image ? picture(drawing, description) : sparkline(drawing, table.x, description)))
    .catch(showFault);
  return holder;
}

// Among labelled rows, such as a model's activations, the labels say more than the weights.
const hasThumbnails = () => !table.labels || table.kind !== "row" || Boolean(table.columns);

function makeColumns() {
  const number = (key, title, values, text, optional) => values && {
    key, title, value: (atom) => values[atom], class: optional ? "number optional" : "number",
    cell: (atom) => text(values[atom], atom),
  };
  return [
    { key: "atom", title: "Atom", class: "number", value: (atom) => atom, cell: (atom) => atomLink(atom) },
    hasThumbnails() && { title: table.columns ? "Largest weights" : "Picture", cell: thumbnail },
    table.labels && {
      key: "label", title: table.columns ? `Labels: ${table.labelName.slice(0, 16)}` : "Labels", class: "labels", cell: labelChips,
      value: (atom) => (table.labels[atom][0] ?? "\uffff").trim().toLowerCase(),
    },
    number("density", "Density", table.count, (count) => percent(count / table.rows)),
    number("max", "Largest", table.max, (value) => numberText(value, 3), Boolean(table.labels)),
    number("mean", "Mean", table.mean, (value) => numberText(value, 3), true),
    number("negative", "Negative", table.negative, percent, true),
    number("cosine", "Nearest", table.cosine, (cosine, atom) => [atomLink(table.nearest[atom]), `: ${cosine.toFixed(2)}`], true),
  ].filter(Boolean);
}

// The matching atoms, the best first: by its own number, then by how many of its strongest examples match.
function search(query) {
  const all = table.count.map((_, atom) => atom), { text, matches } = matcher(query);
  if (!text) return all;
  const scores = new Float64Array(all.length), own = /^#?[\d,]+$/.test(text) ? Number(text.replace(/\D/g, "")) : -1;
  if (table.labels) {
    searchTexts ??= table.labels.map((flat) => flat.filter((_, at) => at % 2 === 0).join("\n").toLowerCase());
    for (const atom of all) {
      if (!searchTexts[atom].includes(text)) continue;
      for (const [label, count] of labelsOf(atom)) {
        if (matches(label)) scores[atom] += (count + 0.1) * (label.trim().toLowerCase() === text ? 2 : 1);
      }
    }
  }
  if (own >= 0 && own < all.length) scores[own] = Number.MAX_VALUE;
  return all.filter((atom) => scores[atom] > 0).sort((a, b) => scores[b] - scores[a]);
}

function address(state, changes) {
  const next = new URLSearchParams(state);
  for (const [key, value] of Object.entries(changes)) value ? next.set(key, value) : next.delete(key);
  return `#${next}`;
}

function showList(state) {
  const query = state.get("q") ?? "", sort = state.get("sort") ?? "", isFalling = sort.startsWith("-");
  const sorted = columns.find((column) => column.key === sort.replace(/^-/, "")), atoms = search(query);
  if (sorted) {
    const values = table.count.map((_, atom) => sorted.value(atom)), sign = isFalling ? -1 : 1;
    atoms.sort((a, b) => sign * ((values[a] > values[b]) - (values[a] < values[b])) || a - b);
  }
  const pages = Math.max(Math.ceil(atoms.length / PAGE_ATOMS), 1);
  const page = Math.min(Math.max(parseInt(state.get("page"), 10) || 1, 1), pages);
  const matches = query.trim() ? matcher(query).matches : undefined;
  if (byId("search").value !== query) byId("search").value = query;
  byId("sort").value = sorted ? sort : "";
  byId("found").textContent = query.trim()
    ? `${atoms.length.toLocaleString("en")} of ${counted(table.count.length, "atom")} match${atoms.length === 1 ? "es" : ""}.`
    : `${counted(atoms.length, "atom")}. The density is the share of ${counted(table.rows, "row")} that use one.`;

  const heading = (column) => {
    const falls = column === sorted ? !isFalling : !["atom", "label"].includes(column.key);
    const link = html("a", { href: address(state, { sort: (falls ? "-" : "") + column.key, page: "" }) }, column.title);
    const order = column === sorted ? (isFalling ? "descending" : "ascending") : null;
    return html("th", { class: column.class, "aria-sort": order }, column.key ? link : column.title);
  };
  const row = (atom) => html("tr", { "data-atom": atom },
    columns.map((column) => html("td", { class: column.class }, column.cell(atom, matches))));
  const turnTo = (number, text) => number !== page && html("a", { href: address(state, { page: number > 1 && number }) }, text);
  byId("atoms").tHead.replaceChildren(html("tr", {}, columns.map(heading)));
  byId("atoms").tBodies[0].replaceChildren(...atoms.slice((page - 1) * PAGE_ATOMS, page * PAGE_ATOMS).map(row));
  byId("pages").replaceChildren(...[
    turnTo(1, "First"), turnTo(Math.max(page - 1, 1), "Previous"),
    pages > 1 && html("span", { class: "note" }, `Page ${page} of ${pages}`),
    turnTo(Math.min(page + 1, pages), "Next"), turnTo(pages, "Last"),
  ].filter(Boolean));
  document.title = `${table.title}: featcore explorer`;
  lastList = location.hash || "#";
}

function exampleList(examples, weights) {
  const caption = (value, file, position) => [
    html("b", { class: "value" }, numberText(value)), " ", file && [html("bdi", {}, withBreaks(file)), ", "], position,
  ];
  const labelled = (text) => text && html("p", { class: "text" }, table.columns && `${table.labelName}: `,
    withBreaks(text[0]), html("mark", {}, text[1].trim() ? withBreaks(text[1]) : visible(text[1])), withBreaks(text[2]));
  if (examples.some((example) => example[4])) {
    const shown = weights?.slice(0, SHOWN_VALUES).map(([column]) => column);
    const drawn = (drawing) => {
      if (drawing.values) return valueTable(drawing.values, shown, table.columns);
      if (drawing.image) return picture(drawing, "An example");
      return traceChart(drawing, drawing.x ?? table.x, drawing.x ? table.timeName : table.xName, table.traceNames, "An example");
    };
    return html("div", { class: table.kind === "image" ? "grid tiles" : "grid traces" },
      examples.map(([value, file, position, text, drawing]) => html("figure", { class: value < 0 ? "card negative" : "card" },
        labelled(text),
        drawing && drawn(drawing), html("figcaption", {}, caption(value, file, position)))));
  }
  return html("div", { class: "card" }, examples.map(([value, file, position, text]) =>
    html("div", { class: value < 0 ? "snippet negative" : "snippet" },
      labelled(text),
      html("p", { class: "note" }, caption(value, file, position)))));
}

async function atomPage(atom) {
  const [details, drawing] = await Promise.all([ofAtom("atoms", atom), ofAtom("pictures", atom)]), count = table.count[atom];
  const figures = [
    ["Density", percent(count / table.rows)], ["Rows that use it", count.toLocaleString("en")],
    ["Largest coefficient", numberText(table.max[atom])], ["Mean coefficient", numberText(table.mean[atom])],
    table.negative && ["Negative coefficients", percent(table.negative[atom])],
  ].filter(Boolean);
  const names = table.traceNames.map((name) => name.replace(/ \([^()]*\)$/, ""));  // a scaled atom has no unit
  const looks = html("div", { class: "grid halves" },
    html("figure", { class: "card", id: "picture" }, html("h3", {}, "The atom"),
      drawing.weights ? weightChart(drawing.weights, table.columns)
        : drawing.image ? html("div", { class: table.slices ? null : "large" }, picture(drawing, `Atom ${atom}`)) : traceChart(drawing, table.x, table.xName, names, `Atom ${atom}`),
      html("figcaption", {}, `In the input's space, scaled to at most 1${drawing.image ? "; mid-grey is zero" : ""}. ${table.slices}`)),
    count > 0 && html("figure", { class: "card", id: "histogram" }, html("h3", {}, "Coefficients"), histogramChart(details.histogram),
      html("figcaption", {}, "The number of rows in each range, on a logarithmic scale.")));
  const neighbour = ([other, cosine]) => html("div", { class: "card" }, atomLink(other,
    html("b", {}, `Atom ${other}`), html("span", { class: "note" }, ` cosine ${cosine.toFixed(2)}`),
    hasThumbnails() && thumbnail(other), table.labels && html("div", {}, labelChips(other, undefined, 3))));
  const section = (id, title, note, content) => html("section", { id }, html("h3", {}, title), note && html("p", { class: "note" }, note), content);
  const first = details.strongest[0]?.[4] ?? {};
  const marked = first.frame ? `The frame marks the patch${table.slices ? ", in its middle slice" : ""}. ` : first.window ? "The shading marks the window. "
    : first.values ? "Each has its values in the columns with the largest weights. " : "";
  return [
    html("nav", {}, html("a", { href: lastList, id: "all" }, "All atoms"),
      atom > 0 && atomLink(atom - 1, `← ${atom - 1}`), atom + 1 < table.count.length && atomLink(atom + 1, `${atom + 1} →`)),
    html("h2", { tabindex: -1 }, `Atom ${atom}`),
    table.labels && html("p", {}, html("span", { class: "note" }, `Labels (${table.labelName}) of its strongest examples: `), labelChips(atom, undefined, Infinity)),
    html("dl", { class: "grid figures" }, figures.map(([name, value]) => html("div", { class: "card" }, html("dt", {}, name), html("dd", {}, value)))),
    details.shifted && html("p", { id: "shifted" }, "It is a shifted copy of ", atomLink(details.shifted[0], `atom ${details.shifted[0]}`), `, ${details.shifted[1]} apart.`),
    hasThumbnails() && looks,
    count === 0 && html("p", {}, "No row uses this atom."),
    count > 0 && section("strongest", "Strongest examples", `${marked}${table.negative ? "An orange number is a negative coefficient." : ""}`, exampleList(details.strongest, drawing.weights)),
    details.typical.length > 0 && count > details.strongest.length &&
      section("typical", "Typical examples", "Drawn at random from the rows that use it.", exampleList([...details.typical].sort((a, b) => Math.abs(b[0]) - Math.abs(a[0])), drawing.weights)),
    details.nearest.length > 0 && section("nearest", "Nearest atoms", "", html("div", { class: "grid neighbours" }, details.nearest.map(neighbour))),
    !hasThumbnails() && looks,
  ].filter(Boolean);
}

async function show() {
  const state = new URLSearchParams(location.hash.slice(1)), wanted = state.get("atom"), mine = ++turn;
  const isAtom = /^\d+$/.test(wanted ?? "") && Number(wanted) < table.count.length;
  byId("fault").hidden = true;
  if (isAtom) {
    const parts = await atomPage(Number(wanted));
    if (mine !== turn) return;  // the address has changed again meanwhile
    byId("atom").replaceChildren(...parts);
    document.title = `Atom ${Number(wanted)} of ${table.title}`;
  } else {
    showList(wanted === null ? state : new URLSearchParams());
    if (wanted !== null) showFault(new Error(`There is no atom ${wanted}; they are 0 to ${table.count.length - 1}.`));
  }
  [byId("list").hidden, byId("atom").hidden] = [isAtom, !isAtom];
  if (isAtom) byId("atom").querySelector("h2").focus({ preventScroll: true });
}

function listen() {
  const state = () => {
    const now = new URLSearchParams(location.hash.slice(1));
    now.delete("atom");
    return now;
  };
  history.scrollRestoration = "manual";  // the browser would scroll before the page is there
  addEventListener("hashchange", ({ oldURL, newURL }) => {
    scrolls.set(oldURL.replace(/#$/, ""), scrollY);
    show().then(() => scrollTo(0, scrolls.get(newURL.replace(/#$/, "")) ?? 0), showFault);
  });
  addEventListener("click", ({ target }) => {
    const link = target.closest("a"), row = target.closest("tr[data-atom]");
    if (link && link.id !== "all") scrolls.delete(link.href.replace(/#$/, ""));
    if (row && !link && !String(getSelection())) row.querySelector("a").click();
  });
  byId("controls").onsubmit = (event) => event.preventDefault();
  byId("search").oninput = ({ target }) => {
    history.replaceState(null, "", address(state(), { q: target.value, page: "" }));  // so that Back skips each letter
    show().catch(showFault);
  };
  byId("sort").onchange = ({ target }) => (location.hash = address(state(), { sort: target.value, page: "" }));
}

async function start() {
  table = await load("table", "featcore-explorer.js");
  columns = makeColumns();
  byId("title").textContent = table.title;
  byId("about").textContent = table.about;
  byId("search").placeholder = table.labels ? 'Label, "whole label" or number' : "An atom’s number";
  const options = columns.filter((column) => column.key).flatMap(({ key, title }) =>
    [html("option", { value: `-${key}` }, `${title}, falling`), html("option", { value: key }, `${title}, rising`)]);
  byId("sort").append(html("option", { value: "" }, "Sort by…"), ...options);
  listen();
  await show();
}

start().catch(showFault);
