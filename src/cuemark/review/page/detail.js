const PREVIEW = { characters: 360, lines: 3 };
const EDITS_AT_ONCE = 6;
// What became of the tokens of a finding that changes nothing in the prompt.
const FATES = {
  "unread-write": "written and never read",
  "cold-start": "paid for twice",
  "long-lifetime": "kept for longer than needed",
  expired: "had expired",
};
const LIFETIMES = ["long-lifetime", "expired"];

// A test's details stay compressed until it is chosen, which keeps a large page quick to open.
async function detailsOf(test) {
  const packed = atob(document.getElementById(`test-${test.place}`).textContent);
  const bytes = new Uint8Array(packed.length);
  for (let at = 0; at < bytes.length; at++) bytes[at] = packed.charCodeAt(at);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"))).json();
}

// The pieces of a side are unchanged and changed by turns.
function sides({ before, after }, names = []) {
  const side = (kind, pieces) => html(`pre.${kind}`, pieces.map((piece, at) => (at % 2 ? html("mark", piece) : piece)));
  const drawn = [side("before", before), side("after", after)];
  names.forEach((name, at) => drawn[at].prepend(html("b.side", name)));
  return html("div.diff", drawn);
}

function diff(edit, place, edits) {
  return [edit.path !== edits[place - 1]?.path && html("code", edit.path), sides(edit)];
}

// Its parts are a text and a difference by turns.
function missText(parts) {
  return html("div", parts.map((part, at) => (at % 2 ? sides(part, ["recorded", "sent"]) : part && html("pre", part))));
}

function editList({ edits, more_edits: more }) {
  const drawn = edits.map(diff);
  const rest = drawn.slice(EDITS_AT_ONCE).flat();
  const beyond = more && html("p.soft", `And ${number(more)} more, which are not in this report.`);
  const folded = rest.length && html("details", html("summary", counted(edits.length - EDITS_AT_ONCE + more, "more edit")), rest, beyond);
  return [...drawn.slice(0, EDITS_AT_ONCE).flat(), folded];
}

function causeHeading({ kind, usd, wasted_tokens: tokens, calls, is_fault: isFault }) {
  const amount = `${tokens ? `${counted(tokens, "token")} in ` : ""}${counted(calls, "call")}`;
  const blame = !isFault && html("b.tag", LIFETIMES.includes(kind) ? "a matter of lifetime" : "not caused by the app");
  return html("div.heading", html("h3", kind), blame, html("span", usd && [html("b", dollars(usd)), " · "], amount));
}

function causeList(causes) {
  const rows = causes.map((cause) => html(cause.is_fault ? "div.fault" : "div", causeHeading(cause), html("p", html("b", "Fix: "), cause.fix)));
  return html("section.card.causes", rows);
}

function findingCard(finding, openCall) {
  const what = finding.is_break ? `changes the prompt of call ${finding.previous}` : `(${finding.kind})`;
  const cause = `${finding.is_break ? finding.cause : finding.cause.replace(/^./, (first) => first.toUpperCase())}.`;
  const share = `It affects ${finding.share_lost < 0.01 ? "under 1%" : `${finding.percent_lost}%`} of the prompt`;
  const effect = listed(
    FATES[finding.kind] && finding.tokens_lost && `About ${counted(finding.tokens_lost, "token")} ${FATES[finding.kind]}`,
    finding.share_lost && `${share}${finding.is_break && !finding.tokens_lost ? ", which had not been cached yet" : ""}`,
    finding.waste && `This call cost ${dollars(finding.waste)} more`,
  );
  return html(
    `section.card.finding${finding.is_fault ? ".fault" : ""}`,
    html("h3", callLink(String(finding.call), `Call ${finding.call}`, openCall), ` ${what}`),
    html("p", finding.is_break && html("span.soft", "Likely cause: "), cause),
    finding.edits.length ? editList(finding) : finding.path && html("code", finding.path),
    effect && html("p", html("b", effect)),
    finding.diagnostics && html("p", `${finding.diagnostics}.`),
    finding.expected && html("p.soft", `Expected: ${finding.expected}`),
  );
}

