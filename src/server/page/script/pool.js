// One pool: its progress, a grid of its nodes, and the nodes that hold it up.

const NODE_STATES = ["done", "draining", "applying", "rebooting", "proving", "pending", "failed", "unavailable", "maintenance", "held", "silent", "waiting"];
const MAX_NODE_ROWS = 12;
const MAX_LARGE_CELLS = 400;

// A node is also found by what is known of its Host, such as a MAC address.
function nodeMatches(node) {
  if (matchesFilter(node.name, node.zone, stateName(node.state), node.blockedBy)) return true;
  const host = hostsByName.get(node.name);
  return host !== undefined && hostMatches(host);
}

// The data leaves out the revision of a node that runs its pool's target.
function revisionOf(node, pool) {
  const reported = node.revision ?? hostsByName.get(node.name)?.revision;
  return reported ?? (node.state === "done" ? pool.target : null);
}

class PoolView {
  constructor(name) {
    this.root = byId("pool").content.firstElementChild.cloneNode(true);
    this.name = name;
    this.cells = [];
    this.selected = null;
    // After a click or a key, the pointer no longer moves the selection.
    this.holdsSelection = false;
    this.part("h2").textContent = name;
    this.part(".bar").ariaLabel = `Progress of ${name}`;
    this.grid = this.part(".zones");
    this.grid.ariaLabel = `Nodes of ${name}`;
    this.grid.onkeydown = (event) => this.handleKey(event);
    this.grid.onfocus = () => this.select(this.selected ?? this.matchingCells()[0]);
    this.grid.onpointerover = ({ target }) => {
      if (target.node && !this.holdsSelection) this.select(target);
    };
    this.grid.onclick = ({ target }) => {
      if (target.node) this.hold(target);
    };
  }

  part(selector) {
    return this.root.querySelector(selector);
  }

  show(pool, revisions) {
    this.pool = pool;
    fill(this.part(".state"), pool.state, () => [badge(pool.state)]);
    fillText(this.part(".target"), pool.target ?? "");
    fillText(this.part(".count"), `${pool.updatedMachineCount} of ${pool.machineCount} done`);
    this.showMessage();
    this.showCounts();
    this.showGrid();
    this.showNodeTable();
    this.showSupply();
    this.showRevisions(revisions);
  }

  showMessage() {
    const { message, nextWindow, slots = [] } = this.pool;
    const clauses = [message];
    if (nextWindow && !message.includes("the next window")) clauses.push(`the next window opens at ${nextWindow}`);
    for (const holder of slots) clauses.push(`${holder.name} has a slot`);
    fillText(this.part(".message"), clauses.join("; "));
  }

  showCounts() {
    const { nodes, updatedMachineCount } = this.pool;
    const counts = [];
    for (const state of NODE_STATES) {
      const count = nodes.filter((node) => node.state === state).length;
      if (count > 0) counts.push({ state, count });
    }
    const bar = this.part(".bar");
    bar.ariaValueMax = nodes.length;
    bar.ariaValueNow = updatedMachineCount;
    fill(bar, counts, () => counts.map(({ state, count }) => {
      const part = make("span", state);
      part.style.flex = `${count} 0 3px`;
      return part;
    }));
    const legendItem = ({ state, count }) => make("li", "", make("i", state), `${count} ${stateName(state)}`);
    fill(this.part(".legend"), counts, () => counts.map(legendItem));
  }

  // A node keeps its cell, so that a rollout is seen to move through the grid.
  showGrid() {
    const nodes = [...this.pool.nodes];
    nodes.sort((a, b) => compareNames(a.zone ?? "", b.zone ?? "") || compareNames(a.name, b.name));
    this.grid.hidden = nodes.length === 0;
    this.grid.classList.toggle("many", nodes.length > MAX_LARGE_CELLS);
    fill(this.grid, nodes.map((node) => [node.zone, node.name]), () => this.makeZones(nodes));
    const selectedName = this.selected?.node.name;
    nodes.forEach((node, index) => {
      const cell = this.cells[index];
      cell.node = node;
      cell.isMatch = nodeMatches(node);
      const className = cell.isMatch ? node.state : `${node.state} dim`;
      if (cell.className === className) return;
      cell.className = className;
      cell.ariaLabel = `${node.name}, ${stateName(node.state)}`;
    });
    if (this.selected) this.select(this.matchingCells().find((cell) => cell.node.name === selectedName));
  }

