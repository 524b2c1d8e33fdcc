// Every name and message goes in as text, never as markup.
"use strict";

const POLL_MS = 2000;
const MAX_ROWS = 50;
const STATES = ["done", "draining", "applying", "rebooting", "proving", "pending", "failed", "unavailable", "maintenance", "held", "silent", "waiting"];
const byId = (id) => document.getElementById(id);
const views = new Map();
let fleet = JSON.parse(byId("data").textContent);

function make(tag, className, ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  element.append(...children.filter((child) => child != null));
  return element;
}

function age(since) {
  const seconds = Math.max(0, (Date.now() - Date.parse(since)) / 1000);
  const [size, unit] = [[86400, "d"], [3600, "h"], [60, "m"]].find(([size]) => seconds >= 2 * size) ?? [1, "s"];
  return Math.floor(seconds / size) + unit;
}

function time(since) {
  return since ? Object.assign(make("time", "", age(since)), { dateTime: since, title: since }) : null;
}

// What has not changed is left alone, so that a selection or a screen reader's place survives.
function fill(element, data, children) {
  const text = JSON.stringify(data);
  if (element.shown !== text) element.replaceChildren(...children());
  element.shown = text;
}

function matches(...texts) {
  const wanted = byId("filter").value.trim().toLowerCase();
  return !wanted || texts.join(" ").toLowerCase().includes(wanted);
}

function table(element, headings, all, cells, none, limit = MAX_ROWS) {
  const shown = all.slice(0, limit);
  const row = (tag, texts) => make("tr", "", ...texts.map((text) => make(tag, "", text ?? "")));
  fill(element, [shown, all.length], () => {
    if (all.length === 0) return none ? [make("p", "none", none)] : [];
    const whole = make("table", "", make("thead", "", row("th", headings)), make("tbody", "", ...shown.map((it) => row("td", cells(it)))));
    return all.length > limit ? [whole, make("p", "none", `and ${all.length - limit} more`)] : [whole];
  });
}

class PoolView {
  constructor(name) {
    this.root = byId("pool").content.firstElementChild.cloneNode(true);
    this.part = (selector) => this.root.querySelector(selector);
    this.name = name;
    this.cells = [];
    this.part("h2").textContent = name;
    this.part(".bar").ariaLabel = `Progress of ${name}`;
    const grid = this.part(".zones");
    grid.ariaLabel = `Nodes of ${name}`;
    grid.onkeydown = (event) => this.move(event);
    grid.onfocus = () => this.select(this.cells.includes(this.selected) ? this.selected : this.cells[0]);
    grid.onpointerover = ({ target }) => target.node && this.select(target);
  }

  show(pool, revisions) {
    const words = ["updated", "updating", "paused", "degraded"].filter((word) => pool[word]);
    if (pool.soak && !pool.soak.isOver) words.push("canary");
    if (pool.failure) words.push(pool.pin ? "reverted" : "halted");
    else if (pool.pin) words.push("pinned");
    fill(this.part(".badges"), words, () => words.map((word) => make("span", `badge ${word}`, word)));
    const opening = pool.nextWindow && !pool.message.includes("the next window") ? [`the next window opens at ${pool.nextWindow}`] : [];
    const message = [pool.message, ...opening, ...(pool.slots ?? []).map((holder) => `${holder.name} holds a slot`)].join("; ");
    const texts = { ".target": pool.target ?? "", ".count": `${pool.updatedMachineCount} of ${pool.machineCount} done`, ".message": message };
    for (const [selector, text] of Object.entries(texts)) fill(this.part(selector), text, () => [text]);
    this.showCounts(pool);
    this.showGrid(pool.nodes);
    const isListed = (node) => (byId("filter").value ? matches(node.name, node.zone, node.state) : !["done", "waiting"].includes(node.state));
    const cells = (node) => [node.name, node.zone, node.state, time(node.since), node.blockedBy];
    table(this.part(".blocking"), ["Node", "Zone", "Step", "For", "Blocked by"], pool.nodes.filter(isListed), cells, "", 12);
    this.showSupply(pool);
    this.showRevisions(pool, revisions);
  }

  showSupply({ machineSets = [], spares = [], parked = [] }) {
    const cells = (set) => [set.name, set.desired, set.hosts, set.ready, set.message];
    table(this.part(".sets"), ["Machine set", "Desired", "Hosts", "Ready", "Problem"], machineSets, cells, "");
    const parkedNames = parked.length ? `: ${parked.map((host) => host.name).join(", ")}` : "";
    const text = `${spares.length} spare, ${parked.length} parked${parkedNames}`;
    const line = Object.assign(this.part(".supply"), { hidden: machineSets.length + spares.length + parked.length === 0 });
    fill(line, text, () => [text]);
  }

  showCounts({ nodes, updatedMachineCount }) {
    const counts = STATES.map((state) => [state, nodes.filter((node) => node.state === state).length]).filter(([, count]) => count);
    const bar = Object.assign(this.part(".bar"), { ariaValueMax: nodes.length, ariaValueNow: updatedMachineCount });
    fill(bar, counts, () => counts.map(([state, count]) => {
      const part = make("span", state);
      part.style.flex = `${count} 0 3px`;
      return part;
    }));
    fill(this.part(".legend"), counts, () => counts.map(([state, count]) => make("li", "", make("i", state), `${count} ${state}`)));
  }

