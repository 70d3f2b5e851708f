const PREVIEW = { characters: 360, lines: 3 };

// A test's details stay compressed until it is chosen, which keeps a large page quick to open.
async function detailsOf(test) {
  const packed = atob(document.getElementById(`test-${test.place}`).textContent);
  const bytes = new Uint8Array(packed.length);
  for (let at = 0; at < bytes.length; at++) bytes[at] = packed.charCodeAt(at);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"))).json();
}

function diff({ before, after }) {
  const [old, now] = [[...before], [...after]];
  const limit = Math.min(old.length, now.length);
  let [start, end] = [0, 0];
  while (start < limit && old[start] === now[start]) start++;
  while (start + end < limit && old.at(-1 - end) === now.at(-1 - end)) end++;
  const line = (side, text) => {
    const part = (from, to) => text.slice(from, to).join("");
    return html(`pre.${side}`, part(0, start), html("mark", part(start, text.length - end)), part(text.length - end));
  };
  return html("div.diff", line("before", old), line("after", now));
}

function findingCard(finding) {
  const what = finding.is_break ? `changes the prompt of call ${finding.previous}` : `(${finding.kind})`;
  const cause = `${finding.is_break ? finding.cause : finding.cause.replace(/^./, (first) => first.toUpperCase())}.`;
  const side = `${finding.before_mark ? "before" : "beyond"} the mark of ${number(finding.mark_tokens)}`;
  const loss = listed(
    finding.tokens_lost ? `About ${counted(finding.tokens_lost, "token")} lost` : "No tokens lost so far",
    finding.waste && dollars(finding.waste),
  );
  return html(
    `section.card.finding${finding.is_fault ? ".fault" : ""}`,
    html("h3", `Call ${finding.call} ${what}`),
    html("p", finding.is_break && html("span.soft", "Likely cause: "), cause),
    finding.path && html("code", finding.path),
    finding.is_break && diff(finding),
    html("p", html("b", loss), finding.is_break && finding.mark_tokens && ` · ${side}${finding.estimated ? ", by estimate" : ""}`),
    finding.expected && html("p.soft", `Expected: ${finding.expected}`),
  );
}

function foldedText(text) {
  const start = text.slice(0, PREVIEW.characters).split("\n", PREVIEW.lines).join("\n").replace(/[\ud800-\udbff]$/, "");
  const shown = html("pre", start);
  if (start === text) return shown;
  const more = `Show all ${counted(text.length, "character")}`;
  const button = html("button", more);
  button.addEventListener("click", () => {
    const opens = button.textContent === more;
    [shown.textContent, button.textContent] = opens ? [text, "Show less"] : [start, more];
  });
  return html("div", shown, button);
}

function lineRow({ role, text, style }) {
  const content = style === "note" ? html("div.soft.small", text) : foldedText(text);
  return html(`div.row${style ? `.${style}` : ""}`, html("div", style === "changed" ? `${role}, changed` : role), content);
}

function callCard(call, isFaulty, longestMs, namesConversation) {
  const failed = !call.status || call.status >= 400 || ["dropped", "timeout"].includes(call.ending);
  const state = listed(call.status !== 200 && call.status && `status ${call.status}`, call.ending !== "complete" && call.ending);
  return html(
    `section.card.call${isFaulty ? ".fault" : ""}`,
    html(
      "div.heading",
      html("h3", `Call ${call.index}`),
      html("span.soft.small", listed(call.model, call.place, namesConversation && `conversation ${call.conversation + 1}`)),
      state && html(failed ? "b.bad.small" : "b.small", state),
      html("span.small", listed(usageText(call), call.mark_tokens && `mark ${number(call.mark_tokens)}`, call.cost !== null && dollars(call.cost))),
    ),
    call.lines.map(lineRow),
    html("div.row", html("div", "frames"), timeline(call.frames, longestMs)),
  );
}

function detailView(test, { calls, findings, misses }) {
  const faulty = new Set(findings.filter((finding) => finding.is_fault).map((finding) => finding.call));
  const isFaulty = (call) => faulty.has(call.index);
  const prompts = calls.filter((call) => call.conversation !== null);
  const isMixed = prompts.some((call) => call.conversation > 0);
  const longestMs = calls.reduce((most, call) => Math.max(most, call.frames.offsets_ms.at(-1) ?? 0), 1);
  const [transcript, listing] = [html("div"), html("div.findings")];
  const draw = (call) => callCard(call, isFaulty(call), longestMs, isMixed && call.conversation !== null);
  const cardOf = paged(transcript, calls, draw, 20);
  paged(listing, findings, findingCard, 20);
  const rate = hitRate(test);
  const facts = listed(
    test.outcome,
    counted(test.calls, "call"),
    rate !== null && `${percent(rate)} hit rate`,
    test.cost !== null && `${dollars(test.cost)} to record`,
    test.file,
  );
  return [
    html("h2", test.title),
    html("p.soft.small", facts),
    ...misses.map((miss) => html("section.card.finding.fault", html("h3", "A call had no answer"), html("pre", miss))),
    html(
      "div.overview",
      prompts.some((call) => call.input_tokens) && tokenChart(prompts, isFaulty, (call) => cardOf(call.index).scrollIntoView()),
      findings.length && listing,
    ),
    transcript,
  ];
}
