"use strict";
// The page keeps the user's files and their verdicts, and the server keeps nothing. So a report or
// a comparison sends its files again. `make`, `all`, `matcher` and the like are from report.js.
const AT_ONCE = 4;
const APP_NAME = /^(?!\._).*\.(apk|aab|xapk|apks|apkm)$/i;
const NOT_AN_APP = /^(The file is no ZIP archive|The archive holds no|The manifest is plain text)/;
const ZIP_TAIL = 22 + 0xffff;
const ORDER = ["suspicious", "error", "unflagged"];
const VERDICTS = { suspicious: "Suspicious", unflagged: "Unflagged", error: "Not judged" };
const SPLIT_NOTE = "Only one part of a split set";
const byId = (id) => document.getElementById(id);
// Only for the reports, in which the server's templates have escaped all text.
const reportPolicy = window.trustedTypes?.createPolicy("report", { createHTML: (html) => html });

let server; // its answer to /v1/status
let apps = []; // { file, name, splits, expected, row, started, request, record, report }
let reports = []; // { title, name, path, body, swap, html, view }
let skipped = []; // the names of the files in folders that are not apps
let seconds = 0;
let busySince = 0;

// Text from an app is only ever set as text, with control and direction characters spelt out.
function printable(text) {
  return text.replace(/[\p{C}\p{Zl}\p{Zp}]/gu, (c) => `\\u${c.codePointAt(0).toString(16).padStart(4, "0")}`);
}

function element(tag, className, ...children) {
  const made = make(tag, className ? { className } : {});
  made.append(...children.filter(Boolean).map((each) => (each instanceof Node ? each : printable(each))));
  return made;
}

const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

function showProblem(message = "") {
  Object.assign(byId("problem"), { textContent: printable(message), hidden: !message });
}

// A handler whose failure is shown to the user.
const action = (work) => async (event) => {
  showProblem();
  try {
    await work(event);
  } catch (error) {
    showProblem(error.message);
  }
};

// Requests

// Unlike fetch, XMLHttpRequest tells how much of a file has been sent.
function send(path, body, prepare) {
  return new Promise((resolve, reject) => {
    const request = new XMLHttpRequest();
    request.open(body ? "POST" : "GET", `v1/${path}`);
    if (sessionStorage.token) request.setRequestHeader("Authorization", `Bearer ${sessionStorage.token}`);
    request.onload = () => resolve(request);
    request.onabort = () => reject(new Error("The scan was stopped."));
    request.onerror = () => reject(new Error("The server did not answer, or the file has changed since you chose it."));
    prepare?.(request);
    request.send(body);
  });
}

// The text of the answer. It waits for as long as the server is busy.
async function ask(path, body, prepare) {
  let answer;
  while ((answer = await send(path, body, prepare)).status === 503 && answer.getResponseHeader("Retry-After")) {
    await new Promise((resolve) => setTimeout(resolve, 1000));
  }
  if (answer.status === 200) return answer.responseText;
  if (answer.status === 401) showOnly("sign-in");
  const refusal = answer.getResponseHeader("Content-Type") === "application/json" ? JSON.parse(answer.responseText) : {};
  if (refusal.verdict) return answer.responseText;
  throw Object.assign(new Error(refusal.error ?? `The server answered with status ${answer.status}.`), { status: answer.status });
}