  makeZones(nodes) {
    const zones = new Map();
    this.cells = [];
    for (const node of nodes) {
      const zoneName = node.zone ?? "no zone";
      if (!zones.has(zoneName)) {
        const zone = make("div", "zone", make("span", "", zoneName));
        zone.role = "group";
        zone.ariaLabel = zoneName;
        zones.set(zoneName, zone);
      }
      const cell = make("i");
      cell.role = "option";
      cell.id = `${this.name}/${this.cells.length}`;
      zones.get(zoneName).append(cell);
      this.cells.push(cell);
    }
    return zones.values();
  }

  // With no filter, the table has the nodes that are busy or blocked.
  showNodeTable() {
    const isListed = (node) => (wantedText() ? nodeMatches(node) : !["done", "waiting"].includes(node.state));
    fillTable(this.part(".blocking"), {
      headings: ["Node", "Zone", "Step", "For", "Blocked by"],
      items: this.pool.nodes.filter(isListed),
      cells: (node) => [machineLink(node.name), node.zone, stateName(node.state), time(node.since), node.blockedBy],
      limit: MAX_NODE_ROWS,
    });
  }

  showSupply() {
    const { machineSets = [], spares = [], parked = [] } = this.pool;
    fillTable(this.part(".sets"), {
      headings: ["Machine set", "Desired", "Hosts", "Ready", "Problem"],
      items: machineSets.filter((set) => matchesFilter(set.name, set.message)),
      cells: (set) => [set.name, set.desired, set.hosts, set.ready, set.message],
    });
    const parkedNames = parked.length ? `: ${parked.map((host) => host.name).join(", ")}` : "";
    const line = this.part(".supply");
    line.hidden = machineSets.length + spares.length + parked.length === 0;
    fillText(line, `${spares.length} spare, ${parked.length} parked${parkedNames}`);
  }

  showRevisions(revisions) {
    const { target, pin, proven, failure } = this.pool;
    const namesByMark = { target, pinned: pin?.name, proven, failed: failure?.name };
    const makeItem = ({ name, since, changes }) => {
      const marks = Object.keys(namesByMark).filter((mark) => namesByMark[mark] === name).join(", ");
      const list = make("ul", "", ...(changes ?? []).map((change) => make("li", "", change)));
      return make("li", "", make("code", "", name), " ", time(since), marks ? ` (${marks})` : null, list);
    };
    fill(this.part(".revisions"), [revisions, namesByMark], () => revisions.map(makeItem).reverse());
  }

  matchingCells() {
    return this.cells.filter((cell) => cell.isMatch);
  }

  select(cell) {
    if (this.selected !== cell) {
      this.selected?.removeAttribute("aria-selected");
      this.selected = cell;
      cell?.setAttribute("aria-selected", "true");
      this.grid.setAttribute("aria-activedescendant", cell?.id ?? "");
    }
    const detail = this.part(".detail");
    if (!cell) {
      this.holdsSelection = false;
      fillText(detail, "");
      return;
    }
    const { name, state, blockedBy } = cell.node;
    const revision = revisionOf(cell.node, this.pool);
    const text = [stateName(state), revision && `runs ${revision}`, blockedBy].filter(Boolean).join(" · ");
    fill(detail, [name, text, place.filter], () => [machineLink(name), `: ${text}`]);
  }

  hold(cell) {
    this.select(cell);
    this.holdsSelection = true;
    this.grid.focus({ preventScroll: true });
    cell.scrollIntoView({ block: "nearest" });
  }

  // The keys move through the nodes that match the filter.
  handleKey(event) {
    const cells = this.matchingCells();
    const index = cells.indexOf(this.selected);
    if (index < 0) return;
    if (event.key === "Enter") location.hash = addressOf({ machine: this.selected.node.name });
    if (event.key === "Escape") this.holdsSelection = false;
    const step = this.stepFor(event.key, cells);
    if (step === 0) return;
    event.preventDefault();
    this.hold(cells[Math.min(Math.max(index + step, 0), cells.length - 1)]);
  }

  stepFor(key, cells) {
    const isInRow = (cell) => cell.parentNode === this.selected.parentNode && cell.offsetTop === this.selected.offsetTop;
    switch (key) {
      case "ArrowLeft": return -1;
      case "ArrowRight": return 1;
      case "ArrowUp": return -cells.filter(isInRow).length;
      case "ArrowDown": return cells.filter(isInRow).length;
      case "Home": return -cells.length;
      case "End": return cells.length;
      default: return 0;
    }
  }
}