  // A node keeps its cell, so that a rollout is seen to move through the grid.
  showGrid(unsorted) {
    const order = new Intl.Collator("en", { numeric: true }).compare;
    const nodes = [...unsorted].sort((a, b) => order(a.zone ?? "", b.zone ?? "") || order(a.name, b.name));
    const grid = Object.assign(this.part(".zones"), { hidden: nodes.length === 0 });
    grid.classList.toggle("many", nodes.length > 400);
    fill(grid, nodes.map((node) => [node.zone, node.name]), () => {
      const zones = new Map();
      this.cells = nodes.map((node, index) => {
        const zone = node.zone ?? "no zone";
        if (!zones.has(zone)) zones.set(zone, Object.assign(make("div", "zone", make("span", "", zone)), { role: "group", ariaLabel: zone }));
        return zones.get(zone).appendChild(Object.assign(make("i"), { role: "option", id: `${this.name}/${index}` }));
      });
      return zones.values();
    });
    nodes.forEach((node, index) => {
      const [cell, className] = [this.cells[index], node.state + (matches(node.name, node.zone, node.state) ? "" : " dim")];
      if (cell.className !== className) Object.assign(cell, { className, ariaLabel: `${node.name}, ${node.state}` });
      cell.node = node;
    });
    if (this.selected) this.select(this.cells.find((cell) => cell.node.name === this.selected.node.name));
  }

  showRevisions(pool, revisions) {
    const named = { target: pool.target, pinned: pool.pin?.name, proven: pool.proven, failed: pool.failure?.name };
    const each = ({ name, since, changes }) => {
      const marks = Object.keys(named).filter((mark) => named[mark] === name).join(", ");
      const list = make("ul", "", ...(changes ?? []).map((change) => make("li", "", change)));
      return make("li", "", make("code", "", name), " ", time(since), marks ? ` (${marks})` : null, list);
    };
    fill(this.part(".revisions"), [revisions, named], () => revisions.map(each).reverse());
  }

  select(cell) {
    this.selected?.removeAttribute("aria-selected");
    this.selected = cell;
    if (!cell) return this.part(".detail").replaceChildren();
    cell.ariaSelected = "true";
    this.part(".zones").setAttribute("aria-activedescendant", cell.id);
    const { name, state, revision, blockedBy } = cell.node;
    const text = [`${name}: ${state}`, revision && `runs ${revision}`, blockedBy].filter(Boolean).join(" · ");
    fill(this.part(".detail"), text, () => [text]);
  }

  move(event) {
    const index = this.cells.indexOf(this.selected);
    const isBeside = (cell) => cell.parentNode === this.selected.parentNode && cell.offsetTop === this.selected.offsetTop;
    const row = () => this.cells.filter(isBeside).length;
    const steps = { ArrowLeft: () => -1, ArrowRight: () => 1, ArrowUp: () => -row(), ArrowDown: row, Home: () => -Infinity, End: () => Infinity };
    if (!steps[event.key] || index < 0) return;
    event.preventDefault();
    this.select(this.cells[Math.min(Math.max(index + steps[event.key](), 0), this.cells.length - 1)]);
    this.selected.scrollIntoView({ block: "nearest" });
  }
}

function show() {
  const { source, fault, pools = [], revisions = {}, hosts = [], boots = [] } = fleet;
  byId("source").textContent = source ? `serving a ${source}` : "";
  byId("fault").hidden = !fault;
  fill(byId("fault"), fault, () => [`This is not up to date: ${fault}`]);
  const names = pools.map((pool) => pool.name);
  for (const name of names) if (!views.has(name)) views.set(name, new PoolView(name));
  fill(byId("pools"), names, () => names.map((name) => views.get(name).root));
  for (const pool of pools) views.get(pool.name).show(pool, Object.hasOwn(revisions, pool.name) ? revisions[pool.name] : []);

  const identifiers = (host) => host.identifiers.join(" ");
  const listed = hosts.filter((host) => matches(host.name, host.hostname, host.pool, host.stage, host.address, host.machine, identifiers(host)));
  const ofHost = (host) => [host.name ?? "(unknown)", host.pool, host.stage, host.address, time(host.seen), host.detail ?? host.machine ?? identifiers(host)];
  table(byId("hosts"), ["Name", "Pool", "Stage", "Address", "Seen", "Details"], listed, ofHost, "None.");
  const ofBoot = (boot) => [time(boot.at), boot.step, boot.name ?? boot.address];
  table(byId("boots"), ["When", "Fetched", "Machine"], boots, ofBoot, "None yet.");
  for (const element of document.querySelectorAll("time")) element.textContent = age(element.dateTime);
}

async function poll() {
  if (!document.hidden) {
    const fetched = fetch("fleet.json", { signal: AbortSignal.timeout(15000) }).then((answer) => answer.json());
    fleet = { ...fleet, fault: null, ...(await fetched.catch(() => ({ fault: "the server does not answer" }))) };
    show();
  }
  setTimeout(poll, POLL_MS);
}

byId("filter").oninput = show;
document.onkeydown = (event) => {
  if (event.key !== "/" || event.target === byId("filter")) return;
  event.preventDefault();
  byId("filter").focus();
};
show();
setTimeout(poll, POLL_MS);
