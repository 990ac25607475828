// Draws each Chart of charts.py with uPlot. Colours come from page.css.
(() => {
  const root = document.documentElement;
  const colour = (name) => getComputedStyle(root).getPropertyValue(`--${name}`).trim();
  const FONT = `11px ${getComputedStyle(document.body).fontFamily}`;
  const DASHES = { reference: [2, 3], goal: [6, 4] };
  const FEW_POINTS = 16;

  const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 5 });
  const percent = new Intl.NumberFormat("en", { style: "percent", maximumFractionDigits: 1 });
  const extreme = (value) => value && (Math.abs(value) < 1e-4 || Math.abs(value) >= 1e15);
  const tick = (value) => (extreme(value) ? value.toExponential(1) : compact.format(value + 0));
  const DAY = 86400;
  // For ticks at least this far apart: their format, and what is added when the year, month or day turns.
  const DATES = [
    [365 * DAY, "{YYYY}", null, null, null, null, null, null, 1],
    [28 * DAY, "{MMM}", "\n{YYYY}", null, null, null, null, null, 1],
    [DAY, "{D} {MMM}", "\n{YYYY}", null, null, null, null, null, 1],
    [0, "{HH}:{mm}", "\n{D} {MMM}", null, "\n{D} {MMM}", null, null, null, 1],
  ];

  function axes(chart) {
    const shared = { font: FONT, stroke: () => colour("quiet"), ticks: { show: false }, gap: 4 };
    const across = { ...shared, grid: { show: false }, size: 34, space: 48 };
    if (chart.zone) across.values = DATES;
    else if (chart.labels) {
      const values = (_, places) => places.map((place) => chart.labels[place]?.replace(/ (?=to )|(?<=^below|^above) /, "\n") ?? "");
      const widest = Math.max(...values(null, [...chart.labels.keys()]).flatMap((label) => label.split("\n")).map((line) => line.length));
      Object.assign(across, { values, incrs: [1, 2, 3, 4, 5, 10, 20], space: Math.min(110, Math.max(64, 12 + 6.5 * widest)) });
    } else {
      const values = (_, places) => places.map(tick);
      Object.assign(across, { values, size: 20, space: 36, label: chart.x_title, labelFont: FONT, labelSize: 16 });
    }
    const up = {
      ...shared,
      grid: { stroke: () => colour("line"), width: 1 },
      size: (_, values) => 14 + 6 * Math.max(4, ...(values ?? []).map((text) => text.length)),
      space: 26,
      values: (_, values) => values.map(chart.percent ? percent.format : tick),
    };
    return [across, up];
  }

  // A value between two gaps has no line, so it needs its dot.
  const isolated = (y) => y.flatMap((value, i) => (value != null && y[i - 1] == null && y[i + 1] == null ? [i] : []));

  function look(chart, line, place) {
    const paint = () => colour(line.style);
    if (chart.bars) {
      const paths = uPlot.paths.bars({ size: [place ? 0.5 : 0.9, 60] });
      return { paths, fill: paint, width: 0, points: { show: false } };
    }
    if (line.style in DASHES) return { stroke: paint, dash: dashes(line.style), points: { show: false } };
    const filter = () => (chart.x.length > FEW_POINTS ? isolated(line.y) : null);
    return { stroke: paint, width: 1.75, points: { show: true, size: 5, width: 0, fill: paint, filter } };
  }

  const dashes = (style) => DASHES[style].map((length) => length * uPlot.pxRatio);

  function inside(plot, paint) {
    const { ctx, bbox } = plot;
    ctx.save();
    ctx.beginPath();
    ctx.rect(bbox.left, bbox.top, bbox.width, bbox.height);
    ctx.clip();
    ctx.beginPath();
    paint(ctx, bbox);
    ctx.restore();
  }

  function shade(plot, spans) {
    inside(plot, (ctx, box) => {
      for (const span of spans) {
        const [from, to] = span.map((time) => plot.valToPos(time, "x", true));
        ctx.rect(from, box.top, Math.max(to - from, 2), box.height);
      }
      ctx.fillStyle = colour("shade");
      ctx.fill();
      // Episodes overlap, so each one's onset is marked as well.
      for (const [onset] of spans) ctx.fillRect(plot.valToPos(onset, "x", true), box.top, 3 * uPlot.pxRatio, box.height);
    });
  }

  function rule(plot, { style, y }) {
    inside(plot, (ctx, box) => {
      const height = plot.valToPos(y, "y", true);
      ctx.moveTo(box.left, height);
      ctx.lineTo(box.left + box.width, height);
      ctx.setLineDash(dashes(style));
      ctx.lineWidth = 1.5 * uPlot.pxRatio;
      ctx.strokeStyle = colour(style);
      ctx.stroke();
    });
  }

  function create(element, size) {
    const chart = JSON.parse(element.dataset.chart);
    const tip = element.parentElement.querySelector(".tip");
    const data = [chart.x];
    const series = [{}];
    const bands = [];
    chart.series.forEach((line, place) => {
      if (line.low) {
        bands.push({ series: [data.length, data.length + 1], fill: () => `${colour(line.style)}38` });
        data.push(line.high, line.low);
        series.push(...[0, 1].map(() => ({ stroke: "transparent", points: { show: false } })));
      }
      data.push(line.y);
      series.push(look(chart, line, place));
    });
    const point = ({ cursor }) => (tip.textContent = chart.tips[cursor.idx] ?? "");
    // Only a served page can go to another window.
    const zooms = Boolean(chart.zone && document.querySelector("form.window"));
    const choose = (plot) => {
      const { left, width } = plot.select;
      const detail = [left, left + width].map((place) => plot.posToVal(place, "x"));
      if (width) element.dispatchEvent(new CustomEvent("window", { detail, bubbles: true }));
    };
    const options = {
      ...size,
      series,
      bands,
      axes: axes(chart),
      padding: [8, chart.labels ? 22 : 14, 0, 0],
      scales: {
        x: { time: Boolean(chart.zone), range: chart.x_range },
        y: { range: chart.y_range ?? ((_, least, most) => [0, 1.08 * most || 1]) },
      },
      tzDate: (seconds) => uPlot.tzDate(new Date(seconds * 1000), chart.zone),
      legend: { show: false },
      cursor: { y: false, drag: { x: zooms, setScale: false, dist: 8 }, points: { show: false } },
      hooks: {
        drawClear: [(plot) => shade(plot, chart.shades ?? [])],
        draw: [(plot) => chart.rules?.forEach((line) => rule(plot, line))],
        setCursor: [point],
        setSelect: [choose],
      },
    };
    const plot = new uPlot(options, data, element);
    readByKeyboard(element, plot, chart);
    return plot;
  }

  function readByKeyboard(element, plot, chart) {
    const stops = chart.tips.flatMap((words, place) => (words ? [place] : []));
    let stop = chart.zone ? stops.length - 1 : 0;
    const go = (to) => {
      stop = Math.max(0, Math.min(stops.length - 1, to));
      plot.setCursor({ left: plot.valToPos(chart.x[stops[stop]], "x"), top: 0 });
      // Points may share an x, and the cursor would find only one of them.
      element.parentElement.querySelector(".tip").textContent = chart.tips[stops[stop]] ?? "";
    };
    const leave = () => plot.setCursor({ left: -10, top: -10 });
    const STEPS = { ArrowLeft: -1, ArrowRight: 1, PageUp: -10, PageDown: 10, Home: -Infinity, End: Infinity };
    element.addEventListener("focus", () => element.matches(":focus-visible") && go(stop));
    element.addEventListener("blur", leave);
    element.addEventListener("keydown", (event) => {
      if (event.key === "Escape") leave();
      if (!(event.key in STEPS) || event.altKey || event.metaKey) return;
      event.preventDefault();
      go(stop + STEPS[event.key]);
    });
  }

  // All are measured before any is drawn, or the page would be laid out again for each.
  const elements = [...document.querySelectorAll(".plot")];
  const sizes = () => elements.map((element) => ({ width: element.clientWidth, height: element.clientHeight }));
  const plots = sizes().map((size, place) => create(elements[place], size));
  const repaint = () => sizes().forEach((size, place) => plots[place].setSize(size));
  addEventListener("resize", repaint);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", repaint);
  // A canvas is not laid out again for paper, so it is drawn at paper's size and in its colours first.
  let folded = [];
  for (const [event, printing] of [["beforeprint", true], ["afterprint", false]]) {
    addEventListener(event, () => {
      if (printing) folded.push(...document.querySelectorAll("main details:not([open])"));
      folded.forEach((part) => (part.open = printing));
      if (!printing) folded = [];
      root.classList.toggle("printing", printing);
      repaint();
    });
  }
})();
