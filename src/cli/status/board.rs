//! Pools as text: once, redrawn on a terminal, or as a line for each change.

use std::collections::HashMap;
use std::io::IsTerminal;

use anyhow::Result;
use jiff::Timestamp;

use crate::cli::output::{self, age};
use crate::rollout::view::{NodeView, State};
use crate::status::pools::PoolView;

const HEADINGS: [&str; 10] = [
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
const BAR: usize = 30;

pub(super) struct Board {
    redraws: bool,
    /// How many lines are on the terminal; None before the first.
    drawn: Option<usize>,
}

impl Board {
    pub fn new(goes_on: bool) -> Self {
        let is_capable = std::io::stdout().is_terminal()
            && std::env::var_os("TERM").is_none_or(|term| term != "dumb");
        Self {
            redraws: goes_on && is_capable,
            drawn: None,
        }
    }

    pub fn show(&mut self, pools: &[PoolView], last: &[PoolView], now: Timestamp) -> Result<()> {
        let mut lines = match self.drawn {
            Some(_) if !self.redraws => news(pools, last, now),
            _ => whole(pools, now),
        };
        let mut start = String::new();
        if self.redraws {
            // A line that wraps or scrolls away could not be taken back.
            let size = rustix::termios::tcgetwinsize(std::io::stdout())
                .ok()
                .filter(|size| size.ws_row > 1 && size.ws_col > 0);
            let (rows, columns) =
                size.map_or((24, 80), |size| (size.ws_row.into(), size.ws_col.into()));
            lines.truncate(rows - 1);
            lines
                .iter_mut()
                .for_each(|line| *line = line.chars().take(columns).collect());
            start = self
                .drawn
                .map(|count| format!("\x1b[{count}F\x1b[J"))
                .unwrap_or_default();
        }
        self.drawn = Some(lines.len());
        if lines.is_empty() {
            Ok(())
        } else {
            output::result(&(start + &lines.join("\n")))
        }
    }
}

fn whole(pools: &[PoolView], now: Timestamp) -> Vec<String> {
    let row = |pool: &PoolView| {
        let [updated, updating, degraded] = [pool.updated, pool.updating, pool.degraded]
            .map(|it| if it { "True" } else { "False" }.to_owned());
        let counts = [
            pool.machine_count,
            pool.ready_machine_count,
            pool.updated_machine_count,
            pool.degraded_machine_count,
        ];
        let [all, ready, done, failed] = counts.map(|count| count.to_string());
        let config = pool.config.clone().unwrap_or_else(|| "-".to_owned());
        [
            pool.name.clone(),
            config,
            updated,
            updating,
            degraded,
            all,
            ready,
            done,
            failed,
            age(pool.created, now),
        ]
    };
    let mut lines = output::columns(HEADINGS, pools.iter().map(row));
    for pool in pools {
        let unfinished = Vec::from_iter(pool.nodes.iter().filter(|node| node.state != State::Done));
        let is_plain = match &pool.target {
            Some(target) => [
                format!("all nodes run {target}"),
                format!("{target} is served"),
            ]
            .contains(&pool.message),
            // A pool that has neither a config nor a node is not in use.
            None => pool.updated && pool.nodes.is_empty(),
        };
        if unfinished.is_empty()
            && is_plain
            && pool.record.pin.is_none()
            && pool.next_window.is_none()
            && pool.slots.is_empty()
        {
            continue;
        }
        let filled = (BAR * pool.updated_machine_count)
            .checked_div(pool.machine_count)
            .unwrap_or(BAR);
        let bar = "#".repeat(filled) + &".".repeat(BAR - filled);
        lines.extend([
            String::new(),
            format!("{} [{bar}] {}", pool.name, progress(pool)),
        ]);
        let pin = pool
            .record
            .pin
            .as_ref()
            .map(|pin| format!("  pinned to {} for {}", pin.name, age(Some(pin.since), now)));
        lines.extend(
            pin.into_iter().chain(
                pool.message
                    .split("; ")
                    .map(|clause| format!("  {}", printable(clause))),
            ),
        );
        let opening = pool
            .next_window
            .filter(|_| !pool.message.contains("the next window"));
        lines.extend(opening.map(|opening| format!("  the next window opens at {opening:.0}")));
        lines.extend(pool.slots.iter().map(|it| {
            format!(
                "  {} has held a slot for {}",
                it.name,
                age(Some(it.since), now)
            )
        }));
        let row = |node: &&NodeView| {
            let blocked_by = printable(node.blocked_by.as_deref().unwrap_or("-"));
            [
                node.name.clone(),
                node.state.to_string(),
                age(node.since, now),
                blocked_by,
            ]
        };
        let table = output::columns(
            ["NODE", "STEP", "FOR", "BLOCKED BY"],
            unfinished.iter().map(row),
        );
        lines.extend(
            table
                .iter()
                .filter(|_| !unfinished.is_empty())
                .map(|line| format!("  {line}")),
        );
    }
    lines
}

fn news(pools: &[PoolView], last: &[PoolView], now: Timestamp) -> Vec<String> {
    let mut lines = Vec::new();
    for pool in pools {
        let before = last.iter().find(|before| before.name == pool.name);
        let known: HashMap<&str, &NodeView> = before
            .iter()
            .flat_map(|it| &it.nodes)
            .map(|node| (&*node.name, node))
            .collect();
        for node in pool
            .nodes
            .iter()
            .filter(|node| node.state != State::Waiting)
        {
            if known.get(&*node.name).is_none_or(|known| {
                (known.state, &known.blocked_by) != (node.state, &node.blocked_by)
            }) {
                let why = node
                    .blocked_by
                    .as_ref()
                    .map(|why| format!(": {}", printable(why)))
                    .unwrap_or_default();
                lines.push(format!(
                    "{now:.0} {}: node {} is {}{why}",
                    pool.name, node.name, node.state
                ));
            }
        }
        if before.is_none_or(|before| {
            (progress(before), &before.message) != (progress(pool), &pool.message)
        }) {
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

/// A node's reason is what a program on that node has printed.
fn printable(text: &str) -> String {
    text.replace(char::is_control, " ")
}
