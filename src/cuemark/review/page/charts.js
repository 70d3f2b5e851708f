const CHART = { height: 196, top: 18, bottom: 20, left: 40 };
const PARTS = { read: "read from the cache", written: "written to it", uncached: "uncached" };

function tokenParts(call) {
  const read = call.cache_read ?? 0;
  const written = call.cache_write ?? 0;
  return { read, written, uncached: Math.max(0, (call.input_tokens ?? 0) - read - written) };
}

function usageText(call) {
  const counts = { in: call.input_tokens, cached: call.cache_read, written: call.cache_write || null, out: call.output_tokens };
  const given = Object.entries(counts).filter(([, count]) => count !== null);
  return given.map(([name, count]) => `${number(count)} ${name}`).join(", ");
}

// The step of a grid of at most five lines: 1, 2 or 5 times a power of ten.
function gridStep(top) {
  const power = 10 ** Math.floor(Math.log10(Math.max(1, top / 5)));
  return power * [1, 2, 5, 10].find((factor) => 5 * factor * power >= top);
}

// Each bar has `parts`, a `title`, and maybe a `label`, a `mark`, a `flag` and a function to `choose` it.
// Horizontal positions are percentages, so the chart fits any width.
function barChart(bars, description) {
  const { height, top, bottom, left } = CHART;
  const most = bars.reduce((most, { parts, mark }) => Math.max(most, parts.read + parts.written + parts.uncached, mark ?? 0), 1);
  const y = (tokens) => top + (height - top - bottom) * (1 - tokens / most);
  const slot = 100 / Math.max(bars.length, 3);
  const chart = svg("svg", { height, role: "img", "aria-label": description });
  for (let tokens = 0; tokens <= most; tokens += gridStep(most)) {
    chart.append(
      svg("line", { class: "grid", x1: 0, x2: "100%", y1: y(tokens), y2: y(tokens) }),
      svg("text", { class: "axis", x: -6, y: y(tokens) + 4 }, short(tokens)),
    );
  }
  bars.forEach(({ parts, title, label, mark, flag, choose }, place) => {
    const x = (share) => `${(place + share) * slot}%`;
    const bar = svg(
      "g",
      { class: choose ? (flag ? "bar fault" : "bar") : "bucket" },
      svg("title", {}, title),
      svg("rect", { class: "slot", x: x(0), width: `${slot}%`, y: 0, height: y(0) }),
    );
    let below = 0;
    for (const part of Object.keys(PARTS)) {
      const box = { x: x(0.14), width: `${slot * 0.72}%`, y: y(below + parts[part]), height: y(0) - y(parts[part]) };
      if (parts[part] > 0) bar.append(svg("rect", { class: part, ...box }));
      below += parts[part];
    }
    if (mark) bar.append(svg("line", { class: "mark", x1: x(0.06), x2: x(0.94), y1: y(mark), y2: y(mark) }));
    if (flag) bar.append(svg("text", { class: "bad", x: x(0.5), y: 13 }, flag));
    if (label) bar.append(svg("text", { x: x(0.5), y: height - 4 }, label));
    if (choose) bar.addEventListener("click", choose);
    chart.append(bar);
  });
  const frame = html("div", chart);
  frame.style.paddingLeft = `${left}px`;
  return frame;
}

const legend = (keys) => html("div.legend", keys.map(([part, label]) => html("span", html(`i.${part}`), label)));

// A bar for each call of a test.
function tokenChart(calls, isFaulty, choose) {
  const isCrowded = calls.length > 8 || calls.at(-1).index > 99;
  const labelEvery = Math.ceil(calls.length / (calls.at(-1).index > 99 ? 6 : 12));
  const bars = calls.map((call, place) => ({
    parts: tokenParts(call),
    title: listed(`Call ${call.index}`, usageText(call), `the most read so far is ${number(call.mark_tokens)}`),
    label: place % labelEvery === 0 && `${isCrowded ? "" : "call "}${call.index}`,
    mark: call.mark_tokens,
    flag: isFaulty(call) && (calls.length > 8 ? "▼" : "▼ problem"),
    choose: () => choose(call),
  }));
  const used = Object.entries(PARTS).filter(([part]) => part !== "written" || calls.some((call) => call.cache_write));
  return html(
    "section.card.chart",
    html("h3", "Input tokens"),
    legend([...used, ["mark", "the mark: the most that was read so far"]]),
    barChart(bars, "Input tokens of each call, and how many came from the cache"),
  );
}

// The calls of the whole report.
function usageChart(chart) {
  const amounts = (sums) => Object.entries(PARTS).map(([part, words]) => [part, `${number(sums[part])} ${words}`]);
  const described = (name, sums) => listed(name, counted(sums.calls, "call"), ...amounts(sums).map(([, words]) => words));
  const labelEvery = Math.ceil(chart.bars.length / 4);
  const bars = chart.bars.map((bar, place) => ({
    parts: bar,
    title: described(bar.name, bar),
    label: place % labelEvery === 0 && bar.label,
  }));
  const heading = html("h3", "Input tokens ", html("span.soft.small", chart.title));
  return html("section.card.usage", heading, legend(amounts(chart)), barChart(bars, described("Input tokens", chart)));
}

// The wait for the first token, then a tick for each. All the calls of a test share `longestMs`.
function timeline({ count, offsets_ms: offsets, longest_gap_ms: gap, first_token_ms: firstToken, is_turn: isTurn }, longestMs) {
  const frames = counted(count, "frame");
  if (!offsets.length) return html("div.soft.small", count ? `${frames}, timing unknown` : "none");
  const x = (ms) => (1000 * ms) / longestMs;
  const waitMs = isTurn ? 0 : (firstToken ?? 0); // a WebSocket's wait starts at its last message
  const picture = svg(
    "svg",
    { class: "timeline", viewBox: "0 0 1000 16", preserveAspectRatio: "none", "aria-hidden": true },
    svg("rect", { class: "track", width: 1000, height: 16 }),
    svg("rect", { class: "waiting", y: 7, width: Math.max(0, x(waitMs)), height: 2 }),
    svg("path", { d: offsets.map((ms) => `M${x(ms)} 0v16`).join("") }),
  );
  const [first, last] = [duration(offsets[0]), duration(offsets.at(-1))];
  const words = count > 1 ? `${frames} from ${first} to ${last}, longest gap ${duration(gap)}` : `${frames} at ${first}`;
  const token = count > 1 && firstToken !== null ? `First token after ${duration(firstToken)}` : "";
  return html("div", picture, html("div.soft.small", listed(token, words)));
}
