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

// A bar for each call. Horizontal positions are percentages, so the chart fits any width.
function tokenChart(calls, isFaulty, choose) {
  const { height, top, bottom, left } = CHART;
  const most = calls.reduce((most, call) => Math.max(most, call.input_tokens ?? 0, call.mark_tokens), 1);
  const y = (tokens) => top + (height - top - bottom) * (1 - tokens / most);
  const slot = 100 / Math.max(calls.length, 3);
  const labelEvery = Math.ceil(calls.length / 12);
  const chart = svg("svg", { height, role: "img", "aria-label": "Input tokens of each call, and how many came from the cache" });
  for (let tokens = 0; tokens <= most; tokens += gridStep(most)) {
    chart.append(
      svg("line", { class: "grid", x1: 0, x2: "100%", y1: y(tokens), y2: y(tokens) }),
      svg("text", { class: "axis", x: -6, y: y(tokens) + 4 }, short(tokens)),
    );
  }
  calls.forEach((call, place) => {
    const x = (share) => `${(place + share) * slot}%`;
    const faulty = isFaulty(call);
    const bar = svg(
      "g",
      { class: faulty ? "bar fault" : "bar" },
      svg("title", {}, listed(`Call ${call.index}`, usageText(call), `the most read so far is ${number(call.mark_tokens)}`)),
      svg("rect", { class: "slot", x: x(0), width: `${slot}%`, y: 0, height: y(0) }),
    );
    let below = 0;
    for (const [part, tokens] of Object.entries(tokenParts(call))) {
      const box = { x: x(0.18), width: `${slot * 0.64}%`, y: y(below + tokens), height: y(0) - y(tokens) };
      if (tokens > 0) bar.append(svg("rect", { class: part, ...box }));
      below += tokens;
    }
    const mark = y(call.mark_tokens);
    if (call.mark_tokens) bar.append(svg("line", { class: "mark", x1: x(0.06), x2: x(0.94), y1: mark, y2: mark }));
    if (faulty) bar.append(svg("text", { class: "bad", x: x(0.5), y: 13 }, calls.length > 8 ? "▼" : "▼ fault"));
    if (place % labelEvery === 0) {
      bar.append(svg("text", { x: x(0.5), y: height - 4 }, `${calls.length > 8 ? "" : "call "}${call.index}`));
    }
    bar.addEventListener("click", () => choose(call));
    chart.append(bar);
  });
  const frame = html("div", chart);
  frame.style.paddingLeft = `${left}px`;
  const used = Object.entries(PARTS).filter(([part]) => part !== "written" || calls.some((call) => call.cache_write));
  const legend = [...used, ["mark", "the mark: the most that was read so far"]].map(([part, label]) => html("span", html(`i.${part}`), label));
  return html("section.card.chart", html("h3", "Input tokens"), html("div.legend", legend), frame);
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
