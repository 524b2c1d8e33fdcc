//! `pilotlight converge`, which brings a machine with no cluster to its config, and the hidden
//! `first-boot`.

use std::path::PathBuf;

use anyhow::Result;
use tracing_subscriber::filter::LevelFilter;

use super::confirm::confirm;
use super::files_dir::FilesDir;
use super::output::Format;
use super::{logging, output, runtime, values};
use crate::agent::standalone::{
    self, Credential, IdentityFlags, Origin, Outcome, SecretsFlags, Server, Settings, Source,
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
    /// Manifest files and directories, or the URL of a pilotlight server
    #[arg(required_unless_present = "dir", value_name = "PATH|URL")]
    sources: Vec<PathBuf>,

    /// A directory of manifests, in place of PATH. $PILOTLIGHT_DIR is not read, since this command changes the machine
    #[arg(long, value_name = "DIR", conflicts_with = "sources")]
    dir: Option<PathBuf>,

    /// The machine's pool [default: its current pool, otherwise the pool that the manifests are for]
    #[arg(long)]
    pool: Option<String>,

    /// The name of the machine's Host [default: its current Host]
    #[arg(long, value_name = "NAME", value_parser = values::object_name)]
    host: Option<String>,

    /// Remove the overlay of the machine's current Host
    #[arg(long, conflicts_with = "host")]
    no_host: bool,

    /// The machine's root directory. If systemd is not running there, files are only written
    #[arg(long, value_name = "DIR", default_value = "/")]
    root: PathBuf,

    /// The CA of the server's certificate, unless this machine trusts it already
    #[arg(long, value_name = "FILE")]
    ca: Option<PathBuf>,

    /// A token from `pilotlight token`, for a pool that needs one
    #[arg(long, env = "PILOTLIGHT_TOKEN", hide_env_values = true)]
    token: Option<String>,

    /// A file with the token; renewed tokens are written back to it. Overrides --token
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,

    /// Print the steps, and change nothing
    #[arg(long, conflicts_with = "watch")]
    dry_run: bool,

    /// Move the machine to another pool without asking
    #[arg(short, long)]
    yes: bool,

    /// Keep running: apply changes from the source, and watch for drift
    #[arg(long)]
    watch: bool,

    /// Reboot if a change needs it and the pool's strategy allows it
    #[arg(long)]
    reboot: bool,

    /// The output format
    #[arg(short, long, value_enum, default_value_t = Format::Text)]
    output: Format,

    #[command(flatten)]
    files: FilesDir,

    /// With PATH, the directory that has the file NAME/KEY for each secret:NAME/KEY in a config
    #[arg(long, value_name = "DIR", env = "PILOTLIGHT_SECRETS_DIR")]
    secrets_dir: Option<PathBuf>,

    /// The API dialect to read [default: detected from the manifests]
    #[arg(long, value_enum)]
    api: Option<Dialect>,
}

pub(super) fn run(mut arguments: Arguments) -> Result<()> {
    arguments.sources.extend(arguments.dir.take());
    let origin = origin(&arguments)?;
    // The outer None keeps the Host that the machine is. The inner None makes it no Host.
    let host = if arguments.no_host {
        Some(None)
    } else {
        arguments.host.map(Some)
    };
    let choice = IdentityFlags {
        pool: arguments.pool,
        host,
    };
    let skips_questions = arguments.yes || arguments.dry_run;
    let ask = move |action: &str| {
        if skips_questions {
            Ok(())
        } else {
            confirm(action)
        }
    };
    let secrets = SecretsFlags {
        directory: arguments.secrets_dir,
        is_dry_run: arguments.dry_run,
    };
    let mut source = Source::new(origin, choice, secrets, Box::new(ask));
    let settings = Settings {
        root: arguments.root,
        is_dry_run: arguments.dry_run,
        may_reboot: arguments.reboot,
    };
    if arguments.watch {
        source.confirm_pool_now(&settings.root)?;
        return runtime::run_agent(arguments.output, standalone::watch(source, &settings));
    }
    shutdown::ignore_hangups();
    standalone::once(
        &mut source,
        &settings,
        |outcome| print_outcome(outcome, arguments.output),
        print_note,
    )?;
    if settings.is_dry_run {
        print_note("this was a dry run, and nothing has been changed");
    }
    Ok(())
}

/// Works out from the arguments whether the config comes from a server or from manifests.
fn origin(arguments: &Arguments) -> Result<Origin> {
    let url = arguments
        .sources
        .iter()
        .filter_map(|source| source.to_str())
        .find(|source| is_url(source));
    let Some(url) = url else {
        if arguments.ca.is_some() {
            output::exit_with_usage_error("--ca can be used only with a URL");
        }
        let reads_stdin = arguments.sources.iter().any(|path| path.as_os_str() == "-");
        if arguments.watch && reads_stdin {
            output::exit_with_usage_error("standard input cannot be watched");
        }
        return Ok(Origin::Manifests {
            paths: arguments.sources.clone(),
            files_dir: arguments.files.path().map(PathBuf::from),
            dialect: arguments.api,
        });
    };
    if arguments.sources.len() > 1 {
        output::exit_with_usage_error("give either one URL, or files and directories");
    }
    let ca_certs = match &arguments.ca {
        Some(path) => Some(pem::read_ca_certs(path)?.concat()),
        None => None,
    };
    let token = values::checked_token(arguments.token.as_deref())?;
    let credential = match &arguments.token_file {
        Some(path) => Credential::File(path.clone()),
        None => Credential::Token(token.map(str::to_owned)),
    };
    Ok(Origin::Server(
        Server::new(url, ca_certs.as_deref(), credential).into(),
    ))
}

fn is_url(text: &str) -> bool {
    let text = text.to_lowercase();
    text.starts_with("http://") || text.starts_with("https://")
}

pub(super) fn first_boot(root: PathBuf) -> Result<()> {
    let _log = logging::start(Format::Text, LevelFilter::INFO);
    standalone::first_boot(&Settings {
        root,
        is_dry_run: false,
        may_reboot: true,
    })
}

fn print_outcome(outcome: &Outcome, format: Format) -> Result<()> {
    if format == Format::Json {
        return output::json(outcome);
    }
    let mut lines = outcome.steps.clone();
    lines.push(outcome.summary());
    output::result(&lines.join("\n"))?;
    for note in &outcome.notes {
        print_note(note);
    }
    Ok(())
}

fn print_note(note: &str) {
    output::note(format_args!("note: {note}"));
}
