function tile(label, figure, note, isBad) {
  return html("div", html("dt", label), html("dd", html(isBad ? "b.bad" : "b", figure), html("span.soft.small", note)));
}

function drawTotals(totals, waste) {
  const rate = hitRate(totals);
  const free = totals.scripted_calls ? "scripted calls cost nothing" : "no call has a price";
  const priced = totals.cost === null ? free : "at list prices";
  const unpriced = totals.unpriced_calls ? `${counted(totals.unpriced_calls, "call")} with no price` : priced;
  const wasted = counted(waste.tokens, "token");
  document.getElementById("size").textContent = listed(
    totals.tests_run && counted(totals.tests_run, "test"),
    (totals.cassettes || !totals.logs) && counted(totals.cassettes, "cassette"),
    totals.logs && counted(totals.logs, "log"),
    counted(totals.calls, "call"),
    ...callCounts(totals),
  );
  document.getElementById("totals").append(
    rate === null
      ? tile("Cache hit rate", "–", "no call gave cache counts")
      : tile("Cache hit rate", rate, `${number(totals.read_tokens)} of ${number(totals.rated_tokens)} tokens`),
    tile("Cache problems", number(totals.faults), "caused by the app", totals.faults),
    waste.usd ? tile("Waste", dollars(waste.usd), wasted) : tile("Waste", number(waste.tokens), "tokens that the fixes would save"),
    tile(totals.logs ? "Cost" : "Recording cost", totals.cost === null ? "–" : dollars(totals.cost), totals.has_prices ? unpriced : "needs the prices extra"),
  );
}

// With a `line`, they are folded under it.
function drawProblems(problems, line) {
  if (!problems.length) return;
  const rest = html("div", problems.map((problem) => html("p", problem)));
  document.getElementById("problems").append(line ? html("details", html("summary", line), rest) : html("p", problems[0]));
}

// `href` opens the example's call, in the test or conversation that is called `place`.
function causeCard(cause, place, href) {
  const { example, edits, more_edits: more } = cause;
  const call = `call ${example.call} of ${place}`;
  const what = example.is_break ? `, which changes the prompt of call ${example.previous}: ` : ": ";
  return html(
    `section.card.cause${cause.is_fault ? ".fault" : ""}`,
    causeHeading(cause),
    html("p", "As in ", href ? fill(html("a", call), { href }, []) : call, what, `${example.cause}.`),
    edits.length ? edits.flatMap(diff) : example.path && html("code", example.path),
    more && html("p.soft.small", `And ${counted(more, "more edit")}.`),
    example.diagnostics && html("p", `The provider says: ${example.diagnostics}.`),
    html("p", html("b", "Fix: "), cause.fix),
  );
}

function drawOverview({ headline, notes, charts, causes, tests, trial }) {
  const cards = causes.map((cause) => {
    const test = tests.find(({ name, file }) => name === cause.test && file === cause.file);
    return causeCard(cause, test?.title ?? cause.test, test && addressWith({ test: test.link, call: cause.example.call }));
  });
  document.getElementById("overview").replaceChildren(
    trial ? trialView(trial) : "",
    html("p.headline", headline || "No wasted tokens were found."),
    ...notes.map((note) => html("p.soft.small", note)),
    ...charts.map(usageChart),
    ...cards,
  );
}
