for (const table of document.querySelectorAll("table.sortable")) {
  const headers = [...table.tHead.rows[0].cells];
  headers.forEach((header, column) =>
    header.addEventListener("click", () => {
      const isText = "text" in header.dataset;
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
