//! Where Fedora CoreOS and Flatcar publish their network-boot files, and how their indexes are read.

use std::collections::BTreeMap;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::Deserialize;

use super::inputs::for_architecture;
use crate::model::Boot;

const FCOS_ORIGIN: &str = "https://builds.coreos.fedoraproject.org";
pub(crate) const FCOS_FILES: [&str; 3] = ["kernel", "initramfs.img", "rootfs.img"];
pub(crate) const FLATCAR_FILES: [&str; 2] = [
    "flatcar_production_pxe.vmlinuz",
    "flatcar_production_pxe_image.cpio.gz",
];

/// The network-boot files of one release, for one architecture.
#[derive(Debug)]
pub(crate) struct Release {
    /// The release's folder below `--assets`. It has `{arch}` or `{board}` for the architecture.
    pub folder: String,
    /// The kernel, the initrd, and the rootfs if the system has one.
    pub files: Vec<ReleaseFile>,
}

#[derive(Debug)]
pub(crate) struct ReleaseFile {
    /// The file's name in the release's folder.
    pub name: &'static str,
    pub url: String,
    pub checksum: Checksum,
}

/// A published hash, in lower-case hex.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Checksum {
    Sha256(String),
    Sha512(String),
}

impl Release {
    /// Returns the `boot` of a policy that uses this release.
    pub fn boot_settings(&self) -> Boot {
        let mut paths = self
            .files
            .iter()
            .map(|file| format!("{}/{}", self.folder, file.name));
        Boot {
            kernel: paths.next().unwrap_or_default(),
            initrd: Vec::from_iter(paths.next()),
            rootfs: paths.next(),
            ..Boot::default()
        }
    }
}

/// A stream of Fedora CoreOS, at its publisher or at a mirror of that site.
pub(crate) struct FcosStream<'a> {
    pub stream: &'a str,
    pub architecture: &'a str,
    pub mirror: Option<&'a str>,
}

#[derive(Deserialize)]
struct StreamIndex {
    architectures: BTreeMap<String, StreamArchitecture>,
}

#[derive(Deserialize)]
struct StreamArchitecture {
    artifacts: StreamArtifacts,
}

#[derive(Deserialize)]
struct StreamArtifacts {
    metal: Option<MetalArtifacts>,
}

#[derive(Deserialize)]
struct MetalArtifacts {
    release: String,
    formats: MetalFormats,
}

#[derive(Deserialize)]
struct MetalFormats {
    pxe: Option<PxeFiles>,
}

#[derive(Deserialize)]
struct PxeFiles {
    kernel: Artifact,
    initramfs: Artifact,
    rootfs: Artifact,
}

#[derive(Deserialize)]
struct Artifact {
    location: String,
    sha256: String,
}

impl FcosStream<'_> {
    pub fn index_url(&self) -> String {
        let origin = self.mirror.unwrap_or(FCOS_ORIGIN);
        format!("{origin}/streams/{}.json", self.stream)
    }

    /// Returns the release that the stream's index names.
    pub fn release(&self, index: &str) -> Result<Release> {
        let mut index: StreamIndex = serde_json::from_str(index)
            .map_err(|error| anyhow!("this is not the index of a stream: {error}"))?;
        let architecture = index.architectures.remove(self.architecture);
        let metal = architecture.and_then(|architecture| architecture.artifacts.metal);
        let Some(MetalArtifacts {
            release,
            formats: MetalFormats { pxe: Some(pxe) },
        }) = metal
        else {
            bail!("it lists no network-boot files for {}", self.architecture);
        };
        ensure!(is_version(&release), "its `release` is not a version");

        let mut files = Vec::new();
        let artifacts = [pxe.kernel, pxe.initramfs, pxe.rootfs];
        for (name, artifact) in FCOS_FILES.into_iter().zip(artifacts) {
            ensure!(
                is_hex(&artifact.sha256, 64),
                "the `sha256` of {name} is not a SHA-256"
            );
            ensure!(
                artifact.location.chars().all(|c| c.is_ascii_graphic()),
                "the `location` of {name} is not a URL"
            );
            files.push(ReleaseFile {
                name,
                url: self.at_mirror(&artifact.location),
                checksum: Checksum::Sha256(artifact.sha256.to_ascii_lowercase()),
            });
        }
        Ok(Release {
            folder: format!("fcos/{{arch}}/{release}"),
            files,
        })
    }

    /// A mirror's index may be a plain copy, whose locations still name the publisher.
    fn at_mirror(&self, location: &str) -> String {
        match (self.mirror, location.strip_prefix(FCOS_ORIGIN)) {
            (Some(mirror), Some(path)) if path.starts_with('/') => format!("{mirror}{path}"),
            _ => location.to_owned(),
        }
    }
}

