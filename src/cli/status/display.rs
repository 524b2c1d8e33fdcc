//! Shows pools as text. With `--watch`, it redraws them on a terminal, and elsewhere prints a line
//! for each change.

use std::collections::{BTreeMap, HashMap};
use std::io::IsTerminal;

use anyhow::Result;
use jiff::Timestamp;

use crate::cli::fitted_table::{fitted_table, wrapped};
use crate::cli::listing::{fold_alike, name_and_others, short_revision};
use crate::cli::output::{self, age, printable};
use crate::rollout::view::{NodeView, State, Versions};
use crate::status::pools::PoolView;

const HEADINGS: [&str; 6] = ["NAME", "STATE", "REVISION", "DONE", "FAILED", "AGE"];
/// These are the columns of OpenShift's pools.
const WIDE_HEADINGS: [&str; 10] = [
    "NAME",
    "CONFIG",
    "UPDATED",
    "UPDATING",
    "DEGRADED",
    "MACHINECOUNT",
    "READYMACHINECOUNT",
    "UPDATEDMACHINECOUNT",
    "DEGRADEDMACHINECOUNT",
    "AGE",
];
const NODE_HEADINGS: [&str; 4] = ["NODE", "STEP", "FOR", "BLOCKED BY"];
const BAR_WIDTH: usize = 30;
const MAX_NAMED: usize = 3;

pub(super) struct Display {
    /// Set when the user has asked about certain machines.
    pub lists_done_nodes: bool,
    is_wide: bool,
    redraws: bool,
    /// How many lines were printed last time. None before the first time.
    printed_lines: Option<usize>,
}

impl Display {
    pub fn new(is_watching: bool, is_wide: bool) -> Self {
        let is_dumb = std::env::var_os("TERM").is_some_and(|term| term == "dumb");
        Self {
            lists_done_nodes: false,
            is_wide,
            redraws: is_watching && std::io::stdout().is_terminal() && !is_dumb,
            printed_lines: None,
        }
    }

    pub fn show(
        &mut self,
        pools: &[PoolView],
        previous: &[PoolView],
        now: Timestamp,
    ) -> Result<()> {
        let mut lines = if self.redraws || self.printed_lines.is_none() {
            self.overview(pools, now)
        } else {
            changes(pools, previous, now)
        };
        let mut erase = String::new();
        if self.redraws {
            fit_to_terminal(&mut lines);
            if let Some(count) = self.printed_lines {
                // These codes move the cursor up by that many lines, and clear the rest of the screen.
                erase = format!("\x1b[{count}F\x1b[J");
            }
        }
        self.printed_lines = Some(lines.len());
        if lines.is_empty() {
            return Ok(());
        }
        output::result(&(erase + &lines.join("\n")))
    }

    /// Returns the table of all pools, and then the details of each pool that is not at rest.
    fn overview(&self, pools: &[PoolView], now: Timestamp) -> Vec<String> {
        let mut lines = if self.is_wide {
            let rows = pools.iter().map(|pool| wide_pool_row(pool, now));
            output::table_lines(WIDE_HEADINGS, rows)
        } else {
            fitted_table(0, HEADINGS, pools.iter().map(|pool| pool_row(pool, now)))
        };
        for pool in pools {
            if self.lists_done_nodes || !is_at_rest(pool) {
                lines.push(String::new());
                lines.extend(pool_details(pool, now));
                lines.extend(self.node_table(pool, now));
            }
        }
        lines.extend(version_table(pools, self.is_wide));
        lines.extend(supply_tables(pools));
        // A row or a sentence may take several lines.
        lines.join("\n").lines().map(str::to_owned).collect()
    }

    /// Unless the table is wide, many nodes that are at one step for one reason take one line.
    fn node_table(&self, pool: &PoolView, now: Timestamp) -> Vec<String> {
        let mut nodes = Vec::from_iter(&pool.nodes);
        nodes.retain(|node| self.lists_done_nodes || node.state != State::Done);
        if nodes.is_empty() {
            return Vec::new();
        }
        let nodes = if self.is_wide {
            nodes.into_iter().map(|node| (node, 0)).collect()
        } else {
            fold_alike(nodes, |node| {
                // A reason may name its node, as in the command that it suggests.
                let reason = node.blocked_by.as_deref().unwrap_or_default();
                (node.state.to_string(), reason.replace(&node.name, ""))
            })
        };
        let rows = nodes
            .iter()
            .map(|(node, others)| node_row(node, *others, now));
        if !self.is_wide {
            return fitted_table(2, NODE_HEADINGS, rows);
        }
        let lines = output::table_lines(NODE_HEADINGS, rows);
        lines.iter().map(|line| format!("  {line}")).collect()
    }
}

