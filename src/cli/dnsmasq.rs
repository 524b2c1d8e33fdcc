//! `pilotlight dnsmasq`.

use std::net::Ipv4Addr;

use anyhow::{Context, Result};
use axum::http::Uri;

use super::{output, pointer};

/// dnsmasq's name for each firmware, and iPXE's build for it.
const LOADERS: [(&str, &str); 4] = [
    ("x86PC", "undionly.kpxe"),
    ("X86-64_EFI", "ipxe.efi"),
    ("BC_EFI", "ipxe.efi"),
    ("ARM64_EFI", "ipxe-arm64.efi"),
];

#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  pilotlight dnsmasq --url http://192.168.1.10:8080 --pool worker > /etc/dnsmasq.d/pilotlight.conf"
)]
pub(super) struct Arguments {
    /// Where machines reach the server's --http-listen, as http://HOST:PORT
    #[arg(long, value_parser = pointer::server_url)]
    url: Uri,

    /// The pool to boot machines as [default: none, so they boot their disks]
    #[arg(long, value_parser = pointer::object_name)]
    pool: Option<String>,

    /// An address in the machines' network [default: the one in --url]
    #[arg(long, value_name = "ADDRESS")]
    subnet: Option<Ipv4Addr>,

    /// The directory with iPXE's undionly.kpxe, ipxe.efi and ipxe-arm64.efi
    #[arg(long, value_name = "DIR", default_value = "/usr/lib/ipxe", value_parser = plain_path)]
    tftp_root: String,
}

fn plain_path(text: &str) -> Result<String, &'static str> {
    let is_plain = text.starts_with('/')
        && text
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "/._-+".contains(c));
    is_plain
        .then(|| text.to_owned())
        .ok_or("write an absolute path of letters, digits and `._-+`")
}

pub(super) fn run(
    Arguments {
        url,
        pool,
        subnet,
        tftp_root,
    }: Arguments,
) -> Result<()> {
    let subnet = subnet
        .or_else(|| url.host()?.parse().ok())
        .context("--url has no IPv4 address, so give --subnet")?;
    if url.scheme_str() == Some("https") {
        output::note(
            "warning: stock iPXE does not trust the server's CA; give the URL of --http-listen",
        );
    }
    let base = url.to_string();
    let query = pool.map(|pool| format!("?pool={pool}")).unwrap_or_default();
    anyhow::ensure!(
        !base.contains([',', '"', '#']),
        "--url holds a character that dnsmasq would take for syntax"
    );
    let script = format!("{}/boot.ipxe{query}", base.trim_end_matches('/'));
    let mut text = format!(
        "# Proxy DHCP: the network's own DHCP server goes on giving out addresses.\nport=0\ndhcp-range={subnet},proxy\n\
         enable-tftp\ntftp-root={tftp_root}\ndhcp-userclass=set:ipxe,iPXE\n\n# Plain PXE loads iPXE.\n"
    );
    text.extend(
        LOADERS.map(|(firmware, loader)| {
            format!("pxe-service=tag:!ipxe,{firmware},\"iPXE\",{loader}\n")
        }),
    );
    text += &format!("\n# iPXE loads the script.\ndhcp-boot=tag:ipxe,{script}\n");
    text.extend(
        LOADERS.map(|(firmware, _)| {
            format!("pxe-service=tag:ipxe,{firmware},\"pilotlight\",{script}\n")
        }),
    );
    output::result(&text)
}
