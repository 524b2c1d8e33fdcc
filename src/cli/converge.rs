//! `pilotlight converge`.

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::error::ErrorKind;
use tracing_subscriber::filter::LevelFilter;

use super::{logging, output, pointer, runtime};
use crate::agent::standalone::{
    self, Choice, Credential, Origin, Outcome, Server, Settings, Source,
};
use crate::api::Dialect;
use crate::sys::shutdown;
use crate::tls::pem;

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  pilotlight converge manifests/ --pool worker --dry-run\n  \
    pilotlight converge https://boot.example.com:22623 --pool worker --ca ca.crt --watch --reboot"
)]
pub(super) struct Arguments {
    /// Manifest files and folders, or the URL of a pilotlight server
    #[arg(required = true, value_name = "PATH|URL")]
    sources: Vec<PathBuf>,

    /// The machine's pool [default: the one that it is in already, else the one that the manifests are for]
    #[arg(long)]
    pool: Option<String>,

    /// The Host that the machine is [default: the one that it is already]
    #[arg(long, value_name = "NAME", value_parser = pointer::object_name)]
    host: Option<String>,

    /// Undo the part of the Host that the machine has been
    #[arg(long, conflicts_with = "host")]
    no_host: bool,

    /// The machine's root. One with no running systemd is only written to
    #[arg(long, value_name = "DIR", default_value = "/")]
    root: PathBuf,

    /// The CA of the server's certificate, unless this machine trusts it already
    #[arg(long, value_name = "FILE")]
    ca: Option<PathBuf>,

    /// A token from `pilotlight token`, for a pool that needs one
    #[arg(long, env = "PILOTLIGHT_TOKEN", hide_env_values = true)]
    token: Option<String>,

    /// A file that holds one, and in which it is renewed. It goes before --token
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,

    /// Print the steps, and change nothing
    #[arg(long, conflicts_with = "watch")]
    dry_run: bool,

    /// Move the machine to another pool without asking
    #[arg(short, long)]
    yes: bool,

    /// Keep running: follow the source, and guard against drift
    #[arg(long)]
    watch: bool,

    /// Reboot if a change needs it and the pool's strategy allows it
    #[arg(long)]
    reboot: bool,

    #[arg(short, long, value_enum, default_value_t = logging::Format::Text)]
    output: logging::Format,

    /// The dialect to read [default: that of the manifests]
    #[arg(long, value_enum)]
    api: Option<Dialect>,
}

pub(super) fn run(arguments: Arguments) -> Result<()> {
    let wrong = |message: &str| -> ! {
        clap::Error::raw(ErrorKind::ArgumentConflict, format!("{message}\n")).exit()
    };
    let is_url = |text: &&str| {
        ["http://", "https://"]
            .iter()
            .any(|scheme| text.to_lowercase().starts_with(scheme))
    };
    let origin = match arguments
        .sources
        .iter()
        .find_map(|source| source.to_str().filter(is_url))
    {
        Some(_) if arguments.sources.len() > 1 => wrong("give one URL, or else files and folders"),
        Some(url) => {
            let authorities = arguments
                .ca
                .as_deref()
                .map(pem::authorities)
                .transpose()?
                .map(|all| all.concat());
            let token = pointer::checked_token(arguments.token.as_deref())?.map(str::to_owned);
            let credential = arguments
                .token_file
                .map_or(Credential::Token(token), Credential::File);
            Origin::Server(Server::new(url, authorities.as_deref(), credential).into())
        }
        None if arguments.ca.is_some() => wrong("--ca goes with a URL"),
        None if arguments.watch && arguments.sources.iter().any(|path| path.as_os_str() == "-") => {
            wrong("standard input cannot be watched")
        }
        None => Origin::Manifests {
            paths: arguments.sources,
            dialect: arguments.api,
        },
    };
    let host = Some(arguments.host).filter(|host| host.is_some() || arguments.no_host);
    let needs_no_answer = arguments.yes || arguments.dry_run;
    let ask = move |action: &str| {
        if needs_no_answer {
            Ok(())
        } else {
            confirm(action)
        }
    };
    let mut source = Source::new(
        origin,
        Choice {
            pool: arguments.pool,
            host,
        },
        Box::new(ask),
    );
    let settings = Settings {
        root: arguments.root,
        is_dry_run: arguments.dry_run,
        may_reboot: arguments.reboot,
    };
    if arguments.watch {
        source.confirm_pool_now(&settings.root)?;
        return runtime::run_lightly(arguments.output, standalone::watch(source, &settings));
    }
    shutdown::ignore_hangups();
    let remark = |remark: &str| output::note(format_args!("note: {remark}"));
    standalone::once(
        &mut source,
        &settings,
        |outcome| print(outcome, arguments.output, remark),
        remark,
    )?;
    if settings.is_dry_run {
        remark("this was a dry run, and nothing has been changed");
    }
    Ok(())
}

/// Says what is about to happen, and fails unless the user agrees on a terminal.
fn confirm(action: &str) -> Result<()> {
    ensure!(
        io::stdin().is_terminal(),
        "{action}; there is no terminal to ask on, so add --yes to go ahead"
    );
    write!(io::stderr(), "warning: {action}\nGo ahead? [y/N] ")?;
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    ensure!(
        ["y", "yes"].contains(&answer.trim().to_lowercase().as_str()),
        "the machine stays as it is"
    );
    Ok(())
}

pub(super) fn first_boot(root: PathBuf) -> Result<()> {
    let _log = logging::start(logging::Format::Text, LevelFilter::INFO);
    standalone::first_boot(&Settings {
        root,
        is_dry_run: false,
        may_reboot: true,
    })
}

fn print(outcome: &Outcome, format: logging::Format, remark: impl Fn(&str)) -> Result<()> {
    if format == logging::Format::Json {
        return output::result(&serde_json::to_string_pretty(outcome)?);
    }
    output::result(
        &[outcome.steps.as_slice(), &[outcome.summary()]]
            .concat()
            .join("\n"),
    )?;
    outcome.notes.iter().for_each(|note| remark(note));
    Ok(())
}