/// Cuts off what would wrap or scroll away, since that could not be erased again.
fn fit_to_terminal(lines: &mut Vec<String>) {
    let (rows, columns) = match rustix::termios::tcgetwinsize(std::io::stdout()) {
        Ok(size) if size.ws_row > 1 && size.ws_col > 0 => (size.ws_row.into(), size.ws_col.into()),
        _ => (24, 80),
    };
    lines.truncate(rows - 1);
    for line in lines {
        *line = line.chars().take(columns).collect();
    }
}

/// Returns the sets of Machines, and then each pool's spare and parked Hosts.
fn supply_tables(pools: &[PoolView]) -> Vec<String> {
    let mut sets = Vec::new();
    let mut hosts = Vec::new();
    let mut notes = Vec::new();
    for PoolView { name, supply, .. } in pools {
        for set in &supply.machine_sets {
            sets.push([
                set.name.clone(),
                name.clone(),
                set.desired
                    .map_or("-".to_owned(), |count| count.to_string()),
                set.hosts.to_string(),
                set.ready.to_string(),
            ]);
            let message = set.message.as_deref();
            notes.extend(message.map(|message| format!("{}: {}", set.name, printable(message))));
        }
        if !supply.is_empty() {
            let parked = Vec::from_iter(supply.parked.iter().map(|host| host.name.as_str()));
            let spares = Vec::from_iter(supply.spares.iter().map(String::as_str));
            hosts.push([
                name.clone(),
                count_and_name(&spares),
                count_and_name(&parked),
            ]);
        }
        for host in &supply.parked {
            notes.push(format!(
                "{} is parked: {}",
                host.name,
                printable(&host.reason)
            ));
        }
    }
    let mut lines = Vec::new();
    if !sets.is_empty() {
        let headings = ["MACHINESET", "POOL", "DESIRED", "HOSTS", "READY"];
        lines.push(String::new());
        lines.extend(fitted_table(0, headings, sets.into_iter()));
    }
    if !hosts.is_empty() {
        lines.push(String::new());
        lines.extend(fitted_table(
            0,
            ["POOL", "SPARES", "PARKED"],
            hosts.into_iter(),
        ));
    }
    lines.extend(notes.iter().map(|note| wrapped(0, note)));
    lines
}

fn count_and_name(names: &[&str]) -> String {
    match names.len() {
        0 => "0".to_owned(),
        count if count > MAX_NAMED => format!("{count} ({}, …)", names[..MAX_NAMED].join(", ")),
        count => format!("{count} ({})", names.join(", ")),
    }
}

/// Returns a row for each OS and kubelet that machines run. A wide table names all the machines.
fn version_table(pools: &[PoolView], is_wide: bool) -> Vec<String> {
    let mut groups: BTreeMap<[&str; 3], Vec<&str>> = BTreeMap::new();
    for pool in pools {
        for node in &pool.nodes {
            let Versions { os, kubelet } = &node.versions;
            if os.is_some() || kubelet.is_some() {
                let [os, kubelet] = [os, kubelet].map(|text| text.as_deref().unwrap_or("-"));
                let group = groups.entry([&pool.name, os, kubelet]).or_default();
                group.push(&node.name);
            }
        }
    }
    if groups.is_empty() {
        return Vec::new();
    }
    let rows = groups.into_iter().map(|([pool, os, kubelet], mut names)| {
        names.sort_unstable();
        let mut machines = names.join(", ");
        if !is_wide && names.len() > MAX_NAMED {
            machines = name_and_others(names[0], names.len() - 1);
        }
        [pool.to_owned(), printable(os), printable(kubelet), machines]
    });
    let headings = ["POOL", "OS", "KUBELET", "MACHINES"];
    let table = if is_wide {
        output::table_lines(headings, rows)
    } else {
        fitted_table(0, headings, rows)
    };
    [vec![String::new()], table].concat()
}

