//! What one machine's network boot is made from. Its iPXE script and its installer's config both use it.

use crate::model::{Boot, Content};

pub(crate) struct BootInputs<'a> {
    /// The kernel, the initrds and the policy's kernel arguments.
    pub boot: &'a Boot,
    /// The machine's config, for its kernel arguments.
    pub content: &'a Content,
    /// The URL at which the machine reaches this server, with no path.
    pub base_url: &'a str,
    pub architecture: &'a str,
    /// The URL of the pointer config that the machine's own system starts from.
    pub pointer_url: &'a str,
}

impl BootInputs<'_> {
    /// Returns the URL of an asset, which is itself a URL or else a name in `--assets`.
    pub(super) fn asset_url(&self, asset: &str) -> String {
        let asset = for_architecture(asset, self.architecture);
        if asset.contains("://") {
            return asset;
        }
        format!("{}/assets/{}", self.base_url, asset.trim_start_matches('/'))
    }
}

/// Fills in an asset's `{arch}`, and its `{board}`, which is Flatcar's name for the architecture.
pub(crate) fn for_architecture(asset: &str, architecture: &str) -> String {
    let board = match architecture {
        "aarch64" => "arm64-usr",
        _ => "amd64-usr",
    };
    asset
        .replace("{arch}", architecture)
        .replace("{board}", board)
}
