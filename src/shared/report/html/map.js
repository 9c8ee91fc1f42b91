// The topology, with its links coloured by the chosen metric.

/** @type {(share: number) => string} */
function rampColour(share) {
  const step = Math.min(Math.floor(share * 4), 3);
  return `color-mix(in oklab, var(--ramp${step}), var(--ramp${step + 1}) ${Math.round((share * 4 - step) * 100)}%)`;
}

/** @type {(figure: Element, map: any) => void} */
function drawMap(figure, map) {
  const width = 1100, height = map.round ? 460 : 60 + 100 * (map.rows.length - 1);
  const box = map.round ? { left: 350, top: 30, width: 400, height: 400 } : { left: 110, top: 26, width: 980, height: height - 56 };
  const place = ({ x, y }) => [box.left + x * box.width, box.top + y * box.height];
  const controls = add(figure, "div", { class: "legend" });
  const svg = add(figure, "svg", { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": "The topology" });
  const links = add(svg, "g");

  map.rows.forEach((row, index) => {
    const y = map.round ? 40 + 40 * index : place({ x: 0, y: row.y })[1];
    add(svg, "text", { x: 0, y: y + (row.grouping ? -2 : 4) }, row.text);
    add(svg, "text", { x: 0, y: y + 13 }, row.grouping);
  });
  let last = {};
  for (const node of map.nodes) {
    const [x, y] = place(node), half = node.host ? 6 : 10;
    add(add(svg, "rect", { class: "node", x: x - half, y: y - 6, width: 2 * half, height: 12, rx: node.host ? 6 : 2 }), "title", {}, node.label);
    const name = node.label.length > 10 ? `${node.label.slice(0, 9)}…` : node.label;
    if (!node.labelled) continue;
    // A name that would run into the one before it takes a second line.
    const halfWidth = 3.6 * name.length, side = node.host && node.y > 0.5 ? 1 : -1;
    const shifted = last.y === y && !last.shifted && Math.abs(x - last.x) < halfWidth + last.halfWidth;
    last = { x, y, halfWidth, shifted };
    add(svg, "text", { class: "name", x, y: y + (side > 0 ? 17 : -9) + (shifted ? 10 * side : 0), "text-anchor": "middle" }, name);
  }

  const faulty = map.edges.filter((edge) => edge.faults);
  for (const edge of faulty) {
    const [[x1, y1], [x2, y2]] = [edge.a, edge.b].map((index) => place(map.nodes[index]));
    // Links cross at their middles, so a mark sits nearer to one end.
    const isArc = y1 === y2 && !map.round, along = isArc ? 0.5 : 0.3;
    const x = x1 + (x2 - x1) * along, y = y1 + (y2 - y1) * along - (isArc ? 22 : 0);
    add(add(svg, "circle", { class: "fault", cx: x, cy: y, r: 8 }), "title", {}, edge.faults);
    add(svg, "text", { x, y: y + 4, "text-anchor": "middle" }, "!");
  }
  if (faulty.length) {
    const more = faulty.length > 3 ? "; point at the other marks for theirs" : "";
    add(figure, "p", { class: "faults" }, `Faulty links are dashed and marked: ${faulty.slice(0, 3).map((edge) => edge.faults).join("; ")}${more}.`);
  }

  const buttons = map.metrics.map((metric) => add(controls, "button", {}, metric.name));
  const scale = add(controls, "span", { class: "quiet" });
  const colourBy = (chosen) => {
    const metric = map.metrics[chosen], value = (edge) => edge.worst[chosen][0];
    const edges = [...map.edges].sort((a, b) => !!a.faults - !!b.faults || value(a) - value(b));
    const full = metric.full ?? Math.max(1, ...edges.map(value));
    buttons.forEach((button, index) => button.setAttribute("aria-pressed", index === chosen));
    scale.replaceChildren("0");
    add(scale, "i", { class: "ramp" });
    scale.append(`${figureText(full)} ${metric.unit}; grey is none`);
    links.replaceChildren();
    for (const edge of edges) {
      const [[x1, y1], [x2, y2]] = [edge.a, edge.b].map((index) => place(map.nodes[index])), share = value(edge) / full;
      // A link within one row would hide behind the row.
      const d = y1 === y2 && !map.round ? `M${x1} ${y1}Q${(x1 + x2) / 2} ${y1 - 45} ${x2} ${y2}` : `M${x1} ${y1}L${x2} ${y2}`;
      const style = `stroke:${share > 0 ? rampColour(share) : "var(--idle)"};stroke-width:${(edges.length > 400 ? 0.5 : 1) * (1 + 2.5 * share)}`;
      const faultStyle = edge.faults ? ";stroke:var(--bad);stroke-width:3;stroke-dasharray:7 4" : "";
      add(add(links, "path", { d, style: style + faultStyle, fill: "none" }), "title", {}, `${edge.worst[chosen][1]}: ${figureText(value(edge))} ${metric.unit}`);
    }
  };
  buttons.forEach((button, index) => (button.onclick = () => colourBy(index)));
  colourBy(0);
}

drawAll("map", drawMap);
