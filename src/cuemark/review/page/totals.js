function tile(label, figure, note, isBad) {
  return html("div", html("dt", label), html("dd", html(isBad ? "b.bad" : "b", figure), html("span.soft.small", note)));
}

function drawTotals(totals) {
  const rate = hitRate(totals);
  const priced = totals.cost === null ? "no call has a price" : "at list prices";
  const unpriced = totals.unpriced_calls ? `${counted(totals.unpriced_calls, "call")} with no price` : priced;
  const loss = totals.waste ? `caused by the app, costing ${dollars(totals.waste)}` : "caused by the app";
  document.getElementById("size").textContent = listed(
    totals.tests_run && counted(totals.tests_run, "test"),
    counted(totals.cassettes, "cassette"),
    counted(totals.calls, "call"),
    ...callCounts(totals),
  );
  document.getElementById("totals").append(
    rate === null
      ? tile("Cache hit rate", "–", "no call gave cache counts")
      : tile("Cache hit rate", rate, `${number(totals.read_tokens)} of ${number(totals.rated_tokens)} tokens`),
    tile("Cache faults", number(totals.faults), loss, totals.faults),
    tile("Wasted tokens", number(totals.wasted_tokens), "sent again, and could have been cached"),
    tile("Recording cost", totals.cost === null ? "–" : dollars(totals.cost), totals.has_prices ? unpriced : "needs the prices extra"),
  );
}

// With a `line`, they are folded under it.
function drawProblems(problems, line) {
  if (!problems.length) return;
  const rest = html("div", problems.map((problem) => html("p", problem)));
  document.getElementById("problems").append(line ? html("details", html("summary", line), rest) : html("p", problems[0]));
}
