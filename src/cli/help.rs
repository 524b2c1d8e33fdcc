//! The top-level `--help`, which lists the commands in groups by task.

use clap::Command;
use clap::builder::StyledStr;

const GROUPS: [(&str, &[&str]); 7] = [
    ("Get started", &["demo", "init", "assets", "serve"]),
    (
        "Write and review configs",
        &["check", "plan", "explain", "render", "convert"],
    ),
    (
        "Boot and manage machines",
        &["hosts", "dnsmasq", "pointer", "token", "converge"],
    ),
    (
        "Follow and steer rollouts",
        &[
            "status", "doctor", "pause", "resume", "reboot", "history", "undo", "retry",
        ],
    ),
    (
        "Run in a Kubernetes cluster",
        &["install", "crds", "controller", "agent"],
    ),
    ("Other commands", &["completions", "man", "version"]),
    (
        "Stand in for OpenShift's machine-config-server",
        &["start", "bootstrap"],
    ),
];

/// Returns the command with a help text in groups, since clap lists all subcommands under one heading.
pub(super) fn with_groups(command: Command) -> Command {
    let heading = *command.get_styles().get_header();
    let mut template = "{about}\n\n{usage-heading} {usage}\n\n".to_owned();
    for (title, names) in GROUPS {
        let list = list_commands(&command, names);
        template += &format!("{heading}{title}:{heading:#}\n{}\n", list.ansi());
    }
    template += &format!("{heading}Options:{heading:#}\n{{options}}{{after-help}}");
    command.help_template(template)
}

fn list_commands(command: &Command, names: &[&str]) -> StyledStr {
    let members = names
        .iter()
        .filter_map(|name| command.find_subcommand(name));
    let members = members
        .enumerate()
        .map(|(position, member)| member.clone().display_order(position));
    Command::new("group")
        .subcommands(members)
        .disable_help_subcommand(true)
        .help_template("{subcommands}")
        .render_help()
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;
    use crate::cli::Arguments;

    fn visible(command: &Command) -> impl Iterator<Item = &Command> {
        let all = command.get_subcommands();
        all.filter(|command| !command.is_hide_set())
    }

    #[test]
    fn each_command_is_in_one_group() {
        let command = Arguments::command();
        let mut all = Vec::from_iter(visible(&command).map(Command::get_name));
        let mut grouped = GROUPS.map(|(_, names)| names).concat();
        all.sort_unstable();
        grouped.sort_unstable();
        assert_eq!(grouped, all);
    }

    #[test]
    fn each_command_has_an_example() {
        let root = Arguments::command();
        let mut commands = Vec::from_iter(visible(&root));
        let mut without_example = Vec::new();
        while let Some(command) = commands.pop() {
            let text = command.get_after_help().map(ToString::to_string);
            if !text.is_some_and(|text| text.contains("Example")) {
                without_example.push(command.get_name());
            }
            commands.extend(visible(command));
        }
        assert_eq!(without_example, [""; 0]);
    }
}