fn pool_row(pool: &PoolView, now: Timestamp) -> [String; 6] {
    [
        pool.name.clone(),
        pool.state().to_string(),
        pool.target
            .as_deref()
            .map_or("-".to_owned(), short_revision),
        format!("{}/{}", pool.updated_machine_count, pool.machine_count),
        pool.degraded_machine_count.to_string(),
        age(pool.created, now),
    ]
}

fn wide_pool_row(pool: &PoolView, now: Timestamp) -> [String; 10] {
    let condition = |is_true: bool| if is_true { "True" } else { "False" }.to_owned();
    [
        pool.name.clone(),
        pool.config.as_deref().unwrap_or("-").to_owned(),
        condition(pool.updated),
        condition(pool.updating),
        condition(pool.degraded),
        pool.machine_count.to_string(),
        pool.ready_machine_count.to_string(),
        pool.updated_machine_count.to_string(),
        pool.degraded_machine_count.to_string(),
        age(pool.created, now),
    ]
}

/// Returns true if the pool's row in the table says all that there is to say.
fn is_at_rest(pool: &PoolView) -> bool {
    pool.has_routine_message()
        && pool.nodes.iter().all(|node| node.state == State::Done)
        && pool.record.pin.is_none()
        && pool.next_window.is_none()
        && pool.slots.is_empty()
}

fn pool_details(pool: &PoolView, now: Timestamp) -> Vec<String> {
    let filled = (BAR_WIDTH * pool.updated_machine_count)
        .checked_div(pool.machine_count)
        .unwrap_or(BAR_WIDTH);
    let bar = "#".repeat(filled) + &".".repeat(BAR_WIDTH - filled);
    let mut clauses = Vec::from_iter(pool.message.split("; ").map(printable));
    if let Some(pin) = &pool.record.pin {
        // The controller's message has the pin too, but without its age, and only after a moment.
        let description = printable(&pin.to_string());
        clauses.retain(|clause| *clause != description);
        let pin_age = age(Some(pin.since), now);
        clauses.insert(0, format!("{description} (for {pin_age} so far)"));
    }
    if let Some(opening) = pool.next_window
        && !pool.message.contains("the next window")
    {
        clauses.push(format!("the next window opens at {opening:.0}"));
    }
    for holder in &pool.slots {
        clauses.push(format!(
            "{} has had a slot for {}",
            holder.name,
            age(Some(holder.since), now)
        ));
    }
    let heading = format!("{} [{bar}] {}", pool.name, progress(pool));
    let mut lines = vec![wrapped(0, &heading)];
    lines.extend(clauses.iter().map(|clause| wrapped(2, clause)));
    lines
}

fn node_row(node: &NodeView, others: usize, now: Timestamp) -> [String; 4] {
    let blocked_by = printable(node.blocked_by.as_deref().unwrap_or("-"));
    [
        name_and_others(&node.name, others),
        node.state.to_string(),
        age(node.since, now),
        blocked_by,
    ]
}

/// Returns a line for each node and each pool that has changed since `previous`.
fn changes(pools: &[PoolView], previous: &[PoolView], now: Timestamp) -> Vec<String> {
    let mut lines = Vec::new();
    for pool in pools {
        let before = previous.iter().find(|before| before.name == pool.name);
        let nodes_before = before.iter().flat_map(|before| &before.nodes);
        let nodes_before: HashMap<&str, &NodeView> = nodes_before
            .map(|node| (node.name.as_str(), node))
            .collect();
        for node in &pool.nodes {
            let is_unchanged = nodes_before.get(node.name.as_str()).is_some_and(|before| {
                before.state == node.state && before.blocked_by == node.blocked_by
            });
            if is_unchanged || node.state == State::Waiting {
                continue;
            }
            let mut line = format!(
                "{now:.0} {}: node {} is {}",
                pool.name, node.name, node.state
            );
            if let Some(reason) = &node.blocked_by {
                line += &format!(": {}", printable(reason));
            }
            lines.push(line);
        }
        let is_unchanged = before.is_some_and(|before| {
            progress(before) == progress(pool) && before.message == pool.message
        });
        if !is_unchanged {
            lines.push(format!(
                "{now:.0} {}: {}; {}",
                pool.name,
                progress(pool),
                printable(&pool.message)
            ));
        }
    }
    lines
}

fn progress(pool: &PoolView) -> String {
    format!(
        "{} of {} nodes are done",
        pool.updated_machine_count, pool.machine_count
    )
}
