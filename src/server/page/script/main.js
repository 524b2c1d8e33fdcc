// Polls the server, and shows the view that the address names.

const POLL_MS = 2000;
const TIMEOUT_MS = 15000;
const MAX_PROBLEM_ROWS = 10;

const poolViews = new Map();
let fleet = {};
let hostsByName = new Map();

// Unknown machines come first, since they wait for someone to adopt them.
function setFleet(data) {
  fleet = data;
  fleet.hosts?.sort((a, b) => compareNames(a.name ?? "", b.name ?? ""));
  const hosts = (fleet.hosts ?? []).filter((host) => host.name);
  hostsByName = new Map(hosts.map((host) => [host.name, host]));
}

function currentView() {
  if (place.machine) return "machine";
  return place.view === "racks" ? "racks" : "pools";
}

function show() {
  const { source, fault, pools = [], revisions = {}, hosts = [], boots = [], problems = [] } = fleet;
  fillText(byId("source"), source ? `serving a ${source}` : "");
  byId("fault").hidden = !fault;
  fillText(byId("fault"), `This is not up to date: ${fault}`);
  showProblems(problems);

  const view = currentView();
  for (const name of ["pools", "racks", "machine"]) byId(`${name}-view`).hidden = name !== view;
  for (const name of ["pools", "racks"]) {
    const link = byId(`to-${name}`);
    link.href = addressOf({ view: name });
    link.ariaCurrent = name === view ? "page" : null;
  }
  if (view === "machine") showMachine(pools, hosts);
  if (view === "racks") showRacks(hosts);
  if (view === "pools") {
    showPools(pools, revisions);
    showHosts(hosts);
    showBoots(boots);
  }
  for (const element of document.querySelectorAll("time")) fillText(element, age(element.dateTime));
}

// The section stays while a filter hides its rows, so that an error is not overlooked.
function showProblems(problems) {
  const errors = problems.filter((problem) => problem.severity === "error");
  const warnings = problems.filter((problem) => problem.severity !== "error");
  byId("problems").hidden = problems.length === 0;
  byId("still-served").hidden = errors.length === 0;
  fillTable(byId("problem-list"), {
    headings: ["Level", "Problem"],
    items: [...errors, ...warnings].filter((problem) => matchesFilter(problem.severity, problem.text)),
    cells: (problem) => [badge(problem.severity), problem.text],
    textIfEmpty: "None matches.",
    limit: MAX_PROBLEM_ROWS,
  });
}

function showPools(pools, revisions) {
  const names = pools.map((pool) => pool.name);
  for (const name of names) {
    if (!poolViews.has(name)) poolViews.set(name, new PoolView(name));
  }
  fill(byId("pools"), names, () => names.map((name) => poolViews.get(name).root));
  for (const pool of pools) {
    const ownRevisions = Object.hasOwn(revisions, pool.name) ? revisions[pool.name] : [];
    poolViews.get(pool.name).show(pool, ownRevisions);
  }
}

// Selects the node of exactly the name that was typed, or else the first that matches. A machine that
// is in no grid gets its own view.
function selectMatch() {
  const matches = [];
  if (currentView() === "pools") {
    for (const pool of fleet.pools ?? []) {
      const view = poolViews.get(pool.name);
      for (const cell of view.matchingCells()) matches.push({ name: cell.node.name, open: () => view.hold(cell) });
    }
  }
  const nodes = (fleet.pools ?? []).flatMap((pool) => pool.nodes);
  const nodeNames = nodes.filter(nodeMatches).map((node) => node.name);
  const hostNames = (fleet.hosts ?? []).filter(hostMatches).map(machineKey);
  for (const name of [...nodeNames, ...hostNames]) {
    matches.push({ name, open: () => location.assign(addressOf({ machine: name })) });
  }
  const best = matches.find((match) => match.name === wantedText()) ?? matches[0];
  best?.open();
}

async function fetchJson(path) {
  const answer = await fetch(path, { signal: AbortSignal.timeout(TIMEOUT_MS) });
  return answer.json();
}

async function poll() {
  if (!document.hidden) await refresh();
  setTimeout(poll, POLL_MS);
}

async function refresh() {
  try {
    setFleet({ ...fleet, fault: null, ...(await fetchJson("fleet.json")) });
    await fetchHostDetails();
  } catch {
    fleet.fault = "the server does not answer";
  }
  show();
}

async function openAddress() {
  readAddress();
  show();
  await fetchHostDetails();
  show();
}

byId("filter").oninput = (event) => {
  setFilter(event.target.value);
  show();
};
byId("filter").onkeydown = (event) => {
  if (event.key === "Enter") selectMatch();
};
document.onkeydown = (event) => {
  if (event.key !== "/" || event.target === byId("filter")) return;
  event.preventDefault();
  byId("filter").focus();
  byId("filter").select();
};
window.onhashchange = () => {
  window.scrollTo(0, 0);
  openAddress();
};
setFleet(JSON.parse(byId("data").textContent));
openAddress();
setTimeout(poll, POLL_MS);
