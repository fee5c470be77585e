// Lays out the nodes of graph.html with dagre, and draws its links. Without this file they stay lists.
"use strict";

const GAP = { least: 40, most: 180, rows: 10 };

function place(figure, nodes, links) {
  const graph = new dagre.graphlib.Graph().setDefaultEdgeLabel(() => ({}));
  const layOut = (ranksep) => dagre.layout(graph.setGraph({ rankdir: "LR", nodesep: GAP.rows, ranksep }));
  nodes.forEach((node, index) => graph.setNode(`${index}`, { width: node.offsetWidth, height: node.offsetHeight }));
  links.forEach(({ from, to }) => graph.setEdge(from, to));
  layOut(GAP.least);
  const columns = new Set(graph.nodes().map((name) => graph.node(name).x)).size;
  const spare = (figure.clientWidth - graph.graph().width) / Math.max(columns - 1, 1);
  if (spare > 1) layOut(Math.min(GAP.least + Math.floor(spare), GAP.most));
  return graph;
}

function curve(start, end) {
  const [left, right] = [start.x + start.width / 2, end.x - end.width / 2];
  const middle = (left + right) / 2;
  return `M${left} ${start.y}C${middle} ${start.y} ${middle} ${end.y} ${right} ${end.y}`;
}

function draw(figure) {
  const canvas = figure.querySelector(".graph");
  const nodes = [...canvas.querySelectorAll(".node")];
  const links = [...figure.querySelectorAll("[data-from]")].map(({ dataset }) => ({
    ...dataset,
    line: document.createElementNS("http://www.w3.org/2000/svg", "path"),
  }));
  canvas.classList.add("placed");
  const graph = place(figure, nodes, links);
  Object.assign(canvas.style, { width: `${graph.graph().width}px`, height: `${graph.graph().height}px` });
  for (const { from, to, line } of links) {
    line.setAttribute("d", curve(graph.node(from), graph.node(to)));
    canvas.querySelector("svg").append(line);
  }
  nodes.forEach((node, index) => {
    const { x, y, width, height } = graph.node(`${index}`);
    Object.assign(node.style, { left: `${x - width / 2}px`, top: `${y - height / 2}px` });
    const own = links.filter(({ from, to }) => [from, to].includes(`${index}`));
    const parts = own.flatMap(({ from, to, line }) => [line, nodes[from], nodes[to]]);
    for (const [event, lit] of Object.entries({ mouseenter: true, focusin: true, mouseleave: false, focusout: false })) {
      node.addEventListener(event, () => parts.forEach((part) => part.classList.toggle("lit", lit)));
    }
  });
  // On a phone the drawing is wider than the screen, and the patterns are in its middle.
  canvas.parentElement.scrollLeft = (canvas.offsetWidth - figure.clientWidth) / 2;
}

document.querySelectorAll("[data-graph]").forEach(draw);
