for (const table of document.querySelectorAll("table.sortable")) {
  const headers = [...table.tHead.rows[0].cells];
  headers.forEach((header, column) =>
    header.addEventListener("click", () => {
      const isText = header.classList.contains("text");
      const first = column ? "descending" : "ascending";
      const second = column ? "ascending" : "descending";
      const order = header.getAttribute("aria-sort") === first ? second : first;
      for (const other of headers) other.removeAttribute("aria-sort");
      header.setAttribute("aria-sort", order);
      const sign = order === "ascending" ? 1 : -1;
      const rows = [...table.tBodies[0].rows].sort((...pair) => {
        const texts = pair.map((row) => row.cells[column].textContent);
        if (isText) return sign * texts[0].localeCompare(texts[1]);
        // A class without a figure stays last in either order.
        const [a, b] = texts.map(parseFloat);
        return isNaN(a) - isNaN(b) || sign * (a - b) || 0;
      });
      table.tBodies[0].append(...rows);
    }),
  );
}

const slider = document.querySelector("#threshold");
function showThreshold() {
  const place = slider.valueAsNumber;
  document.querySelector("#cut-off").textContent = slider.dataset.cutOffs.split(" ")[place];
  document.body.style.setProperty("--cut-off", `${slider.dataset.places.split(" ")[place]}px`);
  for (const row of document.querySelectorAll(".curves")) {
    for (const name of ["precision", "recall"]) {
      const line = row.querySelector(`polyline.${name}`).points;
      const text = place < line.length ? `${line[place].y}%` : "-";
      row.querySelector(`[data-shows=${name}]`).textContent = text;
    }
  }
}
if (slider) {
  slider.addEventListener("input", showThreshold);
  showThreshold();
}

const [byClass, byKind] = ["#by-class", "#by-kind"].map((id) => document.querySelector(id));
const more = document.querySelector("#more");
const PAGE = 12;
let room = PAGE;
function showExamples() {
  let count = 0;
  for (const example of document.querySelectorAll(".example")) {
    const fits =
      (!byClass.value || JSON.parse(example.dataset.classes).includes(byClass.value)) &&
      (!byKind.value ||
        byKind.value === example.dataset.kind ||
        (byKind.value === "missed" && "missed" in example.dataset));
    example.hidden = !fits || ++count > room;
  }
  document.querySelector("#shown").textContent = `${Math.min(count, room)} of ${count} examples`;
  more.hidden = count <= room;
}
for (const filter of [byClass, byKind]) {
  filter.addEventListener("change", () => {
    room = PAGE;
    showExamples();
  });
}
more.addEventListener("click", () => {
  room = Infinity;
  showExamples();
});
for (const link of document.querySelectorAll("a[data-kind]")) {
  link.addEventListener("click", () => {
    [byClass.value, byKind.value] = ["", link.dataset.kind];
    showExamples();
  });
}
showExamples();