/// A channel of Flatcar, at its publisher or at a mirror of that channel's site.
pub(crate) struct FlatcarChannel {
    board_url: String,
}

impl FlatcarChannel {
    pub fn new(channel: &str, architecture: &str, mirror: Option<&str>) -> Self {
        let origin = match mirror {
            Some(mirror) => mirror.to_owned(),
            None => format!("https://{channel}.release.flatcar-linux.net"),
        };
        let board = for_architecture("{board}", architecture);
        Self {
            board_url: format!("{origin}/{board}"),
        }
    }

    /// Returns the URL of a file of a version, which may be `current`.
    pub fn url(&self, version: &str, name: &str) -> String {
        format!("{}/{version}/{name}", self.board_url)
    }

    pub fn folder(version: &str) -> String {
        format!("flatcar/{{board}}/{version}")
    }
}

/// Reads the version from Flatcar's `version.txt`.
pub(crate) fn flatcar_version(text: &str) -> Result<String> {
    let mut lines = text.lines();
    let version = lines
        .find_map(|line| line.strip_prefix("FLATCAR_VERSION="))
        .context("it has no line `FLATCAR_VERSION=`")?
        .trim();
    ensure!(
        is_version(version),
        "its `FLATCAR_VERSION` is not a version"
    );
    Ok(version.to_owned())
}

/// Reads a file's SHA-512 from its `.DIGESTS`, which has a heading above each kind of hash.
pub(crate) fn flatcar_checksum(digests: &str, name: &str) -> Result<Checksum> {
    let mut is_sha512 = false;
    for line in digests.lines() {
        if line.starts_with('#') {
            is_sha512 = line.trim() == "# SHA512 HASH";
        } else if let Some((hash, file)) = line.split_once(' ')
            && is_sha512
            && file.trim() == name
            && is_hex(hash, 128)
        {
            return Ok(Checksum::Sha512(hash.to_ascii_lowercase()));
        }
    }
    bail!("it has no SHA-512 of {name}")
}

/// A version becomes the name of a folder and a part of a policy, so it must be a plain word.
fn is_version(text: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || ".-_".contains(c);
    text.len() <= 64
        && text.starts_with(|c: char| c.is_ascii_digit())
        && text.chars().all(is_allowed)
}

fn is_hex(text: &str, length: usize) -> bool {
    text.len() == length && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn with_no_mirror_the_publishers_are_asked() {
        let stream = FcosStream {
            stream: "testing",
            architecture: "x86_64",
            mirror: None,
        };
        assert_eq!(
            stream.index_url(),
            "https://builds.coreos.fedoraproject.org/streams/testing.json"
        );
        assert_eq!(
            FlatcarChannel::new("beta", "aarch64", None).url("current", "version.txt"),
            "https://beta.release.flatcar-linux.net/arm64-usr/current/version.txt"
        );
    }

    #[test]
    fn a_version_that_is_not_a_plain_word_is_refused() {
        for version in [
            "",
            "..",
            "1/../../x",
            "1 2",
            "1\"",
            "{arch}",
            &"1".repeat(65),
        ] {
            let text = format!("FLATCAR_VERSION={version}\n");
            assert!(flatcar_version(&text).is_err(), "{version}");
        }
        let text = "FLATCAR_VERSION_ID=1\r\nFLATCAR_VERSION=4230.2.0\r\n";
        assert_eq!(flatcar_version(text).unwrap(), "4230.2.0");
    }

    #[test]
    fn only_the_sha512_of_the_named_file_is_taken() {
        let [blake2, other, wanted] = ["a", "b", "c"].map(|digit| digit.repeat(128));
        let digests = format!(
            "# BLAKE2B HASH\n{blake2}  f\n# SHA512 HASH\n{other}  g\n# SHA512 HASH\n{wanted}  f\n"
        );
        assert_eq!(
            flatcar_checksum(&digests, "f").unwrap(),
            Checksum::Sha512(wanted)
        );
        assert!(flatcar_checksum(&digests, "h").is_err());
    }
}
