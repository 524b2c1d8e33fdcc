//! Asks before a command does what cannot be undone.

use std::io::{self, IsTerminal, Write};

use anyhow::{Result, ensure};

pub(super) fn has_terminal() -> bool {
    io::stdin().is_terminal()
}

/// Shows `action`, and fails unless the user agrees.
pub(super) fn confirm(action: &str) -> Result<()> {
    ensure!(
        has_terminal(),
        "{action}; there is no terminal to ask on, so add --yes to go ahead"
    );
    write!(io::stderr(), "warning: {action}\nGo ahead? [y/N] ")?;
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    ensure!(
        ["y", "yes"].contains(&answer.trim().to_lowercase().as_str()),
        "cancelled; nothing was changed"
    );
    Ok(())
}