function callLink(id, text, openCall) {
  const link = fill(html("a", text), { href: addressWith({ test: chosen.link, call: id }) }, []);
  link.addEventListener("click", (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    openCall(id);
  });
  return link;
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

function lineRow({ role, text, style, parts }) {
  const content = style === "note" ? html("div.soft.small", text) : parts ? missText(parts) : foldedText(text);
  return html(`div.row${style ? `.${style}` : ""}`, html("div", style === "changed" ? `${role}, changed` : role), content);
}

function callCard(call, { isFaulty, longestMs, isMixed, openCall }) {
  const conversation = isMixed && call.conversation !== null && `conversation ${call.conversation + 1}`;
  const waste = call.wasted_tokens && `${number(call.wasted_tokens)} wasted`;
  return html(
    `section.card.call${isFaulty(call) || call.has_failed || call.has_missed ? ".fault" : ""}`,
    html(
      "div.heading",
      html("h3", callLink(call.id, call.index === null ? "Missed call" : `Call ${call.index}`, openCall)),
      ["accepted", "similar", "scripted", "aside"].map((how) => call[how] && html("b.tag", how)),
      call.owner && html("b.tag", `of ${call.owner}`),
      html("span.soft.small", listed(call.model, call.place, conversation)),
      html("span.small", listed(usageText(call), waste, call.cost !== null && dollars(call.cost))),
    ),
    call.lines.map(lineRow),
    call.index !== null && !call.scripted && html("div.row", html("div", "frames"), timeline(call.frames, longestMs)),
  );
}

// Returns the view's parts, and a function that goes to a call and puts it in the address.
function detailView(test, { calls, causes, findings, misses, note }) {
  const missed = calls.filter((call) => call.index === null);
  for (const call of calls) call.id = call.index === null ? `missed-${missed.indexOf(call) + 1}` : String(call.index);
  const faulty = new Set(findings.filter((finding) => finding.is_fault).map((finding) => finding.call));
  const isFaulty = (call) => faulty.has(call.index);
  const prompts = calls.filter((call) => call.conversation !== null && !call.owner);
  const isMixed = !test.is_logged && prompts.some((call) => call.conversation > 0);
  const longestMs = calls.reduce((most, call) => Math.max(most, call.frames.offsets_ms.at(-1) ?? 0), 1);
  const [transcript, listing, notice] = [html("div"), html("div.findings"), html("p.bad")];

  function select(card, id) {
    transcript.querySelector("[aria-current]")?.removeAttribute("aria-current");
    card.setAttribute("aria-current", true);
    amendAddress({ test: test.link, call: id });
  }

  function openCall(id) {
    const place = calls.findIndex((call) => call.id === id);
    notice.textContent = place < 0 ? `This ${test.is_logged ? "page" : "test"} has no call ${id}.` : "";
    if (place < 0) return;
    const card = cardAt(place);
    select(card, id);
    card.scrollIntoView();
    focusOn(card);
  }

  function draw(call) {
    const card = callCard(call, { isFaulty, longestMs, isMixed, openCall });
    card.addEventListener("click", () => select(card, call.id));
    return card;
  }

  const cardAt = paged(transcript, calls, draw, 20);
  paged(listing, findings, (finding) => findingCard(finding, openCall), 20);
  const rate = hitRate(test);
  const facts = listed(
    test.outcome,
    counted(test.calls, "call"),
    ...callCounts(test),
    rate !== null && `${rate} hit rate`,
    test.wasted_tokens && `${counted(test.wasted_tokens, "token")} wasted by the app`,
    test.cost !== null && `${dollars(test.cost)} ${test.is_logged ? "in all" : "to record"}`,
    test.file,
  );
  const [firstMiss, ...laterMisses] = calls.filter((call) => call.has_missed);
  const [whoMissed, goToMiss] = laterMisses.length ? [counted(laterMisses.length + 1, "call"), "Go to the first"] : ["A call", "Go to it"];
  const parts = [
    html("h2", test.title),
    html("p.soft.small", facts),
    note && html("p.soft.small", note),
    test.reason && html("pre.bad.reason", test.reason),
    notice,
    firstMiss && html("p.bad", `${whoMissed} had no answer. `, callLink(firstMiss.id, goToMiss, openCall)),
    ...misses.map((miss) => html("section.card.finding.fault", html("h3", "The cassette failed this test"), html("pre", miss))),
    causes.length && causeList(causes),
    html(
      "div.overview",
      prompts.some((call) => call.input_tokens) && tokenChart(prompts, isFaulty, (call) => openCall(call.id)),
      findings.length && listing,
    ),
    transcript,
  ];
  return { parts: parts.filter(Boolean), openCall };
}
