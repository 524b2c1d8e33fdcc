//! Reads a kubeconfig as kubectl would, and rejects what would make kube's client panic.

use std::path::Path;

use anyhow::{Error, Result, anyhow, ensure};
use kube::Config;
use kube::config::{AuthInfo, KubeConfigOptions, Kubeconfig, KubeconfigError};
use secrecy::ExposeSecret;

use crate::sys::disk::io_error_text;

/// Loads the kubeconfig at `path`, or else the default one.
///
/// `was_requested` says that the user asked for a kubeconfig, by a flag or by `$KUBECONFIG`. It
/// only decides how a missing file is reported.
pub(super) async fn load(
    path: Option<&Path>,
    context: Option<String>,
    was_requested: bool,
) -> Result<Config> {
    let file = match path {
        Some(path) => Kubeconfig::read_from(path),
        None => Kubeconfig::read(),
    };
    let file = file.map_err(|error| describe_read_error(error, path, was_requested))?;
    let options = KubeConfigOptions {
        context,
        ..KubeConfigOptions::default()
    };
    let mut config = Config::from_custom_kubeconfig(file, &options)
        .await
        .map_err(|error| anyhow!("cannot use the kubeconfig: {error}"))?;
    ensure!(
        config.cluster_url.scheme().is_some(),
        "cannot use the kubeconfig: its `server` does not start with https://"
    );
    trim_token(&mut config.auth_info)?;
    Ok(config)
}

/// Nothing names a cluster, and none was asked for.
#[derive(Debug, thiserror::Error)]
#[error(
    "not running in a pod, and there is no kubeconfig; give --kubeconfig, or --dir if the command has it"
)]
pub(crate) struct NoKubeconfig;

fn describe_read_error(error: KubeconfigError, path: Option<&Path>, was_requested: bool) -> Error {
    let name = match path {
        Some(path) => path.display().to_string(),
        None => "the file".to_owned(),
    };
    match error {
        KubeconfigError::ReadConfig(..) | KubeconfigError::FindPath if !was_requested => {
            NoKubeconfig.into()
        }
        KubeconfigError::ReadConfig(error, path) => {
            anyhow!("cannot read {}: {}", path.display(), io_error_text(&error))
        }
        // The parser's message would quote the file, credentials included.
        KubeconfigError::Parse(error) if let Some(location) = error.location() => {
            let line = location.line();
            anyhow!("{name} is not a valid kubeconfig, at line {line}")
        }
        _ => anyhow!("{name} is not a valid kubeconfig"),
    }
}

/// Removes the white space around the user's token, and rejects a token with a line break in it.
///
/// kube reads a token file again when it changes. So the file is left to kube, unless its contents
/// need trimming, as when they end in a newline.
fn trim_token(user: &mut AuthInfo) -> Result<()> {
    let in_file = user
        .token_file
        .as_ref()
        .and_then(|path| std::fs::read_to_string(path).ok());
    let token = match (&user.token, in_file) {
        (Some(inline), _) => inline.expose_secret().to_owned(),
        (None, Some(in_file)) if in_file.trim() != in_file => in_file,
        (None, _) => return Ok(()),
    };
    ensure!(
        !token.trim().contains(char::is_control),
        "cannot use the kubeconfig: its token contains a line break"
    );
    user.token = Some(token.trim().into());
    Ok(())
}