function save(name, text) {
  const href = URL.createObjectURL(new Blob([text], { type: "application/octet-stream" }));
  make("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

async function download(chosen, format, name) {
  const records = chosen.map((app) => app.record).filter(Boolean);
  save(`${name}.${format}`, await ask(`report?format=${format}`, JSON.stringify({ apps: records, seconds })));
}

// Scanning

// As in `scan`, any file of a folder may be an app. It is sent only if it looks like an archive.
async function mayBeZip(file) {
  const [head, tail] = await Promise.all([file.slice(0, 4).text(), file.slice(-ZIP_TAIL).text()]);
  return head === "PK\x03\x04" || tail.includes("PK\x05\x06");
}

function skip(name) {
  skipped.push(name);
  const what = skipped.length === 1 ? "that is not an Android app" : "that are not Android apps";
  const more = skipped.length > 3 ? " and more" : "";
  showProblem(`Skipped ${counted(skipped.length, "file")} ${what}: ${skipped.slice(0, 3).join(", ")}${more}.`);
}

async function addFiles(named) {
  showProblem(named.length ? "" : "There are no files in what you chose.");
  skipped = [];
  const wanted = [];
  for (const { file, name } of named) {
    const expected = name === file.name || APP_NAME.test(file.name);
    if (expected || (await mayBeZip(file).catch(() => true))) wanted.push({ file, name, expected });
    else skip(name);
  }
  wanted.forEach(enqueue);
  if (location.hash) history.back();
  update();
}

function enqueue({ file, name, splits = [], expected = true }) {
  const bar = make("progress", { value: 0, ariaLabel: "Upload" });
  const row = element("li", "pending", element("span", "name", name), element("small", "", "Waiting"), bar);
  apps.push({ file, name, splits, expected, row });
  byId("apps").append(row);
}

function forget(app) {
  apps = apps.filter((other) => other !== app);
  app.row.remove();
}

// Loose split APKs show themselves only once they are read. Then they go again, with their base.
function joinSplits() {
  const isSplit = (app) => app.record.notes.some((note) => note.startsWith(SPLIT_NOTE));
  const folderOf = (app) => app.name.slice(0, -app.file.name.length);
  const read = apps.filter((app) => app.record.package);
  for (const group of Map.groupBy(read, (app) => folderOf(app) + app.record.package).values()) {
    const { true: splits, false: bases } = Object.groupBy(group, isSplit);
    if (!splits || bases?.length !== 1) continue;
    group.forEach(forget);
    enqueue({ ...bases[0], splits: [...bases[0].splits, ...splits] });
  }
}

function formOf(fields) {
  const form = new FormData();
  for (const [field, app] of Object.entries(fields)) {
    for (const { file, name } of [app, ...app.splits]) form.append(field, file, name);
  }
  return form;
}

// A slice lacks the media type that the file's name suggests.
const bodyOf = (app) => (app.splits.length ? formOf({ file: app }) : app.file.slice());

async function scan(app) {
  const [state, bar] = all(app.row, "small, progress");
  const prepare = (request) => {
    if (app.record || !apps.includes(app)) throw new Error("The scan was stopped.");
    app.request = request;
    state.textContent = "Uploading";
    request.upload.onprogress = ({ loaded, total }) => (bar.value = loaded / (total || 1));
    request.upload.onload = () => {
      state.textContent = "Scanning";
      bar.removeAttribute("value");
    };
  };
  try {
    if (!app.file.size) throw new Error("The file is empty.");
    if (app.file.size > server.max_mb * 2 ** 20) throw new Error(`It is larger than the limit of ${server.max_mb} MB.`);
    finish(app, JSON.parse(await ask(`scan?name=${encodeURIComponent(app.name)}`, bodyOf(app), prepare)));
  } catch (error) {
    fail(app, error.message);
  }
  update();
}

function fail(app, error) {
  finish(app, { path: app.name, sha256: null, verdict: "error", error, findings: [], reasons: [], notes: [] });
}

const byRisk = (a, b) =>
  ORDER.indexOf(a.record.verdict) - ORDER.indexOf(b.record.verdict) ||
  (b.record.score ?? 0) - (a.record.score ?? 0) ||
  collator.compare(a.name, b.name);

// Other rows stay where they are, and so keep the keyboard's focus.
function finish(app, record) {
  if (app.record || !apps.includes(app)) return;
  if (!app.expected && NOT_AN_APP.test(record.error)) {
    skip(app.name);
    return forget(app);
  }
  app.record = record;
  app.row.remove();
  app.row = rowOf(app);
  const later = apps.filter((other) => other !== app && other.record && byRisk(app, other) < 0);
  const next = later.reduce((first, other) => (byRisk(other, first) < 0 ? other : first), later[0]);
  byId("apps").insertBefore(app.row, next?.row ?? byId("apps").querySelector(".pending"));
  if (apps.length === 1) app.row.querySelector("details").open = true;
  applyFilter([app]);
}

function update() {
  if (apps.every((app) => app.record)) joinSplits();
  const waiting = apps.filter((app) => !app.record);
  const count = (verdict) => apps.filter((app) => app.record?.verdict === verdict).length;
  const [flagged, errors, done] = [count("suspicious"), count("error"), apps.length - waiting.length];
  if (waiting.length) busySince ||= Date.now();
  else if (busySince) [seconds, busySince] = [seconds + (Date.now() - busySince) / 1000, 0];
  byId("answer").textContent = waiting.length
    ? `Scanned ${done} of ${counted(apps.length, "app")}: ${flagged} suspicious so far.`
    : `${flagged} of ${counted(done, "app")} ${flagged === 1 ? "is" : "are"} suspicious` +
      (errors ? `, and ${errors} could not be judged.` : ".");
  byId("answer").ariaBusy = waiting.length > 0;
  Object.assign(byId("progress"), { max: apps.length || 1, value: done });
  byId("working").hidden = !waiting.length;
  byId("results").hidden = !apps.length;
  byId("drop").classList.toggle("compact", apps.length > 0);
  for (const button of all(byId("downloads"), "button")) button.disabled = waiting.length > 0;
  const next = waiting.filter((app) => app.started).length < AT_ONCE && waiting.find((app) => !app.started);
  if (next) {
    next.started = true;
    queueMicrotask(() => scan(next));
    update();
  }
}

function stop() {
  for (const app of apps.filter((each) => !each.record)) {
    fail(app, "The scan was stopped.");
    app.request?.abort();
  }
  update();
}

function applyFilter(some = apps) {
  const matches = matcher(byId("filter").value);
  for (const { row, record } of some) if (record) row.hidden = !matches(row);
  byId("no-match").hidden = apps.some((app) => !app.row.hidden);
}

// One app's row

function rowOf(app) {
  const { verdict, score, findings, error, version_name: version } = app.record;
  const gauge = element("span", "score", score?.toFixed(3) ?? "?");
  gauge.style.setProperty("--score", score ?? 0);
  gauge.title = "Score, from 0 to 1";
  const identity = [app.record.package, version].filter(Boolean).join(" \u00b7 ");
  const severities = Map.groupBy(findings, (each) => each.severity);
  const tally = [...severities].map(([severity, some]) => `${some.length} ${severity}`).join(", ");
  const summary = element(
    "summary",
    "",
    gauge,
    element("span", "name", app.name, element("small", "", identity)),
    element("span", "gist", findings[0]?.title ?? error ?? "No findings", element("small", "", tally)),
    element("span", "pill", app.record.allowed ? "Allowed" : VERDICTS[verdict]),
  );
  const tick = make("input", { type: "checkbox", ariaLabel: `Compare ${printable(app.name)}` });
  const row = element("li", verdict, app.record.package && tick, element("details", "", summary, aboutApp(app)));
  row.words = [...all(row, "summary > *, dd, .findings > li")].map((each) => each.textContent).join("\n").toLowerCase();
  return row;
}

function aboutApp(app) {
  const { record } = app;
  const button = (textContent, work, className = "") => make("button", { textContent, className, onclick: action(work) });
  const facts = [
    ["SHA-256", record.sha256],
    ["Size", counted(app.file.size, "byte")],
    ["Split APKs", record.splits?.join(", ")],
    ["Target SDK", record.target_sdk?.toString()],
    ["Signature", [record.signature?.status, record.signature?.problem].filter(Boolean).join(": ")],
    ...(record.signature?.certificates ?? []).flatMap((each) => [
      ["Signer", each.subject],
      ["Signer's SHA-256", each.sha256],
    ]),
  ].filter(([, value]) => value);
  const notes = [record.findings.length && record.error, ...record.notes].filter(Boolean);
  const about = element(
    "div",
    "about-app",
    element(
      "p",
      "tools",
      record.package && button("Open the full report", () => inspect(app), "primary"),
      record.verdict === "error" && button("Scan again", () => scanAgain(app)),
      button("JSON", () => save(`${app.file.name}.json`, JSON.stringify(record, null, 2))),
      button("SARIF", () => download([app], "sarif", app.file.name)),
    ),
    notes.length && element("ul", "notes", ...notes.map((note) => element("li", "", note))),
    element("dl", "", ...facts.flatMap(([name, value]) => [element("dt", "", name), element("dd", "", value)])),
    record.findings.length && element("h3", "", "Findings and their evidence"),
    element("ul", "findings", ...record.findings.map(aboutFinding)),
    ...modelReasons(record),
  );
  addCopyButtons(about);
  return about;
}

function aboutFinding({ id, title, severity, evidence, attack }) {
  const meaning = server.rules.find((rule) => rule.id === id)?.description;
  const techniques = attack.length ? ` \u00b7 ATT&CK ${attack.join(", ")}` : "";
  const text = element(
    "div",
    "",
    element("strong", "", title),
    " ",
    element("small", "", id + techniques),
    element("p", "", meaning),
    ...evidence.map((fact) => element("code", "", fact)),
  );
  return element("li", "", element("span", `pill ${severity}`, severity), text);
}

// Where a finding gave the score, the model's reasons would explain another one.
function modelReasons({ score, model_score: modelScore, reasons, allowed }) {
  if (modelScore == null || allowed) return [];
  const heading = element("h3", "", "What gave the score");
  if (modelScore !== score) {
    return [heading, element("p", "caption", `The findings did. The model alone gave ${modelScore.toFixed(3)}.`)];
  }
  const signed = (effect) => (effect > 0 ? "+" : "") + effect.toFixed(2);
  const lines = reasons.map(({ effect, text }) => element("li", "", element("b", "", signed(effect)), text));
  const caption = lines.length
    ? "The number is how much a reason raises (+) or lowers (-) the log-odds of the model's score."
    : "No single feature explains this score.";
  return [heading, element("ul", "reasons", ...lines), element("p", "caption", caption)];
}

function scanAgain(app) {
  forget(app);
  enqueue(app);
  update();
}

// Reports. Each has a place in the browser's history, so that Back leads to the list.

function inspect(app) {
  const path = `inspect?name=${encodeURIComponent(app.name)}&`;
  const { verdict, score } = app.record;
  const title = `${app.name}: ${VERDICTS[verdict].toLowerCase()}${score == null ? "" : `, score ${score.toFixed(3)}`}`;
  app.report ??= { title, name: `${app.file.name}.inspect`, path, body: bodyOf(app) };
  return openReport(app.report);
}

function compare(old, newer) {
  const body = formOf({ old, new: newer });
  const title = `What changed from ${old.name} to ${newer.name}`;
  return openReport({ title, name: "diff", path: "diff?", body, swap: () => compare(newer, old) });
}

function compareChosen() {
  const readable = apps.filter((app) => app.record?.package);
  const ticked = readable.filter((app) => app.row.querySelector("input").checked);
  const pair = readable.length === 2 ? readable : ticked;
  if (pair.length !== 2) throw new Error("Tick the boxes of exactly two apps, and then compare them.");
  return compare(...pair.sort((a, b) => collator.compare(a.record.version_name ?? "", b.record.version_name ?? "")));
}

async function openReport(report) {
  if (!reports.includes(report)) reports.push(report);
  if (!location.hash) lastFocus = document.activeElement;
  history[location.hash ? "replaceState" : "pushState"](null, "", `#report-${reports.indexOf(report)}`);
  if (report.html) return route();
  report.view = element("div", "", element("p", "", "Reading\u2026 ", make("progress", { ariaLabel: "Reading" })));
  route();
  try {
    report.html = await ask(`${report.path}format=html`, report.body);
  } finally {
    report.view.replaceChildren();
  }
  const content = report.html.slice(report.html.indexOf("<main>") + 6, report.html.lastIndexOf("</main>"));
  report.view.innerHTML = reportPolicy?.createHTML(content) ?? content;
  setUpReport(report.view);
}

const currentReport = () => reports[/^#report-(\d+)$/.exec(location.hash)?.[1]];

function showOnly(id) {
  for (const each of ["sign-in", "home", "report"]) byId(each).hidden = each !== id;
  if (id === "sign-in") byId("token").focus();
}

let lastFocus; // gets the focus back when the list is shown again
function route() {
  const report = currentReport();
  if (!report && location.hash) history.replaceState(null, "", location.pathname);
  showOnly(report ? "report" : "home");
  if (!report) return lastFocus?.focus();
  byId("swap").hidden = !report.swap;
  byId("report-title").textContent = printable(report.title);
  byId("report-body").replaceChildren(report.view);
  byId("report-title").focus();
  scrollTo(0, 0);
}

// Start

async function filesIn(entry) {
  const name = entry.fullPath.slice(1);
  if (entry.isFile) return [{ name, file: await new Promise((...ends) => entry.file(...ends)) }];
  const [reader, found] = [entry.createReader(), []];
  // A folder is listed in parts.
  for (let part; (part = await new Promise((...ends) => reader.readEntries(...ends))).length; ) {
    found.push(...(await Promise.all(part.map(filesIn))).flat());
  }
  return found;
}

async function connect() {
  server = JSON.parse(await ask("status"));
  byId("limit").textContent = server.max_mb.toLocaleString("en");
  byId("about").textContent = printable(
    `A score above ${server.threshold.toFixed(3)} is suspicious. ${server.caveat} ` +
      `Detector: ${server.detector}, with ${counted(server.rules.length, "rule")}. apkjury ${server.version}.`,
  );
  byId("notes").replaceChildren(...server.notes.map((note) => element("li", "", note)));
  byId("notes").hidden = !server.notes.length;
  route();
}

for (const [button, input] of [["choose", "files"], ["choose-folder", "folder"]]) {
  byId(button).onclick = () => byId(input).click();
  byId(input).onchange = ({ target }) => {
    addFiles([...target.files].map((file) => ({ file, name: file.webkitRelativePath || file.name })));
    target.value = "";
  };
}
ondragover = (event) => {
  event.preventDefault();
  document.body.classList.add("dragging");
};
ondragleave = () => document.body.classList.remove("dragging");
ondrop = action(async (event) => {
  event.preventDefault();
  ondragleave();
  const items = [...event.dataTransfer.items].filter((item) => item.kind === "file");
  const found = items.map((item) => {
    const [entry, file] = [item.webkitGetAsEntry(), item.getAsFile()];
    return entry?.isDirectory ? filesIn(entry) : { file, name: file.name };
  });
  if (server && items.length) addFiles((await Promise.all(found)).flat());
});
byId("sign-in").onsubmit = action((event) => {
  event.preventDefault();
  sessionStorage.token = byId("token").value.replace(/[^!-~]/g, "");
  return connect().catch((error) => Promise.reject(error.status === 401 ? new Error("That token is wrong.") : error));
});
byId("filter").oninput = () => applyFilter();
byId("stop").onclick = stop;
byId("compare").onclick = action(compareChosen);
byId("back").onclick = () => history.back();
byId("swap").onclick = action(() => currentReport().swap());
byId("clear").onclick = action(() => {
  stop();
  [apps, reports, seconds, byId("filter").value] = [[], [], 0, ""];
  byId("apps").replaceChildren();
  update();
  byId("choose").focus();
});
for (const button of all(byId("downloads"), "button")) {
  button.onclick = action(() => download(apps, button.dataset.format, "scan"));
}
for (const button of all(byId("report-downloads"), "button")) {
  button.onclick = action(async () => {
    const [{ name, path, body }, { format }] = [currentReport(), button.dataset];
    save(`${name}.${format}`, await ask(`${path}format=${format}`, body));
  });
}
onpopstate = action(route);

// Paper has nothing to click on, so every app is printed with its findings.
onbeforeprint = () => {
  const closed = all(document, "details:not([open])");
  for (const each of closed) each.open = true;
  onafterprint = () => closed.forEach((each) => (each.open = false));
};

connect().catch((error) => error.status === 401 || showProblem(error.message));
