//! Tells the user which flags of a usage error have come from environment variables.
//!
//! clap names only the flag, which confuses someone who has exported a variable and typed no flag.

use std::env;
use std::ffi::OsString;

use clap::builder::StyledStr;
use clap::error::{ContextKind, ContextValue};
use clap::{Command, Error};

/// Adds a tip to `error` for each flag that it names and that a variable has set.
pub(super) fn name_variables(mut error: Error, mut program: Command) -> Error {
    if !error.use_stderr() {
        return error;
    }
    // This copies the global flags to the subcommands.
    program.build();
    let words: Vec<OsString> = env::args_os().skip(1).collect();
    let mut command = &program;
    for word in &words {
        command = command.find_subcommand(word).unwrap_or(command);
    }

    let message = error.to_string();
    let mut tips = match error.get(ContextKind::Suggested) {
        Some(ContextValue::StyledStrs(tips)) => tips.clone(),
        _ => Vec::new(),
    };
    for argument in command.get_arguments() {
        let (Some(long), Some(variable)) = (argument.get_long(), argument.get_env()) else {
            continue;
        };
        let flag = format!("--{long}");
        let is_named = message.split([' ', '\'', '\n']).any(|word| word == flag);
        if is_named && env::var_os(variable).is_some() && !is_typed(&flag, &words) {
            let variable = variable.display();
            let tip = format!("{flag} is set by the environment variable {variable}");
            tips.push(StyledStr::from(tip));
        }
    }
    if !tips.is_empty() {
        error.insert(ContextKind::Suggested, ContextValue::StyledStrs(tips));
    }
    error
}

fn is_typed(flag: &str, words: &[OsString]) -> bool {
    let mut texts = words.iter().filter_map(|word| word.to_str());
    texts.any(|word| word.split('=').next() == Some(flag))
}
