//! Kernel arguments on a Debian-style machine: a drop-in that `update-grub` reads.

use anyhow::{Result, bail};

use crate::agent::os::Root;
use crate::ignition::Entry;
use crate::plan::declared::System;

pub(crate) const DROP_IN: &str = "/etc/default/grub.d/99-pilotlight.cfg";
pub(crate) const PROGRAM: &str = "update-grub";

const WITHOUT: &str = r#"pilotlight_without() (
  set -f
  for word in $2; do [ "$word" = "$1" ] || printf '%s ' "$word"; done
)
"#;

/// Other distributions have `/etc/default/grub` too, and read no drop-ins.
pub(crate) fn is_used(root: &Root) -> bool {
    let family = ["ID", "ID_LIKE"]
        .into_iter()
        .filter_map(|key| root.os_release(key))
        .collect::<Vec<_>>()
        .join(" ");
    [
        "/usr/sbin/update-grub",
        "/etc/default/grub.d",
        "/etc/debian_version",
    ]
    .iter()
    .any(|path| root.exists(path))
        || family
            .split(' ')
            .any(|name| name == "debian" || name == "ubuntu")
        || family.is_empty() && root.exists("/etc/default/grub")
}

/// None if there is nothing to say.
pub(crate) fn drop_in(system: &System) -> Result<Option<String>> {
    let System {
        kernel_arguments: wanted,
        unwanted_arguments: unwanted,
        ..
    } = system;
    let mut text = "# Written by pilotlight.\n".to_owned();
    text.extend((!unwanted.is_empty()).then_some(WITHOUT));
    for argument in unwanted {
        for variable in ["GRUB_CMDLINE_LINUX", "GRUB_CMDLINE_LINUX_DEFAULT"] {
            text += &format!(
                "{variable}=$(pilotlight_without {} \"${variable}\")\n",
                for_shell(argument)
            );
        }
    }
    if !wanted.is_empty() {
        let words = wanted
            .iter()
            .map(|argument| for_grub(argument))
            .collect::<Result<Vec<_>>>()?
            .join(" ");
        text += &format!(
            "GRUB_CMDLINE_LINUX=\"$GRUB_CMDLINE_LINUX \"{}\n",
            for_shell(&words)
        );
    }
    Ok((!wanted.is_empty() || !unwanted.is_empty()).then_some(text))
}

/// It quotes even a plain word, unlike `words::for_shell`: other bytes would change the drop-in on every machine.
fn for_shell(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

/// The line ends up in a script of GRUB's, which puts the quotes back around a word with a space.
fn for_grub(argument: &str) -> Result<String> {
    let word = argument.replace('"', "");
    if word.contains(['\'', '\\']) || word.contains(char::is_control) {
        bail!(
            "GRUB cannot pass on {}, which holds a `'` or a `\\`",
            Entry::KernelArgument(word)
        );
    }
    let is_plain = word
        .chars()
        .all(|c| c.is_ascii_alphanumeric() || "=.,:/_-+@%".contains(c));
    Ok(if is_plain { word } else { format!("'{word}'") })
}
