//! Reads a kubeconfig as kubectl would, and refuses what would make kube's client panic.

use std::path::Path;

use anyhow::{Result, anyhow, ensure};
use kube::Config;
use kube::config::{AuthInfo, KubeConfigOptions, Kubeconfig, KubeconfigError};
use secrecy::ExposeSecret;

use crate::sys::disk::io_error_text;

pub(crate) async fn load(
    path: Option<&Path>,
    context: Option<String>,
    was_named: bool,
) -> Result<Config> {
    let name = path.map_or("the file".into(), |path| path.display().to_string());
    let file = path.map_or_else(Kubeconfig::read, Kubeconfig::read_from).map_err(|error| match error {
        KubeconfigError::ReadConfig(..) | KubeconfigError::FindPath if !was_named => {
            anyhow!("this is no cluster's pod and there is no kubeconfig; give --kubeconfig, or name a directory")
        }
        KubeconfigError::ReadConfig(error, path) => anyhow!("cannot read {}: {}", path.display(), io_error_text(&error)),
        // The parser's message would quote the file, credentials included.
        KubeconfigError::Parse(error) if let Some(place) = error.location() => {
            anyhow!("{name} is not a valid kubeconfig, at line {}", place.line())
        }
        _ => anyhow!("{name} is not a valid kubeconfig"),
    })?;
    let options = KubeConfigOptions {
        context,
        ..KubeConfigOptions::default()
    };
    let config = Config::from_custom_kubeconfig(file, &options).await;
    let mut config = config.map_err(|error| anyhow!("cannot use the kubeconfig: {error}"))?;
    ensure!(
        config.cluster_url.scheme().is_some(),
        "cannot use the kubeconfig: its `server` does not start with https://"
    );
    trim_token(&mut config.auth_info)?;
    Ok(config)
}

/// kube reads a token's file again when it changes, so that is left to it unless the file ends in a newline.
fn trim_token(user: &mut AuthInfo) -> Result<()> {
    let in_file = user
        .token_file
        .as_ref()
        .and_then(|path| std::fs::read_to_string(path).ok());
    let given = user
        .token
        .as_ref()
        .map(|token| token.expose_secret().to_owned());
    let Some(token) = given.or(in_file.filter(|token| token.trim() != token)) else {
        return Ok(());
    };
    ensure!(
        !token.trim().contains(char::is_control),
        "cannot use the kubeconfig: its token is broken over lines"
    );
    user.token = Some(token.trim().into());
    Ok(())
}
