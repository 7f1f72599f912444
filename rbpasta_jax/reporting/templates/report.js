// All that the reader has chosen is in `state`, and the page is drawn from it alone. It is kept in
// the browser's history, so that controls and content agree after Back, Forward or a reload.
const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const [slider, more] = ["#threshold", "#more"].map((id) => document.querySelector(id));
const tables = all("table.sortable");
const rowsOf = tables.map((table) => [...table.tBodies[0].rows]);
const pictures = all(".example");
const FILTERS = ["name", "outcome", "kind"];
const PAGE = 6;
const UNFILTERED = { name: "", outcome: "", kind: "", room: PAGE };
const FIRST = { ...UNFILTERED, place: slider?.defaultValue, sorts: tables.map(() => [1, 1]) };
let state;

function showCounts() {
  slider.value = state.place;
  const place = slider.valueAsNumber;
  document.querySelector("#cut-off").textContent = slider.dataset.cutOffs.split(" ")[place];
  const share = (part, whole) => (whole ? `${Math.round((100 * part) / whole)}%` : "-");
  for (const row of all("[data-counts]")) {
    const [labels, ...series] = JSON.parse(row.dataset.counts);
    const [answers, hits] = series.map((counts) => counts[place]);
    const texts = {
      missed: labels - hits,
      false: answers - hits,
      precision: share(hits, answers),
      recall: share(hits, labels),
    };
    for (const cell of all("[data-shows]", row)) cell.textContent = texts[cell.dataset.shows];
  }
}

function showOrder(table, number) {
  const [column, sign] = state.sorts[number];
  const headers = all("th", table);
  for (const header of headers) header.removeAttribute("aria-sort");
  headers[column].setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
  const rows = [...rowsOf[number]].sort((...pair) => {
    const texts = pair.map((row) => row.cells[column].textContent);
    if (headers[column].classList.contains("text")) return sign * texts[0].localeCompare(texts[1]);
    // A class without a figure stays last in either order. More test labels win a tie.
    const [a, b] = texts.map(parseFloat);
    const labels = pair.map((row) => row.cells[2].textContent);
    return isNaN(a) - isNaN(b) || sign * (a - b) || labels[1] - labels[0];
  });
  if (rows.some((row, place) => row !== table.tBodies[0].rows[place])) {
    table.tBodies[0].append(...rows);
  }
}

function showPictures() {
  for (const key of FILTERS) document.querySelector(`#by-${key}`).value = state[key];
  let count = 0;
  for (const picture of pictures) {
    const cases = all(".case", picture);
    for (const one of cases) {
      one.hidden = FILTERS.some((key) => state[key] && state[key] !== one.dataset[key]);
    }
    picture.hidden = cases.every((one) => one.hidden) || ++count > state.room;
  }
  document.querySelector("#shown").textContent = `${Math.min(count, state.room)} of ${count} shown`;
  more.hidden = count <= state.room;
}

function show(changes) {
  state = { ...state, ...changes };
  if (slider) showCounts();
  tables.forEach(showOrder);
  showPictures();
}

// A rerun rewrites the file, and the choices made on the earlier page may not fit this one.
const edition = JSON.stringify([FIRST, all("th, option").map((one) => one.textContent)]);
const remember = (how = "replaceState") => history[how]({ edition, state }, "");

function choose(changes, how) {
  show(changes);
  remember(how);
}

function restore() {
  // A jump within the page starts an entry without a state, and changes no choice.
  choose(history.state?.edition === edition ? history.state.state : (state ?? FIRST));
}

tables.forEach((table, number) =>
  all("th", table).forEach((header, column) =>
    header.addEventListener("click", () => {
      const sorts = [...state.sorts];
      const [before, sign] = sorts[number];
      sorts[number] = [column, before === column ? -sign : header.matches(".text") ? 1 : -1];
      choose({ sorts });
    }),
  ),
);
// Browsers limit how often the history may change, so a drag is remembered at its end.
slider?.addEventListener("input", () => show({ place: slider.value }));
slider?.addEventListener("change", () => remember());
for (const key of FILTERS) {
  const select = document.querySelector(`#by-${key}`);
  select.addEventListener("change", () => choose({ [key]: select.value, room: PAGE }));
}
more.addEventListener("click", () => choose({ room: state.room + 4 * PAGE }));
for (const link of all("a[href='#pictures']")) {
  link.addEventListener("click", (event) => {
    event.preventDefault();
    remember("pushState"); // before the page changes, so that Back returns to this very place
    choose({ ...UNFILTERED, ...link.dataset });
    document.querySelector("#pictures").scrollIntoView();
  });
}
addEventListener("popstate", restore);
addEventListener("pageshow", restore);
restore();
